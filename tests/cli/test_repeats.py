"""No command drops a repeated option, and none that lists runs fetches their large values."""

import pytest
import redis
from typer.core import TyperOption

from .conftest import root
from .flows import echo


def test_every_option_keeps_all_its_values_or_refuses_a_second():
    refusals = 0
    for name, command in root().commands.items():
        arguments = ["gc" if name == "blobs" else "x" for each in command.params if each.required]
        for option in (each for each in command.params if isinstance(each, TyperOption)):
            flag, last = option.opts[0], option.opts[-1]
            if option.is_flag:
                assert not option.secondary_opts
                assert command.make_context(name, [*arguments, flag, last]).params[option.name] is True
            elif option.multiple:
                given = command.make_context(name, [*arguments, flag, "1", last, "2"]).params[option.name]
                assert list(given) == ["1", "2"]
            else:
                with pytest.raises(Exception, match=f"{flag} is given more than once"):
                    command.make_context(name, [*arguments, f"{flag}=1", last, "2"])
                refusals += 1
    assert refusals > 80


async def test_all_tags_must_match(cli, connect):
    engine = connect()
    for run_id, tags in {"a-eu": ["a", "eu"], "b-eu": ["b", "eu"], "a-us": ["a", "us"]}.items():
        await engine.start("idle", run_id=run_id, tags=tags)
    assert [run.id for run in await engine.list_runs(tag=["eu", "a"])] == ["a-eu"]
    assert len((await engine.list_runs(tag=[])).runs) == 3
    with pytest.raises(TypeError, match="not a dict"):
        await engine.list_runs(tag={"a": "eu"})
    twice = await cli("cancel", "--workflow", "other", "--workflow", "idle", "--yes", status=2)
    assert "more than once" in twice.err
    await cli("cancel", "--tag", "a", "--tag", "eu", "--workflow", "idle", "--workflow", "idle", "--yes")
    assert [run.id for run in await engine.list_runs("cancelled")] == ["a-eu"]


async def test_listing_leaves_large_values_in_redis(cli, serve, redis_url):
    engine = await serve(echo)
    await engine.run(echo, "x" * 999_998, run_id="big")
    with redis.Redis.from_url(redis_url) as client:
        before = client.info("stats")["total_net_output_bytes"]
        assert "(1,000,000 bytes)" in (await cli("runs")).out
        await cli("delete", "--workflow", "echo", "--dry-run")
        await cli("delete", "big", "--dry-run")
        await cli("answer", "big", status=1)
        assert client.info("stats")["total_net_output_bytes"] - before < 500_000
    assert len((await cli("runs", "--json")).json["runs"][0]["output"]) == 999_998
