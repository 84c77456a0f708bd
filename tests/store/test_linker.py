"""The linker rewrites shared names and keys, and nothing that only looks like one."""

import pytest
from redis import Redis

from rdurable.store.linker import link
from rdurable.store.script import script_of, sources


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("keys.run .. 'r'", "ns:run:r"),
        ("#keys.meta .. ''", "7"),
        ("'runs.get keys.meta -- text'", "runs.get keys.meta -- text"),
        ('"it\'s \\"runs.get\\""', 'it\'s "runs.get"'),
        ("({ runs = { get = 'field' } }).runs.get", "field"),
        ("'a'..runs.STATUSES[1] -- it's runs.get", "apending"),
        ("type(ops['start']) .. type(ops['absent'])", "functionnil"),
    ],
)
def test_an_expression_keeps_its_meaning(redis_url, expression, value):
    linked = link(sources() | {"lua/main.lua": f"return {expression}"})
    with Redis.from_url(redis_url, decode_responses=True) as redis:
        assert redis.eval(script_of(linked, False, True).source, 1, "ns:meta", "", 1, "{}") == value
