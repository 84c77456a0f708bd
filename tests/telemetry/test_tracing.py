import asyncio
import json
import logging
import os
import threading
from collections import Counter

import pytest
import redis
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

import rdurable
from rdurable.model import minted
from rdurable.store.script import prefix
from rdurable.telemetry.tracing import disable_tracing, enable_tracing
from tests.processes import notes, worker_process
from tests.support import eventually, reaches

from . import traced_flows

once = pytest.mark.parametrize("keep_warm", [0], ids=["parked"])


class Tracing:
    def __init__(self, **options):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False, **options)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span
        enable_tracing(self.provider)

    def named(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]

    async def ended(self, name, count=1):
        await eventually(lambda: len(self.named(name)) >= count)
        return self.named(name)

    def paths(self):
        """Each span as its line of names from the root. A parent that was never sent is a KeyError."""
        spans = {span.context.span_id: span for span in self.exporter.get_finished_spans()}
        assert len(spans) == len(self.exporter.get_finished_spans()), "two spans have one id"

        def path(span):
            if not span.parent:
                return span.name
            parent = spans[span.parent.span_id]
            assert parent.context.trace_id == span.context.trace_id
            return f"{path(parent)} > {span.name}"

        return sorted(map(path, spans.values()))


@pytest.fixture(autouse=True)
def switched_off(caplog):
    yield
    disable_tracing()
    assert not [line for line in caplog.get_records("call") if line.name == "rdurable.telemetry"]


async def nothing():
    pass


@rdurable.workflow
async def leaf(ctx):
    await ctx.step(nothing)


@rdurable.workflow
async def branch(ctx):
    await ctx.child(leaf)


async def test_a_trace_reaches_steps_and_children_and_no_replay_repeats_it(serve):
    tracing = Tracing()

    def in_thread():
        with tracing.span("query"):
            pass

    async def on_loop():
        with tracing.span("fetch"):
            pass

    @rdurable.workflow
    async def order(ctx):
        await asyncio.gather(ctx.step("charge", in_thread), ctx.step(on_loop))
        await ctx.sleep("20ms")
        await ctx.child(branch)
        await (await ctx.start_child(leaf)).result()

    engine = await serve(order, branch, leaf)
    with tracing.span("request"):
        run = await engine.start(order, run_id="order-1")
    await run.result()
    (span,) = await tracing.ended("run order")
    assert tracing.paths() == [
        "request",
        "request > run order",
        "request > run order > run branch",
        "request > run order > run branch > run leaf",
        "request > run order > run branch > run leaf > step nothing",
        "request > run order > run leaf",
        "request > run order > run leaf > step nothing",
        "request > run order > step charge",
        "request > run order > step charge > query",
        "request > run order > step on_loop",
        "request > run order > step on_loop > fetch",
    ]
    (step,) = tracing.named("step on_loop")
    assert span.start_time <= step.start_time and step.end_time + 20e6 <= span.end_time
    assert (span.attributes["rdurable.run_id"], span.attributes["rdurable.outcome"]) == (
        "order-1",
        "completed",
    )
    assert (step.attributes["rdurable.step"], step.attributes["rdurable.attempt"]) == ("on_loop#1", 1)


@once
async def test_a_run_that_nobody_traced_is_the_root_of_its_own_trace(serve):
    tracing = Tracing()
    with tracing.span("the worker's own start-up"):
        engine = await serve(branch, leaf)
    await engine.run(branch)
    await engine.run(branch)
    first, second = await tracing.ended("run branch", 2)
    assert first.context.trace_id != second.context.trace_id
    assert Counter(tracing.paths()) == {
        "run branch": 2,
        "run branch > run leaf": 2,
        "run branch > run leaf > step nothing": 2,
        "the worker's own start-up": 1,
    }


@once
async def test_every_way_to_start_carries_the_trace(serve, redis_url, namespace):
    tracing = Tracing()
    engine = await serve(leaf)

    def blocking():
        with tracing.span("sync"), engine.sync:
            engine.sync.run(leaf)

    await asyncio.to_thread(blocking)
    with tracing.span("signal"):
        await engine.signal_with_start(leaf, token="unused")
    with tracing.span("stream") as span, redis.Redis.from_url(redis_url) as client:
        good = f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}-01"
        for header in (good, "nonsense"):
            client.xadd(prefix(namespace) + "ingest", {"start": "leaf", "traceparent": header})
    await tracing.ended("run leaf", 4)
    assert [path for path in tracing.paths() if path.endswith("run leaf")] == [
        "run leaf",
        "signal > run leaf",
        "stream > run leaf",
        "sync > run leaf",
    ]


async def test_each_attempt_has_a_span_with_its_error_and_no_secret(serve):
    tracing, secret = Tracing(), minted.mint()

    def call():
        raise ConnectionError(f"no answer from /api/webhooks/{secret}")

    @rdurable.workflow
    async def doomed(ctx):
        await ctx.step(f"notify {secret}", call, retries=1, backoff="1ms")

    await reaches(await (await serve(doomed)).start(doomed), "failed")
    (run,) = await tracing.ended("run doomed")
    steps = tracing.named("step notify rdurable-hook-hidden")
    assert [
        (span.attributes["rdurable.outcome"], span.attributes["error.type"], span.status.is_ok)
        for span in (*steps, run)
    ] == [
        ("retrying", "ConnectionError", False),
        ("failed", "ConnectionError", False),
        ("failed", "StepError", False),
    ]
    assert [span.attributes["rdurable.attempt"] for span in steps] == [1, 2]
    assert "in call" in steps[0].events[0].attributes["exception.stacktrace"]
    assert not any(secret in span.to_json() for span in (*steps, run))


@once
async def test_a_retried_run_gets_a_span_of_its_own(serve):
    tracing, outcomes = Tracing(), [True, False]

    @rdurable.workflow
    async def flaky(ctx):
        await ctx.step("divide", lambda: 1 / outcomes.pop())

    engine = await serve(flaky)
    run = await engine.start(flaky)
    await tracing.ended("run flaky")
    await engine.retry(run.id)
    first, second = await tracing.ended("run flaky", 2)
    assert Counter(tracing.paths()) == {"run flaky": 2, "run flaky > step divide": 2}
    assert second.start_time > first.start_time


async def test_generations_cancellation_and_updates(serve):
    tracing, began = Tracing(), asyncio.Event()

    async def hang():
        began.set()
        await asyncio.Event().wait()

    @rdurable.workflow(updates={"note": lambda value: True})
    async def loop(ctx):
        if ctx.generation == 1:
            await ctx.on_update("note")
            await ctx.continue_as_new()
        await ctx.step(hang, interruptible=True)

    engine = await serve(loop)
    with tracing.span("request"):
        run = await engine.start(loop)
    await engine.update(run.id, "note", 1)
    await began.wait()
    await engine.cancel(run.id)
    spans = [*await tracing.ended("run loop", 2), *await tracing.ended("step hang")]
    assert [
        (span.attributes["rdurable.generation"], span.attributes["rdurable.outcome"]) for span in spans
    ] == [
        (1, "continued"),
        (2, "cancelled"),
        (2, "interrupted"),
    ]
    assert all(span.status.is_ok for span in spans)
    assert tracing.paths() == ["request", *2 * ["request > run loop"], "request > run loop > step hang"]


@once
async def test_a_trace_is_sampled_whole_or_not_at_all(serve):
    tracing = Tracing(sampler=ParentBasedTraceIdRatio(0.5))
    engine = await serve(branch, leaf)
    unsampled = trace.SpanContext(1, 1, True, trace.TraceFlags(0))  # an id that the ratio would take
    with trace.use_span(trace.NonRecordingSpan(unsampled)):
        await engine.run(branch)
    await asyncio.gather(*(engine.run(branch) for _ in range(40)))
    await eventually(lambda: len(tracing.named("run branch")) == len(tracing.named("step nothing")))
    counts = Counter(tracing.paths())
    assert len(counts) == 3 and len(set(counts.values())) == 1 and 0 < counts["run branch"] < 40


@once
async def test_the_trace_survives_a_killed_worker(connect, resources, tmp_path, monkeypatch):
    tracing, path = Tracing(), tmp_path / "spans"
    engine = connect(traced_flows.relay)
    monkeypatch.setenv("SPANS_FILE", str(path))
    first = await resources.enter_async_context(worker_process(engine, traced_flows.__name__, lease="1s"))
    with tracing.span("request") as request:
        run = await engine.start(traced_flows.relay)
    await reaches(run, "suspended", "go")
    first.kill()
    await first.wait()
    await resources.enter_async_context(engine.worker())
    await engine.signal("go")
    assert await run.result() == [first.pid, os.getpid()]

    (span,) = await tracing.ended("run relay")
    assert tracing.paths() == ["request", "request > run relay", "request > run relay > step second"]
    assert list(map(json.loads, notes(path))) == [
        ["step first", request.context.trace_id, span.context.span_id]
    ]


@once
async def test_an_ending_that_redis_refuses_is_not_reported(serve, redis_url, namespace):
    tracing, ran = Tracing(), []

    @rdurable.workflow
    async def overtaken(ctx):
        await ctx.step(nothing)
        if ctx.run_id == "lost":  # between the code's end and its commit, the run is taken away
            take_away(ctx.run_id)

    def take_away(run_id):
        thread = threading.Thread(target=engine.sync.cancel, args=(run_id, None, True))
        thread.start()
        thread.join()
        ran.append(run_id)

    engine = await serve(overtaken)
    await reaches(await engine.start(overtaken, run_id="lost"), "cancelled")
    await engine.run(overtaken, run_id="kept")
    await asyncio.to_thread(engine.sync.close)
    spans = await tracing.ended("run overtaken")
    assert (ran, [span.attributes["rdurable.run_id"] for span in spans]) == (["lost"], ["kept"])


@once
async def test_a_broken_span_processor_fails_no_run(serve, caplog):
    class Broken(SpanProcessor):
        def on_start(self, span, parent_context=None):
            raise RuntimeError("broken processor")

    Tracing().provider.add_span_processor(Broken())
    engine = await serve(branch, leaf)
    with caplog.at_level(logging.ERROR):
        await engine.run(branch)
        await eventually(lambda: caplog.text.count("RuntimeError: broken processor") == 3)
    caplog.clear()


@once
async def test_tracing_can_be_off(serve, monkeypatch):
    with pytest.raises(TypeError, match="set_tracer_provider first"):
        enable_tracing(trace.ProxyTracerProvider())
    tracing = Tracing()
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    enable_tracing(TracerProvider(shutdown_on_exit=False))
    await (await serve(leaf)).run(leaf)
    assert tracing.paths() == []
