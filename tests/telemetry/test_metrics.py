import asyncio
import socket
import sys
import time
from datetime import UTC, datetime

import httpx
import pytest
import redis
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

import rdurable
from rdurable.store.script import prefix
from rdurable.telemetry.metrics import disable_metrics, enable_metrics, exposition, serve_metrics
from rdurable.web import create_app
from tests.proxy import Proxy
from tests.support import eventually, prefix_at, reaches, set_clock

once = pytest.mark.parametrize("keep_warm", [0], ids=["parked"])


@pytest.fixture
def registry(caplog):
    registry = CollectorRegistry()
    enable_metrics(registry)
    yield registry
    disable_metrics()
    assert not [line for line in caplog.get_records("call") if line.name == "rdurable.telemetry"]


def reader(families, namespace):
    """`read(name, **labels)` sums the samples that have these labels, and is None if there are none."""
    samples = [sample for family in families for sample in family.samples]

    def read(name, **labels):
        wanted = {"namespace": namespace, **labels}.items()
        found = [s.value for s in samples if s.name == f"rdurable_{name}" and s.labels.items() >= wanted]
        return sum(found) if found else None

    return read


@pytest.fixture
def value(registry, namespace):
    return lambda name, **labels: reader(registry.collect(), namespace)(name, **labels)


def parse(text, namespace):
    return reader(text_string_to_metric_families(text), namespace)


@rdurable.workflow
async def waiter(ctx):
    await ctx.wait_for_signal("go")


async def test_steps_wakes_and_endings_count_once_however_often_the_run_replays(serve, value, keep_warm):
    def send(number):
        time.sleep(0.01)
        if number == 0 and rdurable.current_step().attempt == 1:
            raise ConnectionError

    @rdurable.workflow
    async def order(ctx):
        for number in range(3):
            await ctx.step(f"send-{number}", send, number, retries=1, backoff="1ms")
        await ctx.sleep("20ms")
        await ctx.wait_for_signal("never", timeout="20ms", default=None)
        await ctx.wait_for_signal("go")
        await ctx.wait_for_event("paid")

    engine = await serve(order)
    run = await engine.start(order)
    await reaches(run, "suspended", "go")
    await engine.signal("go")
    await reaches(run, "suspended", "paid")
    await engine.publish_event("paid")
    await run.result()
    assert await eventually(lambda: value("run_duration_seconds_count", outcome="completed")) == 1
    assert value("run_duration_seconds_sum") >= 0.08
    assert value("step_duration_seconds_count", workflow="order", function="send", outcome="completed") == 3
    assert value("step_duration_seconds_count", outcome="retrying") == 1
    assert value("step_duration_seconds_sum") >= 0.04
    assert value("timer_lateness_seconds_count") == 2
    assert [value("signal_latency_seconds_count", kind=kind) for kind in ("signal", "event")] == [1, 1]
    replays = (await run.info()).passes - 1
    assert (value("replays_total") or 0) == replays
    if not keep_warm:
        assert replays >= 2 and value("replayed_entries_total") >= 6 + 7


@once
async def test_a_wake_is_late_by_the_time_that_no_worker_was_there(connect, value, redis_url, namespace):
    @rdurable.workflow
    async def sleeper(ctx):
        await ctx.sleep("1m")

    def shift(seconds):
        with redis.Redis.from_url(redis_url) as client:
            set_clock(client, namespace, seconds * 1000)

    engine = connect(sleeper, waiter)
    began = time.monotonic()
    shift(-100)
    async with engine.worker():
        runs = [await engine.start(flow) for flow in (sleeper, waiter)]
        for run in runs:
            await reaches(run, "suspended")
    await engine.signal("go")
    shift(0)
    async with engine.worker():
        for run in runs:
            await run.result()
    slack = time.monotonic() - began
    assert 40 <= value("timer_lateness_seconds_sum") <= 40.01 + slack
    assert 100 <= value("signal_latency_seconds_sum") <= 100.01 + slack


async def test_what_is_not_lateness(serve, value, redis_url, namespace):
    @rdurable.workflow
    async def prompt(ctx):
        await ctx.sleep_until(datetime(2001, 1, 1, tzinfo=UTC))
        await ctx.wait_for_signal("buffered")
        await ctx.sleep("30d")

    engine = await serve(prompt)
    with redis.Redis.from_url(redis_url) as client:
        set_clock(client, namespace, -3_600_000)
        client.hdel(prefix_at(namespace, "buffered") + "meta", "stamp")
        await engine.signal("buffered")
        set_clock(client, namespace, 0)
    run = await engine.start(prompt)
    await reaches(run, "suspended", "sleeping")
    await engine.answer(run.id)
    await run.result()
    for name in ("timer_lateness_seconds", "signal_latency_seconds"):
        assert value(f"{name}_count") == value(f"{name}_bucket", le="60.0") == 1


@once
async def test_endings_by_outcome(serve, value):
    @rdurable.workflow
    async def doomed(ctx):
        if ctx.generation == 1:
            await ctx.continue_as_new()
        await ctx.step(lambda: 1 / 0)

    engine = await serve(doomed, waiter)
    await engine.start(doomed)
    run = await engine.start(waiter)
    await reaches(run, "suspended")
    await engine.cancel(run.id)
    await eventually(lambda: value("run_duration_seconds_count") == 3)
    for outcome in ("continued", "failed", "cancelled"):
        assert value("run_duration_seconds_count", outcome=outcome) == 1
    assert value("step_duration_seconds_count", outcome="failed") == 1


@once
async def test_a_worker_and_the_web_app_both_serve_the_gauges(
    serve, registry, resources, redis_url, namespace
):
    unserved = 'a|b "c" é'
    engine = await serve(waiter)
    with redis.Redis.from_url(redis_url) as client:
        set_clock(client, namespace, -30_000)
        await engine.start(unserved)
        set_clock(client, namespace, 0)
        client.xadd(prefix(namespace) + "ingest", {"no": "verb"})
    await engine.start(unserved)
    await engine.start(unserved, delay="1h")
    await reaches(await engine.start(waiter), "suspended")
    await eventually(lambda: reader(registry.collect(), namespace)("ingest_rejected"))

    server = serve_metrics(0)
    resources.callback(server.server_close)
    resources.callback(server.shutdown)
    host, port = server.server_address
    assert host == "127.0.0.1"
    with pytest.raises(OSError, match="in use"):
        serve_metrics(port)
    async with httpx.AsyncClient(trust_env=False) as http:
        from_worker = await http.get(f"http://{host}:{port}/metrics")
    async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app(engine, token="s" * 32))) as http:
        assert not (await http.get("http://localhost/metrics")).is_success
        from_web = await http.get("http://localhost/metrics", headers={"Authorization": "Bearer " + "s" * 32})

    for reply in (from_worker, from_web):
        read = parse(reply.text, namespace)
        assert [read("runs", workflow=unserved, status="pending"), read("runs", status="suspended")] == [3, 1]
        assert [read("queue_depth", workflow=name) for name in (unserved, "waiter")] == [2, 0]
        assert 30 <= read("queue_age_seconds") < 90
        assert [read(name) for name in ("up", "timers", "workers", "ingest_waiting")] == [1, 1, 1, 0]


@once
async def test_a_scrape_says_when_redis_is_away(connect, value, redis_url, namespace):
    with Proxy(redis_url) as proxy:
        async with connect(waiter, url=proxy.url, request_timeout="1s") as engine:
            async with engine.worker(drain_timeout=0):
                await engine.signal("go")
                await engine.run(waiter)
                assert value("up") == 1
                with proxy.down():
                    assert (value("up"), value("runs")) == (0, None)
                    assert value("signal_latency_seconds_count") == 1
                    assert parse((await exposition(engine)).decode(), namespace)("up") == 0
            assert value("up") is None  # the worker has stopped


@once
async def test_enabling_twice_keeps_the_counts_and_disabling_removes_them(serve, registry, value):
    engine = await serve(waiter)
    await engine.signal("go")
    await engine.run(waiter)
    enable_metrics(registry)
    assert value("signal_latency_seconds_count") == 1
    disable_metrics()
    assert list(registry.collect()) == []


APP = """
import rdurable

@rdurable.workflow
async def hello(ctx):
    return await ctx.step(str, 1)
"""


@once
async def test_the_worker_command_serves_metrics(connect, redis_url, namespace, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "rdurable", "worker", tmp_path / "app.py", "--url", redis_url),
        *("--namespace", namespace, "--metrics-port", str(port)),
    )
    try:
        assert await (await connect().start("hello")).result("30s") == "1"
        async with httpx.AsyncClient(trust_env=False) as http:
            read = parse((await http.get(f"http://127.0.0.1:{port}/metrics")).text, namespace)
        assert [read("step_duration_seconds_count", function="str"), read("runs", status="completed")] == [
            1,
            1,
        ]
    finally:
        process.terminate()
        await process.wait()


# redis-py imports OpenTelemetry wherever it is installed. What it loaded is forgotten first.
OFF = f"""
import asyncio, importlib, sys
import redis.asyncio

for name in [name for name in sys.modules if name.startswith("opentelemetry")]:
    del sys.modules[name]
{APP}
async def main():
    async with rdurable.Engine(sys.argv[1], [hello], namespace=sys.argv[2]) as engine, engine.worker():
        assert await engine.run(hello) == "1"

asyncio.run(main())
optional = ("opentelemetry", "prometheus_client", "rdurable.telemetry")
print([name for name in sys.modules if name.startswith(optional)])
for module, library in [("metrics", "prometheus_client"), ("tracing", "opentelemetry")]:
    sys.modules[library] = None
    try:
        importlib.import_module("rdurable.telemetry." + module)
    except ImportError as error:
        print(error)
"""


async def test_while_off_neither_library_is_imported(redis_url, namespace, audited):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", OFF, redis_url, namespace, stdout=asyncio.subprocess.PIPE
    )
    imported, *missing = (await process.communicate())[0].decode().splitlines()
    assert imported == "[]"
    assert len(missing) == 2 and all('pip install "rdurable[otel]"' in line for line in missing)
