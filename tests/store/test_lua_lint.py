"""The Lua passes its lint, and the lint finds each kind of mistake."""

import pytest

from rdurable.store.script import sources
from tests.lua_lint import problems


def test_the_lua_passes():
    assert problems(sources()) == []


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ("  function runs.indented() end", "no file defines runs.indented"),
        ("runs.one, runs.two = 1, 2", "no file defines runs.one"),
        ("runs['quoted'] = 1", "the linker sees only"),
        ("function runs.get() end", "runs.get is already defined"),
        ("local text = 'a' .. runs.gte()", "no file defines runs.gte"),
        ("function queues.add() end", "queues is missing from lua/prelude.lua"),
        ("clock.extra = nil", "may not be nil"),
        ("local shared = {}", "a local hides"),
        ("runs[name]()", "leaves no table runs"),
        ("ops[name]()", "lib/ may not use ops"),
        ("function commands.extra() end", "belongs in lua/ops/"),
        ("call('GET', KEYS[1] .. 'x')", "only lua/keys.lua may build a key"),
        ("call('GET', keys.namespace .. 'x')", "keys.namespace is not a key"),
        ("call('GET', keys.meta .. ':x')", "keys.meta must be used as"),
        ("call('GET', 'x:' .. id)", "the key of GET"),
        ("function fire.extra() end", "TIMER.extra and fire.extra must both exist"),
        ("timers.job('z|' .. id)", "must start with one of TIMER"),
    ],
)
def test_a_mistake_is_found(mistake, complaint):
    files = sources()
    files["lua/lib/clock.lua"] += mistake
    assert complaint in "\n".join(problems(files))
