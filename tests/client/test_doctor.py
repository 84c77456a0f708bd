import asyncio
import json

import pytest
import redis

import rdurable
from rdurable.client.doctor import audit, examine
from rdurable.model.settings import load_settings
from rdurable.store import health
from rdurable.store.script import prefix
from tests.faults.every_state import AGES, WORKFLOWS, Counter, echo, populate
from tests.servers import AclServer, Server
from tests.support import eventually, internals, prefix_at, set_clock


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture
def raw(redis_url):
    with redis.Redis.from_url(redis_url, protocol=2) as client:
        yield client


def edit(key, field=None, **changes):
    def damage(raw, p):
        record = json.loads(raw.hget(p + key, field) if field else raw.get(p + key)) | changes
        text = json.dumps({name: value for name, value in record.items() if value is not None})
        raw.hset(p + key, field, text) if field else raw.set(p + key, text)

    return damage


def on(pattern, command, *args):
    def damage(raw, p):
        (key,) = raw.keys(p + pattern)
        raw.execute_command(command, key, *args)

    return damage


def unread_event(raw, p):
    (key,) = raw.keys(p + "waiters:e|*")
    raw.zadd(p + "index:paid", {key[-40:] + b"1" * 16: 0})


# What the audit must say, and a command or a function that does the damage.
DAMAGE = [
    ("has a TTL", "EXPIRE run:sleep 1000"),
    ("wrong type or content", "SET run:sleep nonsense"),
    ("wrong type or content", "SET journal:1:sleep nonsense"),
    ("of no known kind", "ZADD timers 1e15 ?|what"),
    ("missing from the runs of its owner", on("owned:*", "SREM", "signal")),
    ("missing from its queue", "DEL ready:n|0|unreleased"),
    ("delayed run has no timer", "ZREM timers t|delayed"),
    ("nothing can wake", "DEL open:1:sleep"),
    ("both ready and owned", edit("run:signal", queue="n|1|waiting")),
    ("not listed under its status", "DEL runs:completed:echo"),
    ("not listed under its tag", "DEL tag:kept"),
    ("lost its input", "HDEL data:signal input"),
    ("does not hold the entries", "HDEL journal:1:signal first"),
    ("lost its outcome", "HDEL data:completed output"),
    ("still owned or ready", edit("run:completed", owner="someone")),
    ("not due for removal", "ZREM expiries r|completed"),
    ("data remains", "RPUSH logs:gone line"),
    ("data remains", 'HSET hooks secret {"run":"gone"}'),
    ("index lists a run that is gone", "ZADD tag:kept 1 gone"),
    ("gone or has another", "ZADD runs:failed:echo 1 completed"),
    ("cannot find a queue", "DEL backlog"),
    ("holds a run that is not ready", "ZADD ready:n|0|unreleased 1 sleep"),
    ("belong to a worker that is gone", "SADD owned:gone sleep"),
    ("does not own", on("owned:*", "SADD", "completed")),
    ("has no lease", "DEL leases"),
    ("free places", on("worker:*", "HINCRBY", "places", -1)),
    ("still offered runs", "ZADD serving:echo 1 1|gone"),
    ("unfinished work has no timer", "ZREM timers g|5|batchbatched"),
    ("unfinished work has no timer", "SADD orphans:1 kid"),
    ("unfinished work has no timer", "RPUSH pending:paid {}"),
    ("journal remains", "HSET journal:1:gone a {}"),
    ("numbered beyond", edit("run:signal", seq=0)),
    ("not listed with its run", "DEL open:1:signal"),
    ("waits remain", "SADD open:1:completed a"),
    ("does not hold open", "SADD open:1:signal first"),
    ("never be freed", "DEL holds:running"),
    ("not among the waiters", "DEL waiters:s|signal"),
    ("backoff has no timer", "ZREM timers w|1|7|backoffflaky"),
    ("no publish would look", "DEL shapes:paid"),
    ("matches an event that is still buffered", unread_event),
    ("both a waiter and a buffered signal", "RPUSH signals:s|signal 1800000000000000||1"),
    ("child that has ended", edit("run:kid", ended="completed")),
    ("limit that nothing uses", "HSET limit:3|one used 0"),
    ("waiter remains", "ZADD waiters:s|stray 1 1|9|completedwait"),
    ("timer remains", "ZADD timers 1e15 w|1|6|signalfirst"),
    ("buffer of signals is not listed", "DEL tokens"),
    ("outlive its run", "RPUSH signals:r|4|goneu|x 1800000000000000||1"),
    ("out of order", "RPUSH signals:s|early 1000000000000000||4"),
    ("lost its payload", "DEL perishable"),
    ("never be removed", "DEL expiries"),
    ("listed, but gone", "DEL signals:s|early"),
    ("buffer of events is not listed", "DEL buffered"),
    ("no wait could find", "DEL index:stocked"),
    ("indexed, but gone", "DEL events:stocked"),
]


@pytest.mark.one_partition("its table of damage names the keys of one")
async def test_each_kind_of_damage_is_found_and_the_audit_changes_nothing(serve, connect, raw, namespace):
    await populate(await serve(*WORKFLOWS))
    source, p = prefix(namespace), prefix(f"{namespace}-copy")
    copy = connect(namespace=f"{namespace}-copy")
    clone = "for _, k in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do "
    clone += "redis.call('COPY', k, ARGV[2] .. k:sub(#ARGV[1] + 1)) end"

    def contents():
        return {key: raw.dump(key) for key in raw.keys(p + "*")}

    for expected, damage in DAMAGE:
        raw.eval(clone, 0, source, p)
        assert await audit(copy) == []
        if callable(damage):
            damage(raw, p)
        else:
            command, key, *args = damage.split()
            raw.execute_command(command, p + key, *args)
        before = contents()
        findings = await audit(copy)
        assert any(expected.lower() in finding.message.lower() for finding in findings), (expected, findings)
        assert all(finding.severity == "broken" and finding.fix for finding in findings)
        assert contents() == before
        raw.delete(*before)


@pytest.mark.corrupts
async def test_damage_deep_in_large_keys_is_found_and_counted(connect, raw, namespace):
    engine, p = connect(), prefix_at(namespace, "long")
    await asyncio.gather(*(engine.signal("long", i) for i in range(999)))
    await asyncio.gather(*(engine.start("later", run_id=f"{{long}}-{i}") for i in range(600)))
    assert await audit(engine) == []
    raw.lset(p + "signals:s|long", 998, raw.lindex(p + "signals:s|long", 997))
    raw.delete(*(f"{p}run:{{long}}-{i}" for i in range(0, 600, 60)))
    messages = "\n".join(finding.message for finding in await audit(engine))
    assert "repeated or out of order: 'signals:s|long'." in messages
    assert "holds a run that is not ready" in messages
    assert "and 7 more." in messages


@pytest.mark.corrupts
async def test_findings_show_no_secret_and_no_control_character(serve, raw, namespace):
    engine = await serve(*WORKFLOWS)
    await populate(engine)
    await engine.start("red\x1b[31m", run_id="bell\a")
    raw.delete(prefix_at(namespace, "webhook") + "run:webhook")
    text = "".join(finding.message for finding in await examine(engine))
    assert "rdurable-hook-hidden" in text
    assert text.isprintable()


@rdurable.workflow
async def busy(ctx, n: int):
    await ctx.step("a", asyncio.sleep, 0.001, limit=rdurable.Limit("few", concurrency=3))
    await ctx.wait_for_signal(f"go{n % 3}", timeout="20ms", default=None)
    await ctx.wait_for_event("tick", match={"n": n % 2}, timeout="20ms", default=None)
    await ctx.entity(Counter, "c").call(Counter.add, 1)
    await ctx.start_child(echo, n, delay=AGES)
    if ctx.generation < 3:
        await ctx.continue_as_new(n)
    raise ValueError


@pytest.mark.parametrize("keep_warm", ["60s", 0])
async def test_a_busy_namespace_raises_no_false_alarm(serve):
    engine = await serve(
        busy, echo, Counter, retention="50ms", worker={"concurrency": 10, "interval": "20ms"}
    )
    load = asyncio.gather(*(engine.run(busy, n) for n in range(60)), return_exceptions=True)
    audits = 0
    while not load.done():
        await engine.signal(f"go{audits % 3}", ttl="30ms")
        await engine.publish_event("tick", {"n": audits % 2})
        assert await audit(engine) == []
        audits += 1
    assert audits > 1
    assert {type(outcome) for outcome in await load} == {rdurable.RunFailedError}


def problems(findings):
    return [(finding.topic, finding.message) for finding in findings if finding.severity != "ok"]


async def test_a_sound_server_gives_only_good_findings():
    with Server("--maxmemory", "100mb") as server:
        async with rdurable.Engine(server.url, [echo]) as engine, engine.worker():
            await engine.run(echo, 1)
            findings = await examine(engine)
            assert await health.warnings(internals(engine).settings) == []
    assert problems(findings) == []
    topics = "version eviction persistence replication memory commands buffers workers code audit"
    assert [finding.topic for finding in findings] == topics.split()


async def test_buffers_missing_workers_and_bad_code_are_warnings(serve, raw, namespace):
    engine = await serve(*WORKFLOWS)
    await populate(engine)
    await asyncio.gather(*(engine.signal("flood") for _ in range(1000)))
    await asyncio.gather(*(engine.publish_event("flood") for _ in range(1000)))
    set_clock(raw, namespace, 8 * 86_400_000)
    findings = await examine(engine)
    assert {finding.severity for finding in findings} == {"ok", "warning"}
    text = "\n".join(message for _, message in problems(findings))
    for expected in (
        "1000 signals or more: 'signals:s|flood'.",
        "1000 events or more: 'events:flood'.",
        "signal is over 7 days old",
        "event is over 7 days old",
        "No live worker runs unreleased: 'ready'.",
        "A run of buggy is paused",
    ):
        assert expected in text


async def test_a_workflow_whose_workers_have_left_is_named(connect):
    engine = connect(echo)
    async with engine.worker():
        assert "workers" not in dict(problems(await examine(engine)))
    assert "No live worker runs echo" in dict(problems(await examine(engine)))["workers"]


async def test_each_dangerous_setting_is_named():
    with Server("--maxmemory", "100mb") as server:
        settings = load_settings(url=server.url)
        for name, value, expected in [
            ("maxmemory-policy", "allkeys-lru", "may delete live runs"),
            ("maxmemory-policy", "volatile-ttl", "applying twice"),
            ("appendfsync", "everysec", "two seconds"),
            ("appendfsync", "no", "half a minute"),
            ("no-appendfsync-on-rewrite", "yes", "during a rewrite"),
            ("appendonly", "no", "appendonly is off"),
        ]:
            with server.client() as client:
                old = client.config_get(name)[name]
                client.config_set(name, value)
                (warning,) = await health.warnings(settings)
                assert expected in warning
                client.config_set(name, old)
        (warning,) = await health.warnings(load_settings(url=server.url, wait_for_replicas=1))
        assert "no write is acknowledged" in warning
        server.call("CONFIG", "SET", "maxmemory", "1")
        assert "When full" in (await health.inspect(settings))[-1].fix
    assert await health.warnings(settings) == []
    with pytest.raises(rdurable.StoreUnavailableError):
        await examine(rdurable.Engine(settings.url))


@pytest.mark.parametrize(
    ("facts", "severity", "expected"),
    [
        ({"redis_version": "6.2.14"}, "broken", "Redis 6.2.14 is too old"),
        ({"redis_version": "10.0.0"}, "ok", "Redis 10.0.0"),
        ({"valkey_version": "9.1.0"}, "ok", "Valkey 9.1.0"),
        ({"maxmemory_policy": "noeviction", "evicted_keys": "1200"}, "warning", "evicted 1,200 keys"),
        ({"aof_enabled": "1", "aof_last_write_status": "err"}, "warning", "cannot write"),
        ({"connected_slaves": "2"}, "warning", "a failover can lose"),
        ({}, "warning", "no maxmemory"),
    ],
)
def test_what_info_reports_is_judged(facts, severity, expected):
    findings = health.judge({"redis_version": "7.2.4", **facts}, 0)
    assert [finding.severity for finding in findings if expected in finding.message] == [severity]


async def test_a_user_without_config_or_info_is_told_what_is_unknown():
    with AclServer("--maxmemory-policy", "allkeys-lru") as server:
        async with rdurable.Engine(server.url) as engine:
            findings = {finding.topic: finding.message for finding in await examine(engine)}
            assert "allkeys-lru" in findings["eviction"]
            assert "appendfsync is unknown" in findings["persistence"]
            server.call("ACL", "SETUSER", "app", "-info")
            assert "refused INFO" in (await examine(engine))[0].message


async def test_a_worker_warns_at_start(serve, caplog):
    caplog.set_level("WARNING", "rdurable.health")
    await serve(echo)
    await eventually(lambda: "appendonly is off" in caplog.text, 5)
