"""What a stream holds, whoever emits and however often the code runs."""

import asyncio
import threading
from datetime import date

import pytest
from pydantic import BaseModel

import rdurable
from rdurable import emit
from tests.faults.flows import both_ways
from tests.processes import note
from tests.streams.flows import (
    read,
    say,
    say_and_fail_once,
    say_and_fork,
    say_and_wait,
    say_plainly,
    shown,
    speaker,
    take,
)
from tests.support import reaches, statuses


@both_ways
async def test_steps_and_the_body_emit_in_order_and_a_replay_repeats_nothing(serve):
    @rdurable.workflow
    async def flow(ctx):
        emit("start")
        await ctx.step("async", say, ["a", "b"])
        emit("between")
        await ctx.wait_for_signal(ctx.run_id)
        await ctx.step("thread", say_plainly, [None, {"c": 1}])
        await ctx.step("other", say, ["x"], "side")
        await ctx.sleep("1ms")
        emit("end")

    engine = await serve(flow)
    run = await engine.start(flow)
    live = run.stream()
    early = await take(live, 4)
    await reaches(run, "suspended")
    await engine.signal(run.id)
    chunks = early + [chunk async for chunk in live]
    assert [(chunk.step, chunk.value) for chunk in chunks] == [
        *((None, "start"), ("async", "a"), ("async", "b"), (None, "between")),
        *(("thread", None), ("thread", {"c": 1}), (None, "end")),
    ]
    assert not any(chunk.reset for chunk in chunks)
    assert await read(run) == chunks
    assert shown(await read(run, "side")) == ["x"]
    assert await read(run, "unused") == []
    assert "between" not in str(await run.export())


async def test_a_step_that_runs_again_is_reset_in_each_stream_even_if_it_then_emits_nothing(serve):
    async def flaky():
        if (attempt := rdurable.current_step().attempt) < 3:
            emit(attempt)
            if attempt == 1:
                emit("aside", "side")
        if attempt < 4:
            raise ConnectionError

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("kept", say, ["kept"])
        await ctx.step("flaky", flaky, retries=3, backoff="1ms")

    for keep_warm in ("60s", 0):
        run = await (await serve(flow, keep_warm=keep_warm, namespace=f"reset-{keep_warm}")).start(flow)
        assert shown(await read(run)) == ["kept", 1, "reset flaky", 2, "reset flaky"]
        assert shown(await read(run, "side")) == ["aside", "reset flaky"]


async def test_a_step_in_a_process_streams_as_it_goes_and_is_reset(serve, tmp_path):
    words = [f"{n}" * 2000 for n in range(500)]  # more than the socket holds

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("first", say_and_wait, str(tmp_path / "go"), executor="process")
        await ctx.step("second", say_and_fail_once, words, executor="process", retries=1, backoff="1ms")

    chunks = (await (await serve(flow)).start(flow)).stream()
    assert shown(await take(chunks, 1)) == ["early"]
    note(tmp_path / "go", "go")
    assert shown([chunk async for chunk in chunks]) == [*words, "reset second", *words]


@both_ways
async def test_a_stream_goes_on_through_continue_as_new_and_a_new_generation_voids_nothing(serve):
    @rdurable.workflow
    async def flow(ctx, turn: int):
        emit(f"turn {turn}")
        await ctx.step("say", say_and_fail_once if turn == 3 else say, [turn], retries=1, backoff="1ms")
        if turn < 3:
            await ctx.continue_as_new(turn + 1)

    chunks = await read(await (await serve(flow)).start(flow, 1))
    assert shown(chunks) == ["turn 1", 1, "turn 2", 2, "turn 3", 3, "reset say", 3]
    assert [chunk.generation for chunk in chunks] == [1, 1, 2, 2, 3, 3, 3, 3]


@pytest.mark.parametrize("from_step", [None, "first"])
async def test_a_retry_resets_the_steps_that_run_again_and_repeats_none_of_the_body(serve, from_step):
    broken = True

    async def second():
        emit("try")
        assert not broken

    @rdurable.workflow
    async def flow(ctx):
        emit("start")
        await ctx.step("first", say, ["a"])
        emit("between")
        await ctx.step("second", second)
        emit("end")

    engine = await serve(flow)
    run = await engine.start(flow)
    before = await read(run)
    assert shown(before) == ["start", "a", "between", "try"]
    broken = False
    await engine.retry(run.id, from_step=from_step)
    again = ["reset first", "a", "between"] if from_step else []
    assert shown(await read(run, after=before[-1].cursor)) == [*again, "reset second", "try", "end"]


async def test_the_chunks_of_code_that_pauses_on_an_error_are_dropped_with_the_rest(serve):
    broken = True

    @rdurable.workflow(on_error="pause")
    async def flow(ctx):
        emit("once")
        assert not broken

    engine = await serve(flow)
    run = await engine.start(flow)
    await reaches(run, "paused")
    broken = False
    await engine.resume(run.id)
    assert shown(await read(run)) == ["once"]


async def test_a_result_is_stored_only_after_its_steps_chunks(serve):
    words = ["x" * 1000] * 500

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("say", say_plainly, words)
        emit("after")

    assert shown(await read(await (await serve(flow)).start(flow))) == [*words, "after"]


async def test_a_thread_or_task_that_outlives_its_attempt_is_not_heard(serve):
    began, go, emitted, tasks = threading.Event(), threading.Event(), threading.Event(), []

    def abandoned():
        emit("in time")
        began.set()
        go.wait()
        emit("late")
        emitted.set()

    async def leaky():
        async def later():
            await asyncio.to_thread(go.wait)
            emit("late")

        tasks.append(asyncio.create_task(later()))

    async def release():
        go.set()
        await asyncio.gather(asyncio.to_thread(emitted.wait), *tasks)

    @rdurable.workflow
    async def flow(ctx):
        loser = asyncio.create_task(ctx.step(abandoned))
        await ctx.step(began.wait)
        loser.cancel()
        await ctx.step(leaky)
        await ctx.step(release)

    assert shown(await read(await (await serve(flow)).start(flow))) == ["in time"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_a_process_that_a_step_forks_is_outside_the_run(serve):
    @rdurable.workflow
    async def flow(ctx):
        return await ctx.step(say_and_fork)

    run = await (await serve(flow)).start(flow)
    assert (shown(await read(run)), await run.result()) == (["parent"], 0)


async def test_parallel_steps_keep_their_own_order(serve):
    @rdurable.workflow
    async def flow(ctx):
        await asyncio.gather(*(ctx.step(f"s{n}", [say, say_plainly][n % 2], range(200)) for n in range(8)))

    chunks = await read(await (await serve(flow)).start(flow))
    assert len({chunk.cursor for chunk in chunks}) == 1600
    for n in range(8):
        assert [chunk.value for chunk in chunks if chunk.step == f"s{n}"] == list(range(200))


async def test_a_cancelled_run_keeps_what_it_emitted_and_ends_its_stream(serve):
    async def endless():
        await say(["a", "b"])
        await asyncio.Event().wait()

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(endless, interruptible=True)

    engine = await serve(flow)
    for force in (False, True):
        run = await engine.start(flow)
        chunks = run.stream()
        await take(chunks, 2)
        await engine.cancel(run.id, force=force)
        assert [chunk async for chunk in chunks] == []
        assert shown(await read(run)) == ["a", "b"]


class Day(BaseModel):
    on: date


async def test_values_are_read_as_a_type(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(say_and_fail_once, [Day(on=date(2030, 1, 2))], retries=1, backoff="1ms")

    run = await (await serve(flow)).start(flow)
    assert [chunk.value for chunk in await read(run, type=Day)] == [
        day := Day(on=date(2030, 1, 2)),
        None,
        day,
    ]
    assert (await read(run))[0].value == {"on": "2030-01-02"}
    with pytest.raises(rdurable.PayloadError, match="does not fit int"):
        await read(run, type=int)


async def test_a_bad_chunk_raises_where_it_is_emitted_and_loses_no_other(serve):
    def attempts():
        emit("before")
        refusals = []
        for value, stream in [
            ("x" * 1001, "default"),
            (object(), "default"),
            (1, ""),
            (1, 2),
            (1, "n" * 201),
        ]:
            with pytest.raises((rdurable.RDurableError, TypeError, ValueError)) as refusal:
                emit(value, stream)
            refusals.append(refusal.typename)
        emit("after")
        return refusals

    def many_streams():
        for n in range(101):
            emit(n, f"stream {n}")

    @rdurable.workflow
    async def flow(ctx):
        with pytest.raises(rdurable.StepError, match="over 100 streams"):
            await ctx.step(many_streams)
        return attempts(), await ctx.step(attempts)

    run = await (await serve(flow, max_payload_bytes=1000)).start(flow)
    expected = ["LimitExceededError", "SerializationError", "ValueError", "TypeError", "LimitExceededError"]
    assert await run.result() == [expected, expected]
    assert shown(await read(run)) == ["before", "after"] * 2


@both_ways
async def test_the_unsent_buffer_is_bounded_and_keeps_what_it_took(serve, monkeypatch):
    monkeypatch.setattr("rdurable.runtime.chunks.MAX_UNSENT_BYTES", 100_000)

    def flood():
        for count in range(100):
            try:
                emit("x" * 10_000)
            except rdurable.LimitExceededError as error:
                assert "waiting for Redis" in str(error)
                return count

    async def in_step():
        return flood()

    @rdurable.workflow
    async def flow(ctx):
        counts = [flood(), await ctx.step(in_step), await ctx.step(in_step), flood()]
        await ctx.sleep("1ms")
        return counts

    run = await (await serve(flow, max_payload_bytes=20_000)).start(flow)
    assert await run.result() == [9] * 4
    assert len(await read(run)) == 36


async def test_emit_does_nothing_outside_a_run():
    emit(object())
    await asyncio.to_thread(say_plainly, ["a"])


async def test_a_run_that_emits_nothing_stores_nothing(serve, stream_keys):
    run = await (await serve(speaker)).start(speaker, [])
    await run.result()
    assert (await statuses(run), await read(run), stream_keys()) == ({"say": "COMPLETED"}, [], [])
