"""A run under an id that was used before shares no idempotency key and no child with the earlier run."""

import asyncio
import re

import pytest
import redis
from pydantic import BaseModel

import rdurable
from tests.faults.every_state import advance
from tests.released import released_client
from tests.support import eventually, keys_of, reaches

QUICK = {"interval": "20ms"}


@pytest.fixture
def keep_warm():
    return 0


@pytest.fixture
def store(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        yield client


@pytest.fixture
def buckets(store, namespace):
    return lambda: keys_of(store, namespace, "removed:*")


async def key():
    return rdurable.current_step().idempotency_key


@rdurable.workflow
async def subscribe(ctx):
    return await ctx.step("charge", key)


async def run_and_delete(engine, run_id, workflow=subscribe):
    result = await engine.run(workflow, run_id=run_id)
    await engine.delete(run_id)
    return result


async def gone(engine, run_id):
    async def is_gone():
        (info,) = await asyncio.gather(engine.handle(run_id).info(), return_exceptions=True)
        return isinstance(info, rdurable.RunNotFoundError)

    await eventually(is_gone)


@pytest.mark.parametrize("window", ["7d", "forever"])
async def test_each_use_of_an_id_has_its_own_keys(serve, window):
    engine = await serve(subscribe, dedupe_window=window)
    first, *later = [await run_and_delete(engine, "sub-7") for _ in range(4)]
    assert first == "sub-7:charge"
    assert len(set(later)) == 3 and all(re.fullmatch(r"sub-7~r\d+:charge", each) for each in later)
    assert await engine.run(subscribe, run_id="sub-8") == "sub-8:charge"


async def test_an_expired_id_is_remembered_for_the_window_and_then_leaves_nothing(serve, buckets):
    engine = await serve(subscribe, retention="1h", dedupe_window="1d", worker=QUICK)
    for run_id in ("soon", "late"):
        await engine.run(subscribe, run_id=run_id)
    advance(engine, "2h")
    await asyncio.gather(gone(engine, "soon"), gone(engine, "late"))
    advance(engine, "23h")
    assert await run_and_delete(engine, "soon") != "soon:charge"
    advance(engine, "2h")
    assert await run_and_delete(engine, "late") == "late:charge"
    assert await run_and_delete(engine, "soon") != "soon:charge"  # the window began anew
    advance(engine, "25h")
    await eventually(lambda: not buckets())


async def test_ids_that_share_a_bucket_are_forgotten_each_in_its_time(serve, connect, store, buckets):
    engine = await serve(subscribe, dedupe_window="3d", worker=QUICK)
    await run_and_delete(engine, "{id}-47")
    await run_and_delete(connect(dedupe_window="1d"), "{id}-52")
    (bucket,) = buckets()
    assert store.strlen(bucket) == 22
    advance(engine, "2d")
    await eventually(lambda: store.strlen(bucket) == 11)
    assert await engine.run(subscribe, run_id="{id}-47") != "{id}-47:charge"
    assert await engine.run(subscribe, run_id="{id}-52") == "{id}-52:charge"
    advance(engine, "2d")
    await eventually(lambda: not buckets())


async def test_children_generations_and_retries_are_apart_too(serve):
    keys = []

    async def charge():
        keys.append(await key())
        if rdurable.current_step().attempt == 1:
            raise ValueError("once")

    @rdurable.workflow
    async def leaf(ctx):
        await ctx.step(charge, retries=1, backoff="1ms")

    @rdurable.workflow
    async def family(ctx):
        await leaf.fn(ctx)
        await ctx.child(leaf)
        await ctx.child(leaf, run_id="chosen")
        if ctx.generation == 1:
            await ctx.continue_as_new()
        raise rdurable.NonRetryableError("the end")

    engine = await serve(family, leaf)
    for _ in range(2):
        run = await engine.start(family, run_id="top")
        await reaches(run, "failed", "the end")
        await engine.retry("top", from_step="charge#1")
        await reaches(run, "failed", "the end")
        await engine.delete("top")
    assert keys[::2] == keys[1::2], "a second attempt has the key of the first"
    assert len(set(keys)) == 2 * 3 * 3
    assert keys[:6:2] == ["top:charge#1", "top/child%3Aleaf#1:charge#1", "chosen:charge#1"]


async def test_the_children_of_the_earlier_run_are_neither_in_the_way_nor_adopted(serve):
    @rdurable.workflow
    async def helper(ctx):
        await ctx.wait_for_signal(ctx.run_id)

    @rdurable.workflow
    async def parent(ctx):
        child = await ctx.start_child(helper, detached=True)
        await ctx.set_event("child", child.id)
        await ctx.wait_for_signal("end")

    engine = await serve(parent, helper)
    run = await engine.start(parent, run_id="top")
    earlier = await engine.get_event("top", "child", wait="5s")
    await engine.signal("end")
    await run.result()
    await engine.delete("top")
    await engine.start(parent, run_id="top")
    assert re.fullmatch(re.escape(earlier) + r"~r\d+", await engine.get_event("top", "child", wait="5s"))
    await engine.signal(earlier)
    await engine.handle(earlier).result()
    await engine.delete(earlier)  # refused for a child whose parent may still ask for its result


async def test_an_entity_that_starts_afresh_has_new_keys_and_answers_the_right_caller(serve):
    release = asyncio.Event()

    @rdurable.entity
    class Till(BaseModel):
        async def ring(self, text: str) -> list[str]:
            await release.wait()
            return [text, await key()]

    @rdurable.workflow
    async def caller(ctx, text):
        return await ctx.entity(Till, "a").call(Till.ring, text)

    engine = await serve(Till, caller)
    for text in ("deleted", "deleted again"):
        await reaches(await engine.start(caller, text, run_id="caller"), "suspended")
        await engine.cancel("caller", force=True)
        await engine.delete("caller")
    run = await engine.start(caller, "live", run_id="caller")
    await reaches(run, "suspended")
    release.set()
    assert (await run.result())[0] == "live"

    keys = set()
    for _ in range(2):
        keys.add((await engine.entity(Till, "b").call(Till.ring, ""))[1])
        await engine.cancel("entity:Till:b", force=True)
        await engine.delete("entity:Till:b")
    assert len(keys) == 2


async def test_the_last_release_works_until_an_id_is_used_again(serve):
    code = """
        try:
            print(await engine.run("subscribe", run_id="other"))
        except rdurable.StoreFormatError:
            print("refused")
    """
    engine = await serve(subscribe)
    await run_and_delete(engine, "sub-7")
    assert await released_client(engine, code) == "other:charge"
    await engine.run(subscribe, run_id="sub-7")
    assert await released_client(engine, code) == "refused"
