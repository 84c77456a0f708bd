import asyncio
import sys
import threading
from functools import partial

import pytest

import rdurable
from tests.runtime.trials import begin, echo, error, race, value
from tests.support import eventually, reaches, statuses


async def test_a_recorded_step_never_runs_again(serve):
    calls = []

    def double(number):
        calls.append(number)
        return number * 2

    async def body(ctx):
        first = await ctx.step("first", double, 1)
        await ctx.sleep("1ms")
        return await ctx.step(double, first)

    assert await value(serve, body) == 4
    assert calls == [1, 2]


async def test_async_steps_run_on_the_loop_and_plain_ones_in_threads(serve):
    async def on_loop():
        return threading.get_ident(), id(asyncio.get_running_loop())

    class Callable:
        async def __call__(self):
            return await on_loop()

    async def body(ctx):
        awaited = [await ctx.step(fn) for fn in (on_loop, lambda: on_loop(), Callable())]
        return awaited, await ctx.step(threading.get_ident)

    awaited, thread = await value(serve, body)
    assert awaited == [list(await on_loop())] * 3
    assert thread != threading.get_ident()


async def test_names_come_from_what_is_called(serve):
    async def body(ctx):
        await ctx.step(echo)
        assert await ctx.step(partial(echo, value=7), timeout="1m") == 7
        await ctx.step(lambda: None)
        await ctx.step("first way", echo)
        await ctx.step(echo, name="second way")
        await ctx.sleep(0)
        await ctx.sleep_until(ctx.now())
        await asyncio.sleep(0.001)
        await ctx.wait_for_signal("packed:42", timeout=0, default=None)
        await ctx.wait_for_event("paid", timeout=0, default=None)

    trial = await begin(serve, body)
    await trial.value()
    assert list(await statuses(trial.run)) == [
        *("echo#1", "echo#2", "lambda#1", "first way", "second way", "sleep#1", "sleep#2", "timer#1"),
        *("signal:packed:42#1", "event:paid#1", "end"),
    ]


async def test_a_name_is_taken_at_the_call_not_at_the_await(serve):
    async def body(ctx):
        early, late = ctx.step(echo, "early"), ctx.step(echo, "late")
        await late
        await early

    trial = await begin(serve, body)
    await trial.value()
    outputs = {entry.name: entry.output for entry in await trial.run.journal()}
    assert (outputs["echo#1"], outputs["echo#2"]) == ("early", "late")


async def test_a_name_is_unique_across_kinds(serve):
    async def body(ctx):
        await ctx.step("remind", echo)
        await ctx.sleep("1h", name="remind")

    problem = await error(serve, body)
    assert isinstance(problem, rdurable.DuplicateStepError)
    assert 'run run already has a step named "remind"' in str(problem)


async def test_bad_calls_are_refused_and_write_nothing(serve):
    bad = [
        (lambda ctx: ctx.step("", echo), ValueError, "must not be empty"),
        (lambda ctx: ctx.step("x" * 201, echo), rdurable.LimitExceededError, "limit is 200"),
        (lambda ctx: ctx.step("\ud800", echo), ValueError, "surrogate"),
        (lambda ctx: ctx.step(echo, name=7), TypeError, "must be text"),
        (lambda ctx: ctx.step(echo(1)), TypeError, r"not ctx.step\(fn\(arg\)\)"),
        (lambda ctx: ctx.step("no function"), TypeError, "needs a function"),
        (lambda ctx: ctx.step(echo, value=1), TypeError, "functools.partial"),
        (lambda ctx: ctx.step(echo, retries=-1), ValueError, "retries"),
        (lambda ctx: ctx.step(echo, retries="3"), TypeError, "retries"),
        (lambda ctx: ctx.step(echo, backoff=5), (TypeError, ValueError), "5s"),
        (lambda ctx: ctx.step(echo, max_backoff="soon"), ValueError, "invalid duration"),
        (lambda ctx: ctx.step(echo, timeout=1.5), (TypeError, ValueError), "1.5s"),
        (lambda ctx: ctx.step(echo, jitter=2), ValueError, "from 0 to 1"),
    ]

    async def body(ctx):
        for call, kind, message in bad:
            with pytest.raises(kind, match=message):
                await call(ctx)
        await ctx.step("x" * 200, echo)

    trial = await begin(serve, body)
    await trial.value()
    assert list(await statuses(trial.run)) == ["x" * 200, "end"]


@pytest.mark.parametrize(
    "option",
    [{"retries": None}, {"retry_if": True}, {"retry_if": echo}],
    ids=["no count", "no function", "async predicate"],
)
async def test_an_option_that_would_only_break_on_failure_is_refused_at_the_call(serve, option):
    calls = []

    def fail():
        calls.append(1)
        raise OSError

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(fail, **{"retries": 1, "backoff": 0, **option})

    with pytest.raises(rdurable.RunFailedError, match=f"TypeError: {next(iter(option))}"):
        await (await serve(flow, max_passes=5)).run(flow)
    assert not calls


async def test_steps_do_not_nest_and_are_not_retried_for_it(serve):
    async def body(ctx):
        async def on_loop():
            await ctx.step(echo)

        steps = [ctx.step(fn, retries=3) for fn in (on_loop, lambda: ctx.sleep("1s"), ctx.now)]
        errors = await asyncio.gather(*steps, return_exceptions=True)
        return [(each.error_type, each.attempts) for each in errors]

    assert await value(serve, body) == [("NestedStepError", 1)] * 3


async def test_a_step_may_read_plain_attributes(serve):
    async def body(ctx):
        return await ctx.step(
            lambda: [ctx.run_id, ctx.generation, ctx.workflow, ctx.is_replaying, ctx.scheduled_at]
        )

    assert await value(serve, body) == ["run", 1, "body", False, None]


async def test_current_step_describes_each_attempt(serve):
    seen = []

    def flaky():
        seen.append(step := rdurable.current_step())
        if step.attempt < 2:
            raise OSError

    async def body(ctx):
        with pytest.raises(rdurable.OutsideStepError, match="only in a step body"):
            rdurable.current_step()
        await ctx.step("pay:now", flaky, retries=1, backoff=0)

    await value(serve, body, run_id="a:b~c%d")
    assert seen == [
        rdurable.StepInfo("a:b~c%d", "pay:now", attempt, "a%3Ab%7Ec%25d:pay:now", None) for attempt in (1, 2)
    ]


async def test_a_failure_looks_the_same_on_every_pass(serve):
    def charge():
        raise rdurable.NonRetryableError("card declined", details={"code": 51})

    async def body(ctx):
        await ctx.step("charge", charge, retries=5)

    trial = await begin(serve, body)
    problem = await trial.outcome()
    assert isinstance(problem, rdurable.StepError)
    assert (problem.step, problem.error_type, problem.message, problem.details, problem.attempts) == (
        "charge", "NonRetryableError", "card declined", {"code": 51}, 1,
    )  # fmt: skip
    assert "in charge" in problem.traceback
    entry = (await trial.run.journal())[0]
    assert (entry.status, entry.error.message, entry.error.details) == (
        "FAILED",
        "card declined",
        {"code": 51},
    )


class NeedsKeywords(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


AWKWARD = [
    (NeedsKeywords(code=7), "code 7"),
    (ValueError("nul\0here"), "nul\\x00here"),
    (ValueError("lone \ud800"), "lone \\ud800"),
    (Unprintable(), "<unprintable Unprintable>"),
    (ValueError("x" * 10_000_000), "x" * 7997 + "..."),
    (rdurable.NonRetryableError("odd", details={(1, 2): object}), "odd"),
    (SystemExit(3), "3"),
    (KeyboardInterrupt(), ""),
    (GeneratorExit(), ""),
    (asyncio.CancelledError("by a library"), "by a library"),
]


@pytest.mark.parametrize("threaded", [False, True], ids=["async", "thread"])
async def test_any_exception_is_recorded_and_readable(serve, connect, threaded):
    def throw(exc):
        raise exc

    async def throw_async(exc):
        raise exc

    async def body(ctx):
        steps = [ctx.step(throw if threaded else throw_async, exc) for exc, _ in AWKWARD]
        return [
            (each.error_type, each.message) for each in await asyncio.gather(*steps, return_exceptions=True)
        ]

    expected = [(type(exc).__name__, message) for exc, message in AWKWARD]
    assert await value(serve, body) == expected
    errors = [entry.error for entry in await connect().handle("run").journal() if entry.error]
    assert sorted((each.error_type, each.message) for each in errors) == sorted(expected)


async def test_stop_iteration_in_a_thread_is_a_failure_not_a_hang(serve):
    async def body(ctx):
        await ctx.step(next, iter([]))

    assert "StopIteration" in str(await error(serve, body))


async def test_an_uncaught_failure_fails_the_run(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("quit", sys.exit, "bye")

    run = await (await serve(flow)).start(flow)
    with pytest.raises(rdurable.RunFailedError) as caught:
        await run.result()
    assert (caught.value.error_type, caught.value.message) == (
        "StepError",
        'step "quit" failed: SystemExit: bye',
    )


async def test_a_slow_step_shows_as_running(serve):
    finish = asyncio.Event()

    async def body(ctx):
        await ctx.step("slow", finish.wait)

    trial = await begin(serve, body)
    info = await reaches(trial.run, "running", "running step slow")
    assert info.worker and not info.waits
    (entry,) = await trial.run.journal()
    assert (entry.status, entry.attempts, entry.ended_at) == ("RUNNING", 1, None)
    finish.set()
    await trial.value()
    entry = (await trial.run.journal())[0]
    assert (entry.status, entry.kind, entry.output) == ("COMPLETED", "step", True)
    assert entry.started_at < entry.ended_at


async def test_a_losing_async_step_is_cancelled_and_never_reruns(serve):
    began, events = asyncio.Event(), []

    async def slow():
        events.append("began")
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            events.append("cancelled")

    async def body(ctx):
        return await race(ctx.step(slow), ctx.step(began.wait))

    assert await value(serve, body) == (1, True)
    assert events == ["began", "cancelled"]


async def test_a_losing_threads_result_is_dropped(serve):
    finish, ended = threading.Event(), []

    async def body(ctx):
        return await race(ctx.step("slow", lambda: ended.append(finish.wait(20))), ctx.wait_for_signal("go"))

    trial = await begin(serve, body)
    await reaches(trial.run, "running", "step slow")
    await trial.engine.signal("go")
    await trial.waiting("the end")
    finish.set()
    await eventually(lambda: ended)
    assert await trial.value() == (1, None)
    assert (await statuses(trial.run))["slow"] == "CANCELLED"
    assert ended == [True]


async def test_an_at_most_once_step_is_marked_before_it_begins(serve, connect):
    async def look():
        return await statuses(observer.handle("run"))

    async def body(ctx):
        return await ctx.step(look, at_most_once=True)

    observer = connect()
    assert await value(serve, body) == {"look#1": "RUNNING"}


async def test_cancelling_a_run_waits_for_a_step_unless_it_is_interruptible(serve):
    finish, events = asyncio.Event(), []

    async def work(which):
        try:
            await finish.wait()
        except asyncio.CancelledError:
            events.append(f"{which} interrupted")
            raise
        events.append(f"{which} finished")

    @rdurable.workflow
    async def flow(ctx):
        await asyncio.gather(ctx.step(work, "firm"), ctx.step(work, "soft", interruptible=True))

    engine = await serve(flow)
    run = await engine.start(flow)
    await reaches(run, "running", "2 steps")
    await engine.cancel(run.id)
    await eventually(lambda: events)
    finish.set()
    with pytest.raises(rdurable.RunCancelledError):
        await run.result()
    assert events == ["soft interrupted", "firm finished"]
    assert await statuses(run) == {"work#1": "COMPLETED", "work#2": "CANCELLED"}


async def test_a_journal_too_long_for_one_message_replays(serve):
    calls = []

    async def item(number):
        calls.append(number)
        return number

    async def body(ctx):
        return await asyncio.gather(*(ctx.step(item, number) for number in range(600)))

    assert await value(serve, body) == sorted(calls) == list(range(600))
