import json

import pytest
import redis

import rdurable
from rdurable.store.script import prefix
from tests.released import released_client
from tests.support import eventually, reaches


async def tags(engine, tag):
    return {run.workflow: run.tags for run in await engine.list_runs(tag=tag)}


@rdurable.task
def leaf() -> None:
    pass


@rdurable.workflow
async def branch(ctx) -> None:
    await ctx.add_tags("private")
    await ctx.child(leaf.bind())


@rdurable.workflow
async def root(ctx) -> None:
    if ctx.generation == 1:
        await ctx.add_tags("customer:7")
        await ctx.continue_as_new()
    await ctx.child(branch, tags=["own", "job"])


@pytest.mark.parametrize("keep_warm", ["60s", 0])
async def test_added_tags_are_listed_at_once_outlast_a_retry_and_go_with_the_run(serve):
    @rdurable.workflow
    async def order(ctx) -> None:
        await ctx.add_tags("customer:7", "web", "customer:7")
        await ctx.add_tags()
        await ctx.wait_for_signal("never")

    engine = await serve(order)
    run = await engine.start(order, tags=["web"])
    await reaches(run, "suspended", "never")
    assert await tags(engine, ["customer:7", "web"]) == {"order": ["web", "customer:7"]}
    await engine.cancel(run.id, force=True)
    await engine.retry(run.id, "tags:customer:7#1")
    assert (await reaches(run, "suspended", "never")).tags == ["web", "customer:7"]
    await engine.cancel(run.id, force=True)
    await released_client(
        engine, f"await engine.delete({run.id!r})"
    )  # the audit finds any index that is left
    assert await tags(engine, "customer:7") == {}


async def test_descendants_get_the_tags_of_the_run_that_hands_them_down(serve):
    engine = await serve(root, branch, leaf)
    await engine.run(root, tags=["job"], inherit_tags=True)
    assert await tags(engine, "customer:7") == {
        "root": ["job", "customer:7"],
        "branch": ["job", "customer:7", "own", "private"],
        "leaf": ["job", "customer:7"],
    }
    await engine.run(root, tags=["alone"])
    assert await tags(engine, "alone") == {"root": ["alone", "customer:7"]}


async def test_ingest_takes_inherit_tags(serve, redis_url, namespace):
    engine = await serve(root, branch, leaf)
    with redis.Redis.from_url(redis_url) as client:
        entry = {"start": "root", "tags": json.dumps(["job"]), "inherit_tags": "true"}
        client.xadd(prefix(namespace) + "ingest", entry)

    async def reached_the_leaf():
        return "leaf" in await tags(engine, "job")

    await eventually(reached_the_leaf)


async def test_too_many_tags_raise_in_the_workflow_and_change_nothing(serve):
    @rdurable.workflow
    async def full(ctx) -> None:
        with pytest.raises(rdurable.LimitExceededError, match="51 tags"):
            await ctx.add_tags("more")
        with pytest.raises(rdurable.LimitExceededError, match="51 tags"):
            await ctx.child(leaf.bind(), tags=["more"])
        with pytest.raises(TypeError, match="a tag must be text"):
            await ctx.add_tags(["a"])

    engine = await serve(full, leaf)
    await engine.run(full, tags=map(str, range(50)), inherit_tags=True)
    assert await tags(engine, "more") == {}
    with pytest.raises(TypeError, match="inherit_tags must be true or false"):
        await engine.start(full, inherit_tags=["a"])
