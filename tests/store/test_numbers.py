"""Redis 7.2.0 to 7.2.4 spell a large Lua number as 1e+9, so there no number may reach a command."""

from hashlib import sha1

import pytest

import rdurable
from rdurable.store import link
from rdurable.store.script import Script, script
from tests.compose.kit import Gate

# Whatever the server, the script then takes it for that version, and is refused any number.
STRICT = b"""
local server = redis
local redis = setmetatable({ REDIS_VERSION_NUM = 0x070204, VALKEY_VERSION_NUM = false }, { __index = server })
function redis.call(...)
  for _, argument in ipairs({ ... }) do assert(type(argument) == 'string', 'a number reached ' .. (...)) end
  return server.call(...)
end
"""


def strict(admits):
    source = script(admits).source.replace(b"\n", STRICT, 1)
    return Script(source, sha1(source, usedforsecurity=False).hexdigest())


def test_every_command_goes_through_the_prelude():
    _, rest = script(False).source.decode().split("local lazy = {}")
    assert "redis.call" not in rest and "redis.pcall" not in rest


@pytest.mark.parametrize("keep_warm", [0])
async def test_round_numbers_reach_commands_as_digits(serve, monkeypatch):
    monkeypatch.setattr(link, "script", strict)
    gate, limit = Gate(), rdurable.Limit("api", concurrency=1, rate="1000000000/1h")

    @rdurable.workflow
    async def child(ctx):
        return await ctx.step(gate.hold, "done", limit=limit)

    @rdurable.workflow
    async def parent(ctx):
        await ctx.sleep("1ms")
        return await ctx.child(child)

    engine = await serve(parent, child, request_timeout="50000s")  # twice that is 1e8 ms
    gate.open()
    assert await (await engine.start(parent)).result("10s") == "done"
