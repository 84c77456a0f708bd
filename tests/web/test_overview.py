"""Overview's charts, limits, tenants and partitions."""

import asyncio
import re

import pytest

import rdurable
from rdurable.client import trends
from rdurable.client.tenants import tenant_queues
from rdurable.web import create_app

from ..compose.kit import skip
from ..support import eventually, reaches
from . import flows
from .test_pages import read, words

DAY = 86_400_000


@rdurable.workflow
async def printing(ctx):
    printer = rdurable.Limit("printer", concurrency=1, rate="5/1m")
    await ctx.map(asyncio.sleep, [3600] * 3, limit=printer, limit_key="acme")


@pytest.fixture
async def engine(serve):
    return await serve(flows.echo, flows.flaky, flows.waiter, printing, partitions=3)


async def captions(http, **query):
    return [
        words(each) for each in re.findall("<figcaption>(.*?)</fig", await read(http, "/", **query), re.S)
    ]


async def test_the_charts_go_by_when_runs_ended(engine, http):
    await engine.run(flows.echo, 0)
    slow = await flows.suspended(engine, flows.waiter, ["t"])
    skip(engine, "2d")
    await engine.signal("t")
    await slow.result()
    await asyncio.gather(*(engine.run(flows.echo, n) for n in range(3)))
    await reaches(await engine.start(flows.flaky), "failed")
    assert (await captions(http))[:2] == ["Completed 4", "Failed 1"]
    assert (await captions(http, period="7d"))[:2] == ["Completed 5", "Failed 1"]
    assert (await captions(http, workflow="waiter"))[:2] == ["Completed 1", "Failed 0"]
    assert "Median 2d, 95% within 2d" in await read(http, "/", workflow="waiter")
    (bucket,) = (await trends.trend(engine, 10_000 * DAY, 1)).buckets
    assert bucket.median_ms < DAY < 2 * DAY <= bucket.p95_ms


async def test_too_many_runs_are_sampled_and_the_chart_says_so(engine, http, monkeypatch):
    await asyncio.gather(*(engine.run(flows.echo, n) for n in range(40)))
    monkeypatch.setattr(trends, "SAMPLED", 6)
    assert (await captions(http))[:2] == ["Completed about 40, from a sample", "Failed 0"]


async def test_limits_tenants_and_partitions(engine, http):
    await engine.start(printing)
    for key, workflow, priority in [
        ("a|b", "x|y", 0),
        ("a|b", "x|y", -2),
        ("a|b", "z", 0),
        ("c", "z", 5),
    ] * 2:
        last = await engine.start(workflow, fair_key=key, priority=priority)
    await engine.start("z")
    await engine.cancel(last.id)

    async def all_shown():
        return "printer acme 1 at once, 5/1m 1 2" in words(await read(http, "/"))

    await eventually(all_shown)
    shown = words(await read(http, "/"))
    assert "Ready runs a|b x|y, z 6 c z 1 Partitions 3 of 3 answer" in shown
    assert sum(map(int, re.findall(r"Partition \d (\d+) run", shown))) == 10


async def test_many_tenants_are_read_in_pages_and_only_so_many(connect, client):
    engine = connect(partitions=1)
    plain = await read(client(create_app(engine, token=None)), "/")
    assert not re.search("Limits|Tenants|Partitions", plain)
    await asyncio.gather(*(engine.start("unserved", fair_key=f"t{n}") for n in range(900)))
    for enough, count, is_whole in [(900, 900, True), (100, 100, False)]:
        queues, whole = await tenant_queues(engine, enough)
        assert (sum(queue.waiting for queue in queues), whole) == (count, is_whole)
