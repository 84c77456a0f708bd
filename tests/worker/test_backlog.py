"""The order in which waiting runs get workers, and what finding them costs."""

import asyncio
import random
from collections import Counter
from datetime import timedelta

import pytest
import redis

import rdurable
from rdurable.client.doctor import audit
from tests.released import released_client, released_worker
from tests.support import eventually, prefix_at, reaches, set_clock, together

order = []


@pytest.fixture
def keep_warm():
    order.clear()
    return "60s"


@pytest.fixture
def raw(redis_url):
    with redis.Redis.from_url(redis_url, decode_responses=True) as client:
        yield client


async def note(label):
    order.append(label)


@rdurable.workflow
async def job(ctx, label=None):
    await ctx.step(note, label)


@rdurable.workflow
async def other(ctx, label=None):
    await ctx.step(note, label)


@rdurable.workflow
async def hold(ctx):
    await ctx.step(asyncio.sleep, 60)


@rdurable.workflow
async def echo(ctx):
    return await ctx.wait_for_signal(ctx.run_id)


async def work_off(engine, runs):
    async with engine.worker(concurrency=1):
        await asyncio.gather(*(run.result() for run in runs))


@pytest.mark.parametrize("seed", range(3))
async def test_keys_take_turns_within_a_priority_and_each_keeps_its_order(connect, seed):
    choices, engine = random.Random(seed), connect(job)
    labels = [
        [choices.choice([0, 0, -5, 100]), key, number]
        for number, key in enumerate(sorted(choices.choices(["", "a", "b|", "c"], [3, 8, 2, 1], k=60)))
    ]
    runs = [
        await engine.start(job, label, run_id=together(), priority=label[0], fair_key=label[1] or None)
        for label in labels
    ]
    withdrawn = [
        labels.pop(number) for number in range(59, -1, -1) if labels[number][1] == "c" and number % 2
    ]
    for _, _, number in withdrawn:
        await engine.cancel(runs.pop(number).id)
    assert await audit(engine) == []
    await work_off(engine, runs)
    assert sorted(order, key=lambda label: label[2]) == labels
    turns, places = Counter(), []
    for priority, key, _ in order:
        turns[priority, key] += 1
        if key != "c":  # its withdrawn runs have left gaps
            places.append((-priority, turns[priority, key]))
    assert places == sorted(places)
    for line in turns:
        numbers = [number for priority, key, number in order if (priority, key) == line]
        assert numbers == sorted(numbers)


@pytest.mark.parametrize("flooding, late", [("a", "b"), (None, "b"), ("a", None)])
@pytest.mark.parametrize("workflow", [job, other])
async def test_a_flood_does_not_hold_up_another_key(connect, flooding, late, workflow):
    engine = connect(job, other)
    runs = await asyncio.gather(
        *(engine.start(job, "flood", run_id=together(), fair_key=flooding) for _ in range(10))
    )
    await work_off(engine, [*runs, await engine.start(workflow, "late", run_id=together(), fair_key=late)])
    assert "late" in order[:2]


async def test_a_key_that_keeps_coming_back_does_not_starve_a_flood(connect):
    @rdurable.workflow
    async def again(ctx, left: int):
        await ctx.step(note, ctx.run_id[0])
        if left:
            await ctx.continue_as_new(left - 1)

    engine = connect(again)
    runs = [await engine.start(again, 0, run_id=f"z{number}{{line}}", fair_key="z") for number in range(6)]
    await work_off(engine, [*runs, await engine.start(again, 5, run_id="a{line}", fair_key="a")])
    assert "".join(order) == "az" * 6


async def test_children_inherit_the_key_unless_given_one(serve):
    @rdurable.workflow
    async def parent(ctx):
        await ctx.child(job, run_id="heir")
        await ctx.child(job, run_id="own", fair_key="mine")

    engine = await serve(parent, job)
    await engine.run(parent, fair_key="acme")
    keys = [(await engine.handle(id).export())["run"]["fair_key"] for id in ("heir", "own")]
    assert keys == ["acme", "mine"]


@pytest.mark.parametrize(
    "key, error", [("", ValueError), (7, TypeError), ("k" * 201, rdurable.LimitExceededError)]
)
async def test_a_bad_key_is_refused(connect, key, error):
    with pytest.raises(error, match="fair_key"):
        await connect().start(job, fair_key=key)


@pytest.mark.parametrize("count", [2, 20])
async def test_the_queues_age_is_that_of_its_oldest_run(connect, raw, namespace, count):
    engine = connect()
    await asyncio.gather(*(engine.start(job, priority=-3) for _ in range(count)))
    set_clock(raw, namespace, 50_000)
    await engine.start(job, priority=50)
    await engine.start(job, priority=-3, fair_key="late")
    assert timedelta(milliseconds=(await engine.stats()).queue_age_ms).seconds in range(50, 70)
    await work_off(connect(job), [])


async def commands_for_a_job(engine, raw):
    costs = []
    for _ in range(9):  # the least leaves out ticks and renewals
        raw.config_resetstat()
        await engine.run(job)
        costs.append(sum(each["calls"] for each in raw.info("commandstats").values()))
    return min(costs)


async def test_a_run_costs_no_more_beside_other_queues_and_full_workers(serve, raw):
    engine = await serve(job, worker={"concurrency": 1})
    alone = await commands_for_a_job(engine, raw)
    unserved = await asyncio.gather(*(engine.start(f"unserved-{number}") for number in range(200)))
    await serve(hold, worker={"concurrency": 1})
    await asyncio.gather(*(engine.start(hold, fair_key=str(number)) for number in range(50)))
    assert await commands_for_a_job(engine, raw) <= alone
    await asyncio.gather(*(engine.cancel(run.id) for run in unserved))


COUNT_COMMANDS = """
import redis
costs = []
async with engine.worker():
    with redis.Redis.from_url({url!r}) as raw:
        for _ in range(9):  # the least leaves out ticks and renewals
            raw.config_resetstat()
            await engine.run("job")
            costs.append(sum(each["calls"] for each in raw.info("commandstats").values()))
print(min(costs))
"""


async def test_a_plain_run_takes_no_more_commands_than_in_the_first_release(serve, connect, raw, redis_url):
    released = await released_client(connect(), COUNT_COMMANDS.format(url=redis_url), __name__)
    assert await commands_for_a_job(await serve(job), raw) <= int(released)


async def test_the_one_worker_with_room_is_found_among_many_full_ones(serve, connect):
    for _ in range(12):
        engine = await serve(hold, worker={"concurrency": 1, "interval": "1m"})
    for _ in range(12):
        assert (await (await engine.start(hold, run_id=together())).info()).status == "running"
    assert (await (await engine.start(hold, run_id=together())).info()).status == "pending"


async def test_a_backlog_beyond_one_scripts_allowance_is_handed_out_without_a_pause(serve, connect):
    engine = connect()
    await asyncio.gather(*(engine.start(hold) for _ in range(250)))
    await serve(hold, worker={"interval": "1m"})

    async def is_empty():
        return not (await engine.stats()).queue_depth

    await eventually(is_empty)


async def test_the_released_code_shares_the_backlog(serve):
    engine = await serve(job, hold, echo, worker={"concurrency": 1, "interval": "50ms"})
    warm = await engine.start(echo)
    await reaches(warm, "suspended")
    busy = await engine.start(hold)
    await released_client(engine, "await engine.start('job', 'theirs', run_id='theirs')")
    await engine.cancel(busy.id, force=True)
    await engine.handle("theirs").result("20s")

    await engine.start(hold)
    await engine.signal(warm.id, "woken")
    keyed = await engine.start(job, fair_key="acme")
    assert (await engine.stats()).queue_depth == 2
    async with released_worker(engine, __name__):
        assert await warm.result("20s") == "woken"
        await keyed.result("20s")


@pytest.mark.corrupts
@pytest.mark.parametrize(
    "finding, pattern, command",
    [
        ("hidden from workers", "heads:n|*", ["DEL"]),
        ("missing from its pool", "pool:*", ["DEL"]),
        ("would not be offered", "vacant:s|*", ["DEL"]),
        ("passes for vacant", "worker:*", ["HSET", "vacant", "n"]),
        ("two turns in one round", "ready:*", ["ZADD", 1, "{q}first", 1, "{q}second"]),
    ],
)
async def test_the_audit_finds_damage_to_the_backlog(serve, raw, namespace, finding, pattern, command):
    engine = await serve(hold, worker={"concurrency": 1, "interval": "1m"})
    for id in ("{q}busy", "{q}first", "{q}second"):
        await engine.start(hold, run_id=id, fair_key="acme")
    assert await audit(engine) == []
    (key,) = raw.keys(prefix_at(namespace, "q") + pattern)
    raw.execute_command(command[0], key, *command[1:])
    assert any(finding in each.message for each in await audit(engine))
