"""Legal values in bulk, on a Redis with its default limits."""

import asyncio

import pytest

import rdurable
from tests.faults.flows import both_ways, sized
from tests.support import PARTITIONS, eventually, name_in, prefix_at, reaches

MB = 1_000_000


async def fill(size):
    return "x" * size


@rdurable.workflow
async def measure(ctx, text):
    return len(text)


@rdurable.workflow
async def hoard(ctx, size):
    held = await ctx.step(fill, size)
    await ctx.wait_for_event("go")
    return len(held)


@rdurable.workflow
async def produce(ctx, size):
    await ctx.wait_for_signal(ctx.run_id)
    return "y" * size


@rdurable.workflow
async def collect(ctx, count):
    texts = await asyncio.gather(*(ctx.wait_for_signal(ctx.run_id) for _ in range(count)))
    return [f"{text[0]}{len(text)}" for text in texts]


def longest_kept_reply(server, namespace):
    return max(server.call("STRLEN", key) for key in server.call("KEYS", f"*{namespace}*:sender:*"))


@pytest.fixture
def small_buffers(server):
    """A subscriber is dropped at a quarter of the default, so that smaller tests reach the limit."""
    server.call("CONFIG", "SET", "client-output-buffer-limit", "pubsub 8mb 0 0")


async def test_a_backlog_of_large_inputs_reaches_a_new_worker(connect, serve):
    client = connect(measure)
    runs = [await client.start(measure, "x" * MB) for _ in range(40)]
    await serve(measure)
    assert [await run.result("30s") for run in runs] == [MB] * 40


async def test_one_input_larger_than_a_subscribers_buffer(serve, server):
    size = sized(9, 40) * MB
    if size < 32 * MB:
        server.call("CONFIG", "SET", "client-output-buffer-limit", "pubsub 8mb 0 0")
    engine = await serve(measure, max_payload_bytes="64MiB")
    assert await (await engine.start(measure, "x" * size)).result("30s") == size


@pytest.mark.parametrize("keep_warm", [0])
async def test_a_mass_wake_up_over_a_slow_link(proxy, connect, serve, keep_warm):
    count = sized(8, 60)
    engine = connect(hoard)
    async with engine.worker():
        runs = [await engine.start(hoard, MB) for _ in range(count)]
        for run in runs:
            await reaches(run, "suspended")
    proxy.throttle(12.5 * MB)
    # The transfer takes longer than a try's third of the timeout.
    await serve(hoard, url=proxy.url, request_timeout=sized("1s", "10s"))
    await engine.publish_event("go")
    assert [await run.result("40s") for run in runs] == [MB] * count


async def test_a_value_that_takes_longer_than_the_timeout_to_send_and_to_read(connect, proxy):
    proxy.throttle(2 * MB)
    run = await connect().start("measure", "x" * (3 * MB // 2))
    slow = connect(url=proxy.url, request_timeout="500ms")
    assert (await slow.handle(run.id).info()).input == "x" * (3 * MB // 2)


async def test_a_worker_that_reads_nothing_is_not_sent_more_than_redis_will_hold(
    proxy, connect, serve, server, small_buffers
):
    client, size = connect(), 200_000
    await serve(collect, url=proxy.url)
    run = await client.start("collect", 100)
    await reaches(run, "suspended")
    with proxy.stalled():
        for _ in range(100):
            await client.signal(run.id, "a" * size)
        assert server.call("PUBSUB", "SHARDCHANNELS", "*inbox:*:*:*")
    assert await run.result("30s") == [f"a{size}"] * 100


@both_ways
async def test_one_commit_that_finds_many_large_signals_is_applied_in_parts(serve, server, keep_warm):
    engine = await serve(collect)
    for letter in "abcdef":
        await engine.signal("many", letter * MB)
    server.call("CONFIG", "SET", "slowlog-log-slower-than", 0, "slowlog-max-len", 10_000)
    run = await engine.start(collect, 6, run_id="many")
    assert await run.result("30s") == [f"{letter}{MB}" for letter in "abcdef"]
    sent = [entry[3][-1] for entry in server.call("SLOWLOG", "GET", 10_000)]
    assert sum('["commit","many"' in batch for batch in sent) >= 3


async def test_many_large_results_at_once_are_not_kept_for_a_resend(
    serve, connect, server, namespace, small_buffers
):
    engine = await serve(produce)
    runs = [await engine.start(produce, MB) for _ in range(12)]
    waiting = asyncio.gather(*(run.result("30s") for run in runs))
    await asyncio.gather(*(engine.signal(run.id) for run in runs))
    assert await waiting == ["y" * MB] * 12
    assert await asyncio.gather(*(run.result() for run in runs)) == ["y" * MB] * 12
    assert longest_kept_reply(server, namespace) < 10_000


async def test_a_large_result_whose_reply_is_lost_is_read_again(serve, connect, proxy):
    engine = await serve(produce)
    run = await engine.signal_with_start(produce, MB, run_id="r", token="r")
    await run.result("30s")
    lost = proxy.drop_reply(b'["result"')
    assert await connect(url=proxy.url).handle("r").result() == "y" * MB
    assert lost.is_set()


async def test_a_large_result_reaches_its_waiter_however_short_the_retention(serve, server, namespace):
    engine = await serve(produce, retention=0)
    run = await engine.start(produce, MB, run_id="r")
    waiting = asyncio.create_task(run.result("30s"))
    await eventually(lambda: "watchers" in server.call("GET", prefix_at(namespace, "r") + "run:r"))
    await engine.signal("r")
    assert await waiting == "y" * MB


async def test_a_call_does_not_time_out_while_the_queue_ahead_of_it_moves(connect, proxy):
    engine = connect(url=proxy.url, request_timeout="600ms")
    for partition in range(1, PARTITIONS):  # the first batch for each of these is sent twice
        await engine.signal(name_in(partition, "first"))
    proxy.throttle(2 * MB)
    runs = await asyncio.gather(*(engine.start("measure", "x" * 40_000) for _ in range(50)))
    assert all(run.created for run in runs)
