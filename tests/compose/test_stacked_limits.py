"""Several limits on a step, and the order in which steps get through a limit."""

import asyncio
import random
from collections import Counter

import pytest

import rdurable
from rdurable import Limit
from rdurable.client.limits import limits_in_use
from rdurable.runtime.steps import Step
from tests.compose.kit import cancellation, skip, stored, suspended
from tests.support import eventually

LIMITS = {
    "api": Limit("api", concurrency=1),
    "wide": Limit("wide", concurrency=3),
    "gpu": Limit("gpu", concurrency=2),
    "tenant": Limit("tenant", concurrency=1),
    "hourly": Limit("hourly", rate="2/1h"),
}


def named(text):
    """The limits that a text like "api tenant:a" stands for."""
    parts = [word.partition(":") for word in text.split()]
    return [LIMITS[name].key(key) if key else LIMITS[name] for name, _, key in parts]


class Steps:
    """One-step runs that the test lets go one at a time."""

    def __init__(self):
        self.entered, self.runs, self._doors = [], {}, {}

        async def work(name):
            self.entered.append(name)
            await self._doors[name].wait()

        @rdurable.workflow
        async def flow(ctx, input):
            await ctx.step(work, input[0], limit=named(input[1]))

        self.flow = flow

    async def run(self, name, limits, **options):
        self._doors[name] = asyncio.Event()
        self.runs[name] = await self.engine.start("flow", [name, limits], **options)
        await eventually(lambda: name in self.entered)

    async def queue(self, name, limits, **options):
        self._doors[name] = asyncio.Event()
        self.runs[name] = await suspended(self.engine, "flow", [name, limits], "waiting for limit", **options)

    async def end(self, name):
        self._doors[name].set()
        await self.runs[name].result("20s")

    async def drain(self):
        for door in self._doors.values():
            door.set()
        for run in self.runs.values():
            await run.result("20s")
        return " ".join(self.entered)


@pytest.fixture
async def steps(serve):
    steps = Steps()
    steps.engine = await serve(steps.flow)
    return steps


def limit_keys(engine):
    return [
        key for key in stored(engine) if key.startswith(("limit", "grants:", "stack:", "turns:", "waiters:"))
    ]


async def test_a_blocked_step_holds_none_of_its_limits_and_is_passed_over(steps):
    await steps.run("a1", "wide tenant:a")
    await steps.queue("a2", "wide tenant:a")
    await steps.queue("a3", "tenant:a wide")
    await steps.run("b1", "wide tenant:b")
    await steps.run("plain", "wide")
    await steps.queue("c1", "wide tenant:c")
    await steps.run("only c", "tenant:c")
    assert (await steps.runs["a3"].info()).summary == "waiting for limit wide, tenant"
    await steps.end("plain")
    await steps.run("d1", "wide tenant:d")
    await steps.end("a1")
    await eventually(lambda: steps.entered[-1] == "a2")
    await steps.drain()
    skip(steps.engine, "1s")
    await eventually(lambda: not limit_keys(steps.engine))


async def test_the_listing_counts_each_step_under_each_of_its_limits(steps):
    await steps.run("a1", "api tenant:a")
    await steps.run("hourly", "hourly")
    for name, limits in enumerate(["api tenant:a", "api tenant:a", "api gpu tenant:b", "api", "tenant:a"]):
        await steps.queue(str(name), limits)
    assert [tuple(vars(use).values()) for use in await limits_in_use(steps.engine)] == [
        ("api", None, 1, None, 1, 4),
        ("tenant", "a", 1, None, 1, 3),
        ("gpu", None, 2, None, 0, 1),
        ("tenant", "b", 1, None, 0, 1),
        ("hourly", None, None, "2/1h", 1, 0),
    ]
    await steps.drain()
    assert await limits_in_use(steps.engine) == []


async def test_a_rate_is_spent_only_by_steps_that_get_all_their_limits(steps):
    await steps.run("holder", "api")
    await steps.queue("first", "hourly api")
    await steps.queue("second", "api hourly")
    for name in ("x", "y"):
        await steps.run(name, "hourly")
    await steps.end("holder")
    await steps.run("passes", "api")
    await steps.end("passes")
    skip(steps.engine, "1h")
    assert sorted((await steps.drain()).split()[-2:]) == ["first", "second"]


@pytest.mark.parametrize("limits", ["api", "api tenant:{}", "api gpu tenant:{}", "api gpu"])
async def test_priority_goes_first_and_then_keys_take_turns(steps, limits):
    await steps.run("holder", "api")
    for name in ("a1", "a2", "a3", "a4", "b1", "b2"):
        await steps.queue(name, limits.format(name[0]), fair_key=name[0])
    await steps.queue("low", limits.format("c"), priority=-1, fair_key="c")
    await steps.queue("urgent", limits.format("a"), priority=100, fair_key="a")
    order = (await steps.drain()).split()
    assert (order[1], order[-1]) == ("urgent", "low")
    assert order.index("b1") <= 3
    assert order.index("b2") < order.index("a4")


async def test_steps_without_fair_keys_go_in_order_of_arrival_whatever_their_lists(steps):
    await steps.run("0", "api")
    for name, limits in enumerate(
        ["api tenant:a", "api tenant:a", "api", "api gpu", "api tenant:a", "api"], 1
    ):
        await steps.queue(str(name), limits)
    assert await steps.drain() == "0 1 2 3 4 5 6"


async def test_a_withdrawn_step_takes_its_priority_with_it(steps):
    await steps.run("holder", "api")
    await steps.queue("first", "api")
    await steps.queue("second", "api tenant:a")
    for name, limits in (("urgent", "api tenant:a"), ("alone", "api gpu tenant:b")):
        await steps.queue(name, limits, priority=5)
        await steps.engine.cancel(steps.runs[name].id)
        await cancellation(steps.runs.pop(name))
    assert await steps.drain() == "holder first second"
    skip(steps.engine, "1s")
    await eventually(lambda: not limit_keys(steps.engine))


async def test_a_limit_that_is_only_waited_for_keeps_its_rule(steps):
    await steps.run("holder", "wide")
    await steps.run("x", "wide")
    await steps.run("y", "wide")
    for name in ("a1", "a2"):
        await steps.queue(name, "wide tenant:a")
    skip(steps.engine, "1h")
    await steps.run("tick", "gpu")
    for name in ("holder", "x", "y"):
        await steps.end(name)
    await eventually(lambda: "a1" in steps.entered)
    assert (await steps.runs["a2"].info()).status == "suspended"
    await steps.drain()


async def test_maps_and_tasks_take_a_list(serve):
    running, peaks = Counter(), Counter()

    async def work(item: str) -> str:
        running[item] += 1
        peaks[item], peaks["all"] = max(peaks[item], running[item]), max(peaks["all"], running.total())
        await asyncio.sleep(0.005)
        running[item] -= 1
        return item

    task = rdurable.task(work, name="task", limit=named("gpu tenant:t"))

    @rdurable.workflow
    async def flow(ctx):
        maps = [ctx.map(work, key * 6, limit=named(f"gpu tenant:{key}")) for key in "abc"]
        return await asyncio.gather(ctx.map(task, "t" * 6), *maps)

    engine = await serve(flow, task)
    assert await engine.run(flow) == [list(key * 6) for key in "tabc"]
    assert peaks == {"a": 1, "b": 1, "c": 1, "t": 1, "all": 2}


async def test_overlapping_lists_in_any_order_all_get_through_within_their_limits(serve):
    draw, running, over = random.Random(7), Counter(), []
    words = ["api", "wide", "gpu", "tenant:a", "tenant:b", "tenant:c"]

    async def work(text):
        running.update(named(text))
        over.extend(limit for limit in named(text) if running[limit] > limit.concurrency)
        await asyncio.sleep(0.001)
        running.subtract(named(text))
        if rdurable.current_step().attempt == 1 and "gpu" in text:
            raise ConnectionError

    @rdurable.workflow
    async def flow(ctx, texts):
        await asyncio.gather(
            *(ctx.step(work, text, limit=named(text), retries=1, backoff=0) for text in texts)
        )

    await serve(flow)
    engine = await serve(flow)
    runs = []
    for _ in range(25):
        texts = [" ".join(draw.sample(words, draw.randint(1, 4))) for _ in range(4)]
        options = {"priority": draw.choice([0, 0, 3]), "fair_key": draw.choice([None, "a", "b"])}
        runs.append(await engine.start(flow, texts, **options))
    for run in runs:
        await run.result("30s")
    assert not over
    skip(engine, "1s")
    await eventually(lambda: not limit_keys(engine))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"limit": named("api tenant"), "limit_key": "a"}, TypeError, "Put the key on that limit"),
        ({"limit": named("tenant:a")[0], "limit_key": "b"}, TypeError, "already has the key 'a'"),
        ({"limit": ["api"]}, TypeError, "or a list of them"),
        ({"limit": [Limit("api", 1), Limit("api", 2)]}, ValueError, "twice, with different numbers"),
        ({"limit": [Limit(str(n), 1) for n in range(9)]}, ValueError, "8 limits at most"),
    ],
)
def test_a_bad_list_is_refused(options, error, words):
    with pytest.raises(error, match=words):
        Step.check(options)
