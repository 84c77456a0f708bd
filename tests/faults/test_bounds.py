"""Each limit of docs/bounds.md: what is at it works, and what is past it is refused at little cost."""

import asyncio
import json
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest

import rdurable
from tests.faults.every_state import Counter, echo
from tests.support import reaches, statuses

MIB = 2**20


def nested(levels):
    return reduce(lambda inner, _: [inner], range(levels), 0)


@rdurable.workflow
async def asks(ctx, request):
    """Makes one call that is `size` large, where nothing answers, and gives the refusal if there is one."""
    what, size = request
    calls = {
        "result": lambda: ctx.step(lambda: "x" * (size - 2)),
        "name": lambda: ctx.step("x" * size, int),
        "token": lambda: ctx.wait_for_signal("x" * size, timeout=0, default=None),
        "match": lambda: ctx.wait_for_event(
            "e", dict.fromkeys(map(str, range(size))), timeout=0, default=None
        ),
        "key": lambda: ctx.set_event("x" * size, 1),
        "map": lambda: ctx.map(str, range(size)),
    }
    try:
        await calls[what]()
    except rdurable.LimitExceededError as error:
        return str(error)
    except rdurable.StepError as error:
        assert (error.error_type, error.attempts) == ("LimitExceededError", 1)
        return error.message


async def in_a_run(engine, what, size):
    if refusal := await engine.run(asks, [what, size]):
        raise rdurable.LimitExceededError(refusal)


async def round_trip(engine, value):
    assert await engine.run(echo, value) == value


# The limit, what its refusal says, and a call of a given size.
SENT = {
    "input": (4 * MIB, "max_payload_bytes", lambda e, n: round_trip(e, "x" * (n - 2))),
    "signal": (4 * MIB, "max_payload_bytes", lambda e, n: e.signal("s", "x" * (n - 2))),
    "event": (
        4 * MIB,
        "max_payload_bytes",
        lambda e, n: e.publish_event("e", {"a": "x" * (n - 8)}, buffer=False),
    ),
    "nesting": (100, "Flatten it", lambda e, n: round_trip(e, nested(n))),
    "run id": (1000, "run_id", lambda e, n: e.run(echo, run_id="🙂" * n)),
    "token": (1000, "a token", lambda e, n: e.signal("x" * n)),
    "id": (1000, "id", lambda e, n: e.signal("s", id="x" * n)),
    "event name": (1000, "event's name", lambda e, n: e.publish_event("x" * n)),
    "entity key": (1000, "key of an entity", lambda e, n: e.entity(Counter, "x" * n).send("add", 1)),
    "workflow": (200, "workflow's name", lambda e, n: e.start("x" * n)),
    "tag": (200, "a tag", lambda e, n: e.start(echo, tags=["x" * n])),
    "tags": (50, "tags", lambda e, n: e.start(echo, tags=map(str, range(n)))),
}
ASKED = {
    "result": (4 * MIB, "max_payload_bytes"),
    "name": (200, "step's name"),
    "token": (1000, "a token"),
    "match": (16, "match has"),
    "key": (200, "a key"),
}


async def test_a_client_may_reach_each_limit_and_past_it_sends_nothing(serve, connect):
    engine, offline = await serve(echo, Counter), connect(url="unix:///nonexistent")
    for limit, cause, call in SENT.values():
        await call(engine, limit)
        with pytest.raises(rdurable.LimitExceededError, match=cause) as refusal:
            await call(offline, limit + 1)
        assert f"{limit:,}" in str(refusal.value)
        assert len(str(refusal.value)) < 200


async def test_a_workflow_may_reach_each_limit_and_can_catch_the_refusal(serve):
    engine = await serve(asks)
    for what, (limit, cause) in ASKED.items():
        assert await engine.run(asks, [what, limit]) is None
        refusal = await engine.run(asks, [what, limit + 1])
        assert cause in refusal and f"{limit:,}" in refusal


async def test_an_event_is_matched_on_64_sets_of_keys_at_a_time(serve):
    @rdurable.workflow
    async def flow(ctx, key: str):
        return await ctx.wait_for_event("e", {key: 1})

    engine = await serve(flow)
    runs = [await engine.start(flow, str(key)) for key in [*range(64), 0]]
    for run in runs:
        await reaches(run, "suspended")
    with pytest.raises(rdurable.RunFailedError, match=r"LimitExceededError.* 64 different sets"):
        await engine.run(flow, "one more")
    assert await engine.publish_event("e", {"0": 1}) == 2
    run = await engine.start(flow, "one more")
    await reaches(run, "suspended")
    assert await engine.publish_event("e", {"one more": 1}) == 1


async def test_a_journal_may_reach_its_limit_and_goes_on_once_that_is_raised(connect):
    @rdurable.workflow
    async def flow(ctx, steps: int):
        ctx.on_rollback(int, step="int#1")
        return [await ctx.step(int) for _ in range(steps - 1)]

    engine = connect(flow, max_journal_entries=20)
    async with engine.worker():
        await engine.run(flow, 20)
        with pytest.raises(rdurable.RunFailedError, match=r"max_journal_entries.*continue_as_new"):
            await engine.run(flow, 21, run_id="long")
    run = engine.handle("long")
    assert await statuses(run) == {f"int#{n}": "COMPLETED" for n in range(1, 20)}
    async with connect(flow).worker():
        await engine.retry("long")
        assert await run.result() == [0] * 20


def hugely():
    """Each is cheap to make, or made before the cap is set, and would take gigabytes to spell out."""
    text = "\0" * 100 * MIB
    doubled = reduce(lambda inner, _: [inner, inner], range(60), 0)
    return {
        "text": lambda e: e.signal("s", text),
        "text in a dict": lambda e: e.signal("s", {"a": text}),
        "text as a key": lambda e: e.publish_event("e", {text: 1}),
        "text as input": lambda e: e.start(echo, text),
        "text as typed input": lambda e: e.start(typed, text),
        "shared lists": lambda e: e.signal("s", doubled),
        "shared text": lambda e: e.start(echo, [text[:MIB]] * 10_000),
        "nesting": lambda e: e.signal("s", nested(10_000)),
        "token": lambda e: e.signal(text),
        "run id": lambda e: e.start(echo, run_id=text),
        "tag": lambda e: e.start(echo, tags=[text]),
        "tags": lambda e: e.start(echo, tags=map(str, range(10**12))),
        "result": lambda e: in_a_run(e, "result", 50 * MIB),
        "map": lambda e: in_a_run(e, "map", 10**12),
    }


@rdurable.workflow
async def typed(ctx, text: str):
    pass


async def under_a_cap(url, namespace, names):
    import resource

    calls = hugely()
    async with rdurable.Engine(url, [asks], namespace=namespace) as engine, engine.worker(threads=1):
        await in_a_run(engine, "name", 1)
        # Unlike RLIMIT_AS, this leaves out the address space that threads reserve and never use.
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + 80 * MIB,) * 2)
        for name in names:
            (outcome,) = await asyncio.gather(calls[name](engine), return_exceptions=True)
            print(json.dumps([name, getattr(outcome, "error_type", type(outcome).__name__)]), flush=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
async def test_what_is_far_past_a_limit_is_refused_under_a_memory_cap(server, namespace, resources):
    command = [sys.executable, "-m", __name__, server.url, namespace]
    done = await asyncio.to_thread(
        subprocess.run, command, cwd=Path(__file__).parents[2], capture_output=True
    )
    assert done.returncode == 0, (done.stdout, done.stderr[-1000:])
    outcomes = dict(map(json.loads, done.stdout.splitlines()))
    assert outcomes == dict.fromkeys(hugely(), "LimitExceededError")


if __name__ == "__main__":
    asyncio.run(under_a_cap(*sys.argv[1:3], sys.argv[3:] or hugely()))
