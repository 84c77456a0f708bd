"""Traces go on from the sender of a signal or a request, and span names stay few."""

import asyncio
import base64
import uuid
from collections import Counter

import pytest
import redis
from opentelemetry import trace
from pydantic import BaseModel, Field

import rdurable
from rdurable.store.script import prefix
from tests.released import released_worker
from tests.support import reaches

from .test_tracing import Tracing, leaf, nothing, once, switched_off  # noqa: F401


class Basket(BaseModel):
    items: int
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@rdurable.workflow
async def order(ctx):
    await ctx.step("reserve", nothing)
    basket = await ctx.wait_for_signal("paid", type=Basket)
    await ctx.sleep("5ms")  # a parked run reads the signal again, with the default that was stored
    await ctx.step("pack", nothing)
    await ctx.child(leaf)
    await ctx.wait_for_signal("collected")
    await ctx.step("close", nothing)
    return basket.items


@pytest.mark.parametrize(
    "settings",
    [{}, {"encryption_keys": "k:" + base64.b64encode(bytes(32)).decode()}],
    ids=["plain", "sealed"],
)
async def test_the_work_that_a_signal_causes_is_in_its_senders_trace(serve, settings):
    tracing, engine = Tracing(), await serve(order, leaf, **settings)
    await engine.signal("collected")
    with tracing.span("pay"):
        assert (await engine.signal("paid", {"items": 3}, ttl="1h")).status == "buffered"
    assert await engine.run(order) == 3
    (run,) = await tracing.ended("run order")
    assert tracing.paths() == [
        "pay",
        "pay > signal order",
        "pay > signal order > run leaf",
        "pay > signal order > run leaf > step nothing",
        "pay > signal order > step pack",
        "run order",
        "run order > step close",
        "run order > step reserve",
    ]
    (signal,), (pack,) = tracing.named("signal order"), tracing.named("step pack")
    assert signal.attributes["rdurable.message"] == "paid"
    assert [link.context.span_id for link in (*signal.links, *pack.links)] == [run.context.span_id] * 2


async def test_concurrent_handlers_each_stay_in_their_callers_trace(serve):
    tracing = Tracing()

    @rdurable.workflow
    async def desk(ctx):
        async def handle(request):
            await ctx.sleep("20ms")
            await ctx.step(request.value, nothing)
            await request.reply(request.value)

        handler = asyncio.create_task(handle(await ctx.on_request("quote")))
        (second,) = await asyncio.gather(ctx.on_request("quote"))  # taken in another task
        await asyncio.gather(handler, handle(second))

    engine = await serve(desk)
    run = await engine.start(desk)

    async def call(name):
        with tracing.span(name):
            return await engine.request(run.id, "quote", name)

    assert await asyncio.gather(call("ann"), call("bob")) == ["ann", "bob"]
    await tracing.ended("run desk")
    assert [path for path in tracing.paths() if "step" in path] == [
        "ann > request desk > step ann",
        "bob > request desk > step bob",
    ]


@once
async def test_a_trace_goes_from_run_to_run_and_outlasts_a_give_back(serve):
    tracing = Tracing()

    @rdurable.workflow
    async def server(ctx):
        request = await ctx.on_request("quote")
        if ctx.generation == 1:
            await ctx.continue_as_new()
        await request.reply(await ctx.step(nothing))
        await ctx.wait_for_signal("thanks")

    @rdurable.workflow
    async def client(ctx):
        await ctx.request("server", "quote")
        await ctx.signal("thanks")

    engine = await serve(server, client)
    await engine.start(server, run_id="server")
    await engine.run(client)
    await tracing.ended("run server", 2)
    await tracing.ended("run client")
    assert Counter(tracing.paths()) == {
        "run server": 2,
        "run client": 1,
        "run client > request server": 2,
        "run client > request server > step nothing": 1,
        "run client > signal server": 1,
    }


@rdurable.workflow
async def listen(ctx, count: int):
    return [await ctx.wait_for_signal("word", type=str) for _ in range(count)]


@once
async def test_only_a_valid_and_sampled_sender_is_followed(serve, redis_url, namespace):
    tracing, engine = Tracing(), await serve(listen)
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 1, True))):
        await engine.signal("word", "a")
    with tracing.span("stream") as span, redis.Redis.from_url(redis_url) as client:
        ids = f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}"
        for header in (f"{ids}-01", f"{ids}-00", "nonsense", f"00-{0:032x}-{1:016x}-01"):
            client.xadd(
                prefix(namespace) + "ingest", {"signal": "word", "payload": '"b"', "traceparent": header}
            )
    assert await engine.run(listen, 5) == list("abbbb")
    await tracing.ended("run listen")
    assert tracing.paths() == ["run listen", "stream", "stream > signal listen"]


@once
async def test_steps_after_a_retry_go_under_a_span_that_is_sent(serve):
    tracing, outcomes = Tracing(), [True, False]

    @rdurable.workflow
    async def flaky(ctx):
        await ctx.wait_for_signal("go")
        await ctx.step("divide", lambda: 1 / outcomes.pop())

    engine = await serve(flaky)
    with tracing.span("go"):
        await engine.signal("go")
    run = await engine.start(flaky)
    await reaches(run, "failed")
    await engine.retry(run.id)
    await tracing.ended("run flaky", 2)
    assert [path for path in tracing.paths() if "step" in path] == [
        "go > signal flaky > step divide",
        "run flaky > step divide",
    ]


@once
async def test_a_released_worker_reads_a_traced_signal(connect):
    tracing, engine = Tracing(), connect()
    with tracing.span("send"):
        await engine.signal("basket", {"items": 3})
    async with released_worker(engine, "tests.telemetry.released_flows"):
        assert await engine.run("count_items") == 3


@once
async def test_span_names_do_not_grow_with_the_data(serve):
    async def s3_put(item):
        pass

    async def remind():
        pass

    async def greet():
        pass

    @rdurable.workflow
    async def many(ctx):
        await ctx.map(s3_put, range(5))
        await ctx.map(s3_put, range(5), name="upload")
        await asyncio.gather(*(ctx.step(f"remind-{i}", remind) for i in range(5)))
        await ctx.step("remind ada@example.com", remind)
        await asyncio.gather(*(ctx.step("greet " + "a" * (i + 1), greet) for i in range(30)))

    tracing = Tracing()
    await (await serve(many)).run(many)
    names = Counter(span.name for span in tracing.exporter.get_finished_spans())
    assert [names[f"step {name}"] for name in ("map:s3_put", "upload", "remind", "greet")] == [5, 5, 6, 10]
    assert {span.attributes["rdurable.step"] for span in tracing.named("step upload")} == {
        f"upload[{i}]" for i in range(5)
    }
