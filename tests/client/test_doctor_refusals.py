"""What `doctor` says of a server that forbids something, or refuses to write."""

import pytest

import rdurable
from rdurable.client.doctor import examine
from tests.servers import AclServer, Server, until
from tests.support import eventually


async def broken(engine):
    return [finding for finding in await examine(engine) if finding.severity == "broken"]


async def test_each_forbidden_command_is_named():
    with AclServer() as server:
        async with rdurable.Engine(server.url, wait_for_replicas=1) as engine:
            assert await broken(engine) == []
            for take, give_back, expected in [
                ("-evalsha", "+evalsha", "Lua scripts"),
                ("-script|load", "+script|load", "Lua scripts"),
                ("resetkeys ~rd:*:meta ~rd:*:meta:absent", "~rd:*", "scripts that compute their keys"),
                ("-time", "+time", "TIME"),
                ("-pubsub|shardnumsub", "+pubsub|shardnumsub", "PUBSUB SHARDNUMSUB"),
                ("-spublish", "+spublish", "SPUBLISH"),
                ("-ssubscribe", "+ssubscribe", "SSUBSCRIBE"),
                ("-wait", "+wait", "WAIT"),
            ]:
                server.call("ACL", "SETUSER", "app", *take.split())
                (finding,) = await broken(engine)
                assert finding.topic == "commands" and f"Redis refuses {expected}" in finding.message
                server.call("ACL", "SETUSER", "app", give_back)


def want_a_replica(server):
    server.call("CONFIG", "SET", "min-replicas-to-write", 1)


def fail_a_snapshot(server):
    (server._dir / "dump.rdb").mkdir()
    server.call("CONFIG", "SET", "save", "3600 1")
    server.call("BGSAVE")
    until(lambda: server.call("INFO", "persistence")["rdb_last_bgsave_status"] == "err")


@pytest.mark.parametrize(
    ("cause", "expected"),
    [(want_a_replica, "min-replicas-to-write"), (fail_a_snapshot, "cannot save to its disk")],
)
async def test_the_cause_of_refused_writes_is_named_and_the_audit_still_runs(cause, expected):
    with Server() as server:
        async with rdurable.Engine(server.url, request_timeout="2s") as engine:
            await engine.start("order")
            cause(server)
            findings = {finding.topic: finding for finding in await examine(engine)}
        server.call("CONFIG", "SET", "save", "")  # or it would refuse to stop
    assert findings["writes"].severity == "broken" and expected in findings["writes"].message
    assert findings["audit"].severity == "ok"
    assert "No live worker runs order" in findings["workers"].message


async def test_a_worker_that_keeps_losing_its_inbox_is_named():
    @rdurable.workflow
    async def order(ctx):
        pass

    async def troubles():
        return [finding for finding in await examine(engine) if finding.topic == "connections"]

    with Server() as server:
        async with rdurable.Engine(server.url, [order], lease="500ms") as engine, engine.worker():
            assert await troubles() == []
            for _ in range(3):
                await eventually(lambda: server.call("CLIENT", "KILL", "TYPE", "pubsub"))
                await eventually(lambda: server.call("PUBSUB", "SHARDCHANNELS"))
            (finding,) = await eventually(troubles)
    assert finding.severity == "warning" and "keeps losing its inbox" in finding.message
