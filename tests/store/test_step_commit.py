"""lua/lib/step_commit.lua must store what the general commit would."""

import pytest
import redis

import rdurable
from rdurable.store import link
from tests.chaos.breaks import Break

VARYING = ("id", "created", "began", "updated", "stamp", "started", "ended")


async def echo(value):
    return value


@rdurable.workflow
async def flow(ctx):
    for value in (None, 'a "quoted" \\ é\n', {"big": 2**70}):
        await ctx.step(f'step "{value}"', echo, value)


def timeless(fields):
    return {key: type(value) if key in VARYING else value for key, value in fields.items()}


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_both_ways_to_commit_a_step_store_the_same(serve, redis_url, monkeypatch):
    monkeypatch.setattr("rdurable.worker.committer._WRITE_BEHIND", 60)
    engine = await serve(flow)

    async def history(run_id):
        with redis.Redis.from_url(redis_url) as client:
            client.config_resetstat()
            await engine.run(flow, run_id=run_id)
            in_place = client.info("commandstats").get("cmdstat_setrange", {"calls": 0})["calls"]
        exported = await engine.handle(run_id).export()
        return in_place, [timeless(part) for part in (exported["run"], *exported["journal"])]

    quick_commits, quick = await history("a")
    monkeypatch.setattr(link, "script", Break("if runs.is_loaded(id) then", "if true then").apply)
    general_commits, general = await history("b")
    assert (quick_commits, general_commits) == (2, 0)
    assert quick == general
