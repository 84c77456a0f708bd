import asyncio
import json
import subprocess
from datetime import UTC, datetime

import pytest
import redis.asyncio

import rdurable
from rdurable.client.doctor import examine
from rdurable.store.script import prefix
from tests.servers import AclServer
from tests.support import PARTITIONS, eventually, home, ingested, internals, reaches


@rdurable.workflow
async def collect(ctx, count=1):
    return [await ctx.wait_for_signal("item") for _ in range(count)]


@rdurable.workflow
async def echo(ctx, value=None):
    return value


@rdurable.workflow
async def matcher(ctx):
    return await ctx.wait_for_event("paid", match={"order": {"id": 1, "shop": "é"}})


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture
def key(namespace):
    return prefix(namespace) + "ingest"


@pytest.fixture
async def client(resources, redis_url):
    return await resources.enter_async_context(redis.asyncio.Redis.from_url(redis_url))


@pytest.fixture
def add(client, key):
    return lambda *parts: client.execute_command("XADD", key, "*", *parts)


async def status(engine):
    return await home(engine).read.call("ingest_status", 5)


async def drained(engine):
    await ingested(internals(engine).settings.url, internals(engine).settings.namespace)
    return await status(engine)


async def result(engine, run_id):
    await drained(engine)
    return await engine.handle(run_id).result("20s")


def redis_cli(url, *arguments, input=None):
    command = ["redis-cli", "-u", url, *arguments]
    return subprocess.run(command, input=input, capture_output=True, text=True, check=True).stdout


async def test_redis_cli_starts_signals_and_publishes(serve, redis_url, key):
    engine = await serve(collect, matcher)
    waiting = await engine.start(matcher)
    await reaches(waiting, "suspended")
    paid = {"cents": 2**63 + 1, "order": {"shop": "é", "id": 1.0}}
    for parts in [
        ["start", "collect", "input", "2", "run_id", "a"],
        ["signal", "item", "payload", '{"sku": [ ]}'],
        ["signal", "item"],
        ["publish", "paid", "payload", '{"order": {"id": 2}}', "buffer", "false"],
        ["publish", "paid", "payload", json.dumps(paid)],
    ]:
        redis_cli(redis_url, "XADD", key, "*", *parts)
    assert await result(engine, "a") == [{"sku": []}, None]
    assert await waiting.result("20s") == paid
    assert (await engine.stats()).buffered_event_names == 0
    assert await status(engine) == {"waiting": 0, "oldest_at": False, "rejected": 0, "latest": []}


async def test_an_entry_commits_or_not_with_the_senders_own_transaction(serve, client, redis_url, key):
    engine = await serve(collect)
    run = await engine.start(collect)
    for number, ending in [(1, "DISCARD"), (2, "EXEC")]:
        script = f"MULTI\nSET {key}:mine {number}\nXADD {key} * signal item payload {number}\n{ending}\n"
        redis_cli(redis_url, input=script)
    assert await run.result("20s") == [2]
    assert await client.getdel(f"{key}:mine") == b"2"


async def test_three_workers_apply_each_entry_once_and_in_order(serve, connect, add):
    for number in range(200):
        await add("signal", "item", "payload", number)
    assert (await status(connect()))["waiting"] == 200
    engine, *_ = await asyncio.gather(*[serve(collect, echo) for _ in range(3)])
    for number in range(200, 400):
        await add("signal", "item", "payload", number)
        if number % 10 == 0:
            await add("start", "echo")
    await drained(engine)
    assert await engine.run(collect, 400) == list(range(400))
    assert (await engine.stats()).buffered_tokens == 0
    assert len((await engine.list_runs(workflow="echo")).runs) == 20


async def test_only_the_head_is_applied_and_only_once(connect, add):
    engine = connect()
    first, second = [
        [(await add("signal", token)).decode(), ["signal", token, "null", False, False]] for token in "ab"
    ]
    call = home(engine).admit.call
    assert await call("ingest", [second]) == [1, 0, False]
    assert await call("ingest", [first]) == [1, 1, False]
    assert await call("ingest", [first, second]) == [2, 1, False]


async def test_options_mean_what_they_do_in_python(serve, add):
    engine = await serve(collect, echo)
    await add("signal", "item", "payload", 3, "ttl", 0)
    for number in (1, 2):
        await add(
            "start", "collect", "input", 2, "run_id", "a", "signal", "item", "payload", number, "id", "x"
        )
    await add("start", "echo", "run_id", "b", "start_at", 4102444800000, "tags", '["t"]', "priority", 5)
    await add("start", "echo", "run_id", "c", "delay", "1 day", "fair_key", "007")
    await add("signal", "other", "ttl", "forever")
    await add("signal", "item", "payload", 4)
    assert await result(engine, "a") == [1, 4]
    later = await engine.handle("b").info()
    assert (later.tags, later.waits[0].wake_at) == (["t"], datetime(2100, 1, 1, tzinfo=UTC))
    assert (await engine.handle("c").info()).waits[0].reason == "timer"
    assert (await engine.handle("c").export())["run"]["fair_key"] == "007"
    assert (await status(engine))["rejected"] == 0


async def test_an_input_of_null_is_not_the_same_as_no_input(serve, add):
    @rdurable.workflow
    async def greet(ctx, name: str | None = "world"):
        return name

    engine = await serve(greet)
    await add("start", "greet", "run_id", "absent")
    await add("start", "greet", "run_id", "null", "input", "null")
    assert [await result(engine, id) for id in ("absent", "null")] == ["world", None]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_json_as_editors_save_it(serve, add, encoding):
    engine = await serve(echo)
    await add("start", "echo", "run_id", "a", "input", '{\r\n "name": "Zoë"\r\n}\r\n'.encode(encoding))
    assert await result(engine, "a") == {"name": "Zoë"}


HOOK = "rdurable-hook-" + "0" * 32
MALFORMED = [
    (["token", "item"], "needs a field named signal"),
    (["signal", "item", "publish", "paid"], "needs a field named signal"),
    (["signal", "item", "paylod", "1"], "unknown field 'paylod'. This entry takes: signal, payload"),
    (["signal", "item", "signal", "other"], "twice"),
    (["signal", ""], "a token must not be empty"),
    (["signal", "t" * 1001], "the limit is 1,000"),
    (["signal", b"\xff\xfe"], "field 'signal' is not UTF-8"),
    (["signal", "item", b"\xff", "1"], "unknown field"),
    (["signal", "item", "payload", b'"\xe9"'], "field 'payload' is not UTF-8"),
    (["signal", "item", "payload", "paid"], "line 1 column 1"),
    (["signal", "item", "payload", "NaN"], "JSON has no number"),
    (["signal", "item", "payload", '"\\ud800"'], "valid Unicode"),
    (["signal", "item", "payload", "[" * 150 + "]" * 150], "nested over 100"),
    (["signal", "item", "payload", "[" * 40_000], "not JSON"),
    (["signal", "item", "payload", b"1" * 3_000_000], "over 50,000 bytes"),
    (["signal", "item", "ttl", "30"], "30 has no unit"),
    (["signal", HOOK], "that webhook does not exist"),
    (["publish", "paid", "buffer", "0"], "true or false"),
    (["start", "echo", "tags", "5"], "a JSON list"),
    (["start", "echo", "start_at", "1900000000"], "epoch seconds"),
    (["start", "collect", "run_id", "taken"], "already exists, as a run of echo"),
    (["start", "echo", "run_id", "taken", "signal", "item"], "has already ended"),
]


async def test_a_malformed_entry_is_set_aside_with_its_reason_and_blocks_nothing(serve, add, caplog):
    engine = await serve(collect, echo, max_payload_bytes=50_000)
    await engine.run(echo, run_id="taken")
    ids = []
    for number, (parts, _) in enumerate(MALFORMED):
        ids.append((await add(*parts)).decode())
        await add("signal", "item", "payload", number)
    assert (await drained(engine))["rejected"] == len(MALFORMED)
    assert await engine.run(collect, len(MALFORMED)) == list(range(len(MALFORMED)))
    found = (await home(engine).read.call("ingest_status", 100))["latest"][::-1]
    if PARTITIONS > 1:  # a refusal from another partition takes time to come back
        found.sort(key=lambda rejection: ids.index(rejection["entry"]))
    for rejection, id, (_, reason) in zip(found, ids, MALFORMED, strict=True):
        assert rejection["entry"] == id
        assert reason in rejection["reason"]
        assert len(json.dumps(rejection)) < 3000
        assert f"ingest entry {id} is set aside" in caplog.text
    assert found[-2]["fields"] == {"start": "collect", "run_id": "taken"}
    assert HOOK not in json.dumps(found) + caplog.text


async def test_only_the_newest_rejections_are_kept(serve, client, key):
    async with client.pipeline() as pipeline:
        for number in range(1010):
            pipeline.xadd(key, {"n": number})
        await pipeline.execute()
    found = await drained(await serve(echo))
    assert (found["rejected"], found["latest"][0]["fields"]) == (1000, {"n": "1009"})


async def test_publishes_keep_their_order_behind_a_large_fan_out(serve, client, key):
    @rdurable.workflow
    async def listener(ctx):
        return await asyncio.gather(*[ctx.wait_for_event("news") for _ in range(400)])

    @rdurable.workflow
    async def latecomer(ctx):
        return await ctx.wait_for_event("news", timeout=0)

    engine = await serve(listener, latecomer)
    run = await engine.start(listener)
    await reaches(run, "suspended")
    async with client.pipeline() as pipeline:
        for number in (1, 2):
            pipeline.xadd(key, {"publish": "news", "payload": number})
        await pipeline.execute()
    assert await run.result("20s") == [1] * 400
    await drained(engine)
    assert await engine.run(latecomer) == 2


async def test_an_idle_worker_blocks_on_the_stream_and_outlives_restarts(connect, key):
    with AclServer() as server:
        engine = connect(collect, url=server.url, request_timeout="1m")

        def blocked():
            return [
                each for each in server.call("CLIENT LIST") if each["cmd"] == "xread" and "b" in each["flags"]
            ]

        async with engine, engine.worker(drain_timeout=0):
            run = await engine.start(collect, 3)
            for number in range(3):
                await eventually(blocked)
                # Valkey counts a blocked call only once it returns.
                assert server.call("INFO", "commandstats").get("cmdstat_xread", {"calls": 0})["calls"] <= 3
                if number < 2:
                    server.restart()
                    server.call("XADD", key, "*", "signal", "item", "payload", number)
                    await drained(engine)
            server.call("XADD", key, "*", "signal", "item", "payload", 2)
            assert await run.result("20s") == [0, 1, 2]


async def test_doctor_shows_what_is_set_aside_and_what_nobody_takes(connect, serve, add, client, key):
    async def findings():
        return [finding for finding in await examine(connect()) if finding.topic == "ingest"]

    assert await findings() == []
    await client.xadd(key, {"sginal": "item"}, id="1000-0")  # added long ago
    (stuck,) = await findings()
    assert (stuck.severity, "Start a worker" in stuck.fix) == ("warning", True)
    await drained(await serve(echo))
    (rejected,) = await findings()
    assert rejected.severity == "warning"
    assert "1000-0" in rejected.message and "needs a field named signal" in rejected.message
    assert f"{key}:rejected" in rejected.fix
    await client.delete(f"{key}:rejected")
    assert await findings() == []
