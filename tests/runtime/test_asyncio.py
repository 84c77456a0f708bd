import asyncio
import contextvars
from contextlib import aclosing
from datetime import timedelta

import pytest

import rdurable
from tests.runtime.trials import begin, echo, race, value
from tests.support import eventually, statuses


async def test_gather_runs_steps_at_once_and_keeps_their_places(serve):
    everyone = asyncio.Barrier(3)

    async def meet(name):
        await everyone.wait()
        return name

    async def body(ctx):
        return await asyncio.gather(*(ctx.step(meet, name) for name in "abc"))

    assert await value(serve, body) == ["a", "b", "c"]


async def test_counted_names_follow_the_order_of_completion_on_replay(serve):
    async def body(ctx):
        async def branch(token):
            await ctx.wait_for_signal(token)
            return await ctx.step(echo, token)

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(branch(token)) for token in "abc"]
        return [task.result() for task in tasks]

    trial = await begin(serve, body)
    for token in "cab":
        await trial.waiting()
        await trial.engine.signal(token)
    assert await trial.value() == ["a", "b", "c"]
    steps = {entry.name: entry.output for entry in await trial.run.journal() if entry.kind == "step"}
    assert steps == {"echo#1": "c", "echo#2": "a", "echo#3": "b"}


async def test_a_failing_task_cancels_its_group_whose_clean_up_is_durable(serve):
    cleaned = []

    async def body(ctx):
        async def sibling(number):
            try:
                await ctx.wait_for_signal(f"never:{number}")
            finally:
                await ctx.sleep("1ms")
                assert await ctx.step(lambda: cleaned.append(number) or number) == number

        try:
            async with asyncio.TaskGroup() as group:
                for number in range(12):
                    group.create_task(sibling(number))
                group.create_task(ctx.step(lambda: 1 / 0))
        except* rdurable.StepError as failures:
            types = [each.error_type for each in failures.exceptions]
        return types

    trial = await begin(serve, body)
    assert await trial.value() == ["ZeroDivisionError"]
    assert sorted(cleaned) == list(range(12))
    assert (await trial.engine.signal("never:3")).status == "buffered"


async def test_a_race_has_the_same_winner_after_both_have_ended(serve):
    slow_may_end = asyncio.Event()

    async def body(ctx):
        slow = asyncio.create_task(ctx.step("slow", slow_may_end.wait), name="slow")
        fast = asyncio.create_task(ctx.step("fast", echo), name="fast")
        done, _ = await asyncio.wait([slow, fast], return_when=asyncio.FIRST_COMPLETED)
        winners = [task.get_name() for task in done]
        await ctx.step("on", lambda: loop.call_soon_threadsafe(slow_may_end.set) and None)
        await slow
        return winners

    loop = asyncio.get_running_loop()
    assert await value(serve, body) == ["fast"]


async def test_losers_are_cancelled_in_the_same_order_on_replay(serve):
    async def body(ctx):
        order = []

        async def loser(number):
            try:
                await ctx.sleep("1h")
            finally:
                order.append(number)

        tasks = [asyncio.create_task(loser(number)) for number in range(40)]
        _, pending = await asyncio.wait(tasks, timeout=0.001)
        for task in pending:
            task.cancel()
        await asyncio.wait(pending)
        return order

    assert sorted(await value(serve, body)) == list(range(40))


async def test_asyncio_sleep_is_a_durable_timer(serve):
    async def body(ctx):
        await asyncio.sleep(0)
        await asyncio.sleep(7200)

    info = await (await begin(serve, body)).waiting("sleeping until")
    (wait,) = info.waits
    assert (wait.name, info.worker) == ("timer#1", None)
    assert timedelta(hours=2) <= wait.wake_at - info.created_at < timedelta(minutes=121)


async def test_asyncio_timeouts_expire_and_withdraw_their_waits(serve):
    async def body(ctx):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await ctx.wait_for_signal("late")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.step("hang", asyncio.Event().wait), 0.01)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(3600) as limit:
                limit.reschedule(asyncio.get_running_loop().time() + 0.01)
                await ctx.sleep("1h")

    trial = await begin(serve, body)
    await trial.value()
    assert (await trial.engine.signal("late")).status == "buffered"
    assert (await statuses(trial.run))["signal:late#1"] == "CANCELLED"
    assert (await trial.engine.stats()).timers == 0


async def test_an_unexpired_timeout_leaves_no_timer(serve):
    async def body(ctx):
        async with asyncio.timeout(3600):
            return await asyncio.wait_for(ctx.step(echo, 1), 60)

    trial = await begin(serve, body)
    assert [wait.name for wait in (await trial.waiting("the end")).waits] == ["end"]
    assert (await trial.engine.stats()).timers == 0
    assert await trial.value() == 1


async def test_locks_queues_and_semaphores_work_between_tasks(serve):
    async def body(ctx):
        queue, two, handled = asyncio.Queue(maxsize=1), asyncio.Semaphore(2), []

        async def consume():
            while True:
                item = await queue.get()
                async with two:
                    handled.append(await ctx.step(echo, item))
                queue.task_done()

        consumers = [asyncio.create_task(consume()) for _ in range(4)]
        for item in range(10):
            await queue.put(item)
        await queue.join()
        for consumer in consumers:
            consumer.cancel()
        return handled

    assert sorted(await value(serve, body)) == list(range(10))


async def test_shield_and_async_generators_work(serve):
    async def body(ctx):
        async def pages():
            for number in range(9):
                yield await ctx.step(echo, number)

        kept = asyncio.create_task(ctx.wait_for_signal("kept"))
        await race(_await(asyncio.shield(kept)), ctx.sleep("1ms"))
        async with aclosing(pages()) as numbers:
            first = [await anext(numbers), await anext(numbers)]
        await ctx.signal("kept", "still waiting")
        return first, await kept

    assert await value(serve, body) == ([0, 1], "still waiting")


async def _await(awaitable):
    return await awaitable


async def test_context_variables_are_private_to_a_run(serve):
    who = contextvars.ContextVar("who", default="nobody")
    who.set("the worker")

    async def body(ctx):
        before = who.get()
        who.set("the run")
        await ctx.sleep("1ms")
        return before, who.get()

    assert await value(serve, body) == ("nobody", "the run")
    assert who.get() == "the worker"


async def test_io_in_a_body_is_refused(serve, connect, tmp_path):
    engine = connect()

    async def blocking():
        engine.sync.signal("go")

    attempts = [
        lambda: asyncio.open_unix_connection(tmp_path / "socket"),
        lambda: asyncio.create_subprocess_exec("true"),
        lambda: asyncio.to_thread(int),
        lambda: engine.signal("go"),
        blocking,
    ]

    async def body(ctx):
        for attempt in attempts:
            with pytest.raises(rdurable.OutsideStepError, match="into a step"):
                await attempt()

    await value(serve, body)
    assert (await engine.stats()).buffered_tokens == 0


async def test_waiting_for_what_nothing_can_wake_fails_the_run(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(echo)
        await asyncio.Event().wait()

    with pytest.raises(rdurable.RunFailedError, match=r"OutsideStepError.*cannot wake"):
        await (await serve(flow)).run(flow)


async def test_tasks_left_behind_end_with_the_run(serve):
    began, stopped = asyncio.Event(), []

    async def background():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    @rdurable.workflow
    async def flow(ctx):
        calls = ctx.step(background), ctx.sleep("1h"), ctx.wait_for_signal("stray")
        left = [asyncio.create_task(call) for call in calls]
        await ctx.step(began.wait)
        return len(left)

    engine = await serve(flow)
    assert await engine.run(flow) == 3
    await eventually(lambda: stopped)
    assert (await engine.stats()).timers == 0
    assert (await engine.signal("stray")).status == "buffered"
