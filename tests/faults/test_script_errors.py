"""An error in the script names its file and line, wherever it comes out."""

import re

import pytest

import rdurable
from rdurable.store import link
from rdurable.store.script import sources
from tests.chaos.breaks import Break
from tests.support import misspells_numbers, prefix_at, reaches

pytestmark = [pytest.mark.corrupts, pytest.mark.parametrize("keep_warm", [0])]


def line_named_in(message):
    assert "user_script" not in message
    path, line = re.search(r"(lua/\S+\.lua):(\d+)", message).groups()
    return sources()[path].splitlines()[int(line) - 1]


async def test_a_failed_command_in_an_operation(connect, server, namespace, keep_warm):
    server.call("LPUSH", prefix_at(namespace, "r") + "run:r", "x")
    with pytest.raises(rdurable.RDurableError, match="WRONGTYPE") as caught:
        await connect().cancel("r")
    assert "call('GET', keys.run .. id)" in line_named_in(str(caught.value))


async def test_a_lua_error_in_an_operation(connect, server, namespace, keep_warm):
    server.call("SET", prefix_at(namespace, "r") + "run:r", "not JSON")
    with pytest.raises(rdurable.RDurableError) as caught:
        await connect().cancel("r")
    assert "decode(text)" in line_named_in(str(caught.value))


async def test_an_error_outside_any_operation(connect, server, namespace, keep_warm):
    server.call("SET", prefix_at(namespace, "r") + "meta", "x")
    with pytest.raises(rdurable.RDurableError, match="could not run") as caught:
        await connect().cancel("r")
    # Redis names only the innermost line, which there is in the prelude's wrapper of every command.
    expected = "redis.call(unpack(args))" if misspells_numbers(server.url) else "call('HMGET', keys.meta"
    assert expected in line_named_in(str(caught.value))


async def test_the_error_that_pauses_a_run(serve, monkeypatch, keep_warm):
    written = "function waits.open(run, entry)"
    monkeypatch.setattr(link, "script", Break(written, written + " error('planted')").apply)

    @rdurable.workflow
    async def naps(ctx):
        await ctx.sleep("1h")

    run = await (await serve(naps)).start(naps)
    info = await reaches(run, "paused")
    assert written in line_named_in(str(info.error))
