import asyncio
import threading
import time
from datetime import UTC, datetime

import pytest

import rdurable
from tests.runtime.trials import begin, error, race, value
from tests.support import eventually, reaches, statuses


async def fail():
    raise OSError(f"attempt {rdurable.current_step().attempt}")


async def backoffs(trial, count):
    """Give the next backoffs in whole minutes, ending each by hand."""
    minutes = []
    for attempt in range(1, count + 1):

        async def backing_off(attempt=attempt):
            entries = await trial.run.journal()
            return [each for each in entries if each.attempts == attempt and each.wake_at]

        (entry,) = await eventually(backing_off)
        assert entry.status == "RETRYING"
        minutes.append(round((entry.wake_at - datetime.now(UTC)).total_seconds() / 60))
        await trial.engine.answer(trial.run.id, wait=entry.name)
    return minutes


async def test_there_is_one_attempt_by_default(serve):
    async def body(ctx):
        await ctx.step(fail)

    problem = await error(serve, body)
    assert (problem.attempts, problem.message) == (1, "attempt 1")


async def test_a_retry_comes_after_its_backoff(serve):
    times = []

    async def flaky():
        times.append(time.monotonic())
        return "ok" if len(times) == 3 else await fail()

    async def body(ctx):
        return await ctx.step(flaky, retries=5, backoff="20ms")

    trial = await begin(serve, body)
    assert await trial.value() == "ok"
    assert times[1] - times[0] >= 0.0199 and times[2] - times[1] >= 0.0399
    entry = (await trial.run.journal())[0]
    assert (entry.status, entry.attempts, entry.error, entry.wake_at) == ("COMPLETED", 3, None, None)


@pytest.mark.parametrize(("most", "expected"), [(None, [10, 20, 40, 80]), ("25m", [10, 20, 25, 25])])
async def test_backoff_doubles_up_to_its_ceiling(serve, most, expected):
    async def body(ctx):
        await ctx.step(fail, retries=4, backoff="10m", max_backoff=most)

    trial = await begin(serve, body)
    assert await backoffs(trial, 4) == expected
    problem = await trial.outcome()
    assert (problem.attempts, problem.message) == (5, "attempt 5")


async def test_jitter_spreads_backoffs_within_its_fraction(serve):
    async def body(ctx):
        await asyncio.gather(*(ctx.step(fail, retries=1, backoff="100m", jitter=0.25) for _ in range(30)))

    info = await (await begin(serve, body)).waiting()
    minutes = {round((wait.wake_at - datetime.now(UTC)).total_seconds() / 60) for wait in info.waits}
    assert len(minutes) > 5 and min(minutes) >= 75 and max(minutes) <= 125


async def test_a_long_backoff_holds_no_worker(serve):
    async def body(ctx):
        await ctx.step(fail, retries=1, backoff="1h")

    trial = await begin(serve, body)
    info = await trial.waiting("retrying fail#1 at")
    assert info.worker is None
    assert [(wait.name, wait.reason) for wait in info.waits] == [("fail#1", "timer")]
    assert (await trial.run.journal())[0].error.message == "attempt 1"


async def test_retry_after_sets_the_next_delay_and_uses_a_retry(serve):
    async def busy():
        raise rdurable.RetryAfter("7m")

    async def body(ctx):
        await ctx.step(busy, retries=2, backoff="1h")

    trial = await begin(serve, body)
    assert await backoffs(trial, 2) == [7, 7]
    problem = await trial.outcome()
    assert (problem.error_type, problem.attempts) == ("RetryAfter", 3)


async def test_retry_if_decides_from_the_exception(serve):
    async def body(ctx):
        predicates = (lambda exc: str(exc) != "attempt 3", lambda exc: 1 / 0)
        steps = [ctx.step(fail, retries=9, backoff=0, retry_if=each) for each in predicates]
        return [
            (each.error_type, each.attempts) for each in await asyncio.gather(*steps, return_exceptions=True)
        ]

    assert await value(serve, body) == [("OSError", 3), ("OSError", 1)]


async def test_retries_are_capped_with_a_warning(serve, caplog, keep_warm):
    asked = 50 if keep_warm else 51  # the warning is given once for each step and count

    async def body(ctx):
        await ctx.step(fail, retries=asked, backoff=0)

    assert (await error(serve, body, max_retries=2)).attempts == 3
    assert caplog.text.count(f"asks for {asked} retries, but the max_retries setting allows 2") == 1


async def test_a_timeout_applies_to_each_attempt(serve):
    cancelled = []

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(rdurable.current_step().attempt)

    async def body(ctx):
        await ctx.step(hang, timeout="10ms", retries=1, backoff=0)

    problem = await error(serve, body)
    assert (problem.error_type, problem.message) == ("TimeoutError", "the attempt took longer than 10ms")
    assert cancelled == [1, 2]


async def test_a_retry_waits_for_a_timed_out_thread(serve, caplog):
    finish, events = threading.Event(), []

    def slow():
        events.append(f"began {(attempt := rdurable.current_step().attempt)}")
        finish.wait(20)
        events.append(f"ended {attempt}")

    async def body(ctx):
        await ctx.step(slow, timeout="100ms", retries=10, backoff=0)

    caplog.set_level("INFO", "rdurable.worker")
    trial = await begin(serve, body)
    await eventually(lambda: "took longer than 100ms" in caplog.text)
    await asyncio.sleep(0.05)  # room for a second attempt to begin wrongly
    finish.set()
    await trial.value()
    assert events[:4] == ["began 1", "ended 1", "began 2", "ended 2"]


async def test_the_last_attempt_fails_without_waiting_for_its_thread(serve):
    finish = threading.Event()

    async def body(ctx):
        await ctx.step(finish.wait, 30, timeout="10ms")

    try:
        assert (await error(serve, body)).error_type == "TimeoutError"
    finally:
        finish.set()


async def test_waiting_for_a_free_thread_spends_no_timeout(serve):
    async def body(ctx):
        return await asyncio.gather(ctx.step(time.sleep, 0.4), ctx.step(int, timeout="300ms"))

    assert await value(serve, body, worker={"threads": 1}) == [None, 0]


async def test_a_step_that_loses_a_race_while_backing_off_is_not_retried(serve):
    async def body(ctx):
        return await race(ctx.step(fail, retries=1, backoff="30s"), ctx.wait_for_signal("go"))

    trial = await begin(serve, body)
    await trial.waiting("retrying")
    await trial.engine.signal("go")
    assert await trial.value() == (1, None)
    assert (await statuses(trial.run))["fail#1"] == "CANCELLED"
    assert (await trial.engine.stats()).timers == 0


async def test_attempts_are_counted_across_workers(connect):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(fail, retries=1, backoff="30s")

    engine = connect(flow)
    async with engine.worker():
        run = await engine.start(flow)
        await reaches(run, "suspended", "retrying")
    await engine.answer(run.id)
    async with engine.worker():
        with pytest.raises(rdurable.RunFailedError, match="after 2 attempts: OSError: attempt 2"):
            await run.result()
