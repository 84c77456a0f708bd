"""Work goes on, through both APIs, on every kind of deployment and through its failovers."""

import asyncio
import itertools
import sys
import time
from pathlib import Path

import pytest

import rdurable
from tests.faults.every_state import WORKFLOWS, Counter, echo, finish, populate
from tests.proxy import Proxy
from tests.servers import (
    ACL_RULES,
    QUICK_REPLICATION,
    AclServer,
    Cluster,
    Sentinel,
    Server,
    TlsServer,
    UnixServer,
    until,
)
from tests.support import eventually, internals, name_in

pytestmark = pytest.mark.timeout(180)


@pytest.fixture
def server(request):
    with request.param() as server:
        yield server


def on(*kinds):
    return pytest.mark.parametrize("server", kinds, indirect=True, ids=lambda kind: kind.__name__)


def Shards():
    return Cluster(replicas=False)


async def work_through(faults, engine, effects, resources):
    """An async and a blocking client each send numbers to a run and await its result, during each fault."""
    blocking, sending = resources.enter_context(engine.sync), True

    async def client(token, signal, result):
        waiting, sent = asyncio.ensure_future(result), []
        try:
            while sending:
                await signal(token, len(sent))
                sent.append(len(sent))
                await asyncio.sleep(0.01)
            await signal(token, None)
            assert await waiting == sent
        finally:
            waiting.cancel()

    async def goes_on():
        """New runs are claimed, timers fire, results are pushed, and both runs take more signals."""
        targets = [
            f"{token}:got-{sum(key.startswith(token) for key in effects.counts) + 2}" for token in tokens
        ]
        assert await (await engine.start("nap", "1ms")).result("20s") == "rested"
        assert await asyncio.to_thread(lambda: blocking.start("nap", "1ms").result("20s")) == "rested"
        await eventually(lambda: all(target in effects.counts for target in targets))

    tokens = ("async", "blocking")
    async with asyncio.TaskGroup() as clients:
        run = await engine.start("sum", run_id="async")
        clients.create_task(client("async", engine.signal, run.result()))
        result = asyncio.to_thread(blocking.run, "sum", run_id="blocking")
        clients.create_task(
            client("blocking", lambda *args: asyncio.to_thread(blocking.signal, *args), result)
        )
        await goes_on()
        for fault in faults:
            await asyncio.to_thread(fault)
            await goes_on()
        sending = False


@on(TlsServer, AclServer, UnixServer)
async def test_a_single_server_runs_everything_and_is_found_after_a_restart(
    serve, server, effects, resources
):
    engine = await serve(*WORKFLOWS, *effects.workflows, worker={"interval": "50ms"})
    await populate(engine)
    await finish(engine)
    await engine.stats()
    with server.client() as client:  # only what is optional may be refused
        assert {entry["object"] for entry in client.acl_log()} <= {"config|get", "client|setinfo"}
    await work_through([server.restart], engine, effects, resources)
    assert set(effects.counts.values()) == {1}


def test_the_manual_gives_the_acl_rules_that_are_tested():
    manual = (Path(__file__).parents[2] / "docs/production.md").read_text("utf-8")
    assert f">password {ACL_RULES} ```" in " ".join(manual.split())


@on(Sentinel)
async def test_no_signal_is_lost_or_doubled_by_a_sentinel_failover(serve, server, effects, resources):
    def crash():
        server.failover()
        server.heal()

    engine = await serve(*effects.workflows, wait_for_replicas=1, request_timeout="30s")
    await work_through([crash], engine, effects, resources)


@on(Cluster)
async def test_no_signal_is_lost_or_doubled_by_cluster_failovers(
    serve, server, effects, resources, namespace
):
    def hand_over():
        server.failover(f"{{{namespace}}}", kill=False)

    def crash():
        server.failover(f"{{{namespace}}}")
        server.heal()

    engine = await serve(*effects.workflows, wait_for_replicas=1, request_timeout="30s")
    await work_through([hand_over, crash], engine, effects, resources)


@on(Shards)
async def test_a_slot_moves_under_runs_in_every_state(serve, server, effects, resources, namespace):
    def migrate():
        with server.migrating(f"{{{namespace}}}"):
            time.sleep(0.3)  # half moved, and for longer than redis-py's own client would keep trying

    engine = await serve(*WORKFLOWS, *effects.workflows, request_timeout="30s", worker={"interval": "50ms"})
    await populate(engine)
    await work_through([migrate, migrate], engine, effects, resources)
    assert set(effects.counts.values()) == {1}
    await finish(engine)


ODD = [
    "a",
    "a:a",
    "a%3Aa",
    "1:a",
    "1|a",
    "1|aa",
    "a/a",
    "a~2",
    "{a}",
    "{b}",
    "}{",
    "{}",
    "a a",
    " ",
    "*",
    "🙂",
    "\0",
]


@rdurable.workflow
async def named(ctx, text: str):
    def key():
        return rdurable.current_step().idempotency_key

    keys = [await ctx.step(name, key, limit=rdurable.Limit(text, 1), limit_key=name) for name in ("a", "a:a")]
    await ctx.set_event(text, text, name=f"{text}!")
    echoes = [
        await ctx.child(echo, text),
        await ctx.wait_for_signal(text),
        (await ctx.wait_for_event(text, match={text: text}))[text],
    ]
    return keys, echoes, await ctx.entity(Counter, text).call(Counter.add, 1)


@on(Shards)
async def test_namespaces_spread_over_a_cluster_and_any_text_works_in_them(connect, server, resources):
    engines = [connect(namespace=name) for name in ("a", "b", "c", "a}:{b", "{a}", "* 🙂")]
    command = [sys.executable, "-m", "rdurable", "worker", __name__, "--url", server.url]
    command += [f"--namespace={internals(engine).settings.namespace}" for engine in engines]
    worker = await asyncio.create_subprocess_exec(*command, cwd=Path(__file__).parents[2])
    resources.push_async_callback(worker.wait)
    resources.callback(worker.kill)

    async def use(engine, text):
        run = await engine.start(named, text, run_id=text, tags=[text])
        assert run.created
        assert (await engine.signal(text, text, id=text)).status != "duplicate"
        await engine.publish_event(text, {text: text}, id=text)
        keys, echoes, count = await run.result("60s")
        assert (echoes, count) == ([text] * 3, 1)
        assert await engine.get_event(text, text) == text
        assert [found.id for found in await engine.list_runs(tag=text)] == [text]
        return keys

    for engine in engines:
        keys = await asyncio.gather(*(use(engine, text) for text in ODD))
        assert len(set(itertools.chain(*keys))) == 2 * len(ODD)
    assert all(node.call("DBSIZE") for node in server.nodes)


@on(Server)
async def test_a_write_is_acknowledged_only_once_a_replica_has_it(connect, server):
    token = name_in(0, "s")  # a first write to another partition would stop at fixing their number
    engine, hasty = (connect(wait_for_replicas=1, request_timeout=limit) for limit in ("30s", "600ms"))
    with pytest.raises(rdurable.StoreUnavailableError, match=r"0 of 1 replicas.*wait_for_replicas"):
        await hasty.signal(token, 1, id="one")
    assert (await hasty.stats()).buffered_tokens == 1  # reads go on, and the primary has applied it

    server.call("CONFIG", "SET", "repl-diskless-sync-delay", 0)
    with Server(*QUICK_REPLICATION, "--replicaof", "127.0.0.1", str(server.port)) as replica:
        await asyncio.to_thread(until, replica.is_synced_replica)
        assert (await engine.signal(token, 1, id="one")).status == "duplicate"
        with replica.frozen(), Proxy(server.url) as proxy:
            # A resend on a new connection changes nothing, and must still wait.
            resent = connect(url=proxy.url, wait_for_replicas=1, request_timeout="900ms")
            dropped = proxy.drop_reply()
            with pytest.raises(rdurable.StoreUnavailableError):
                await resent.signal(token, 2)
            await resent.close()
            assert dropped.is_set()
        await engine.signal(token, 3)
        server.kill()
        (key,) = replica.call("KEYS", "*:signals:*")
        assert replica.call("LLEN", key) == 3
    server.restart()
