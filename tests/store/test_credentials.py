"""`Engine(credentials=...)`: every connection asks the provider for the present password."""

import asyncio
import threading

import pytest
import redis

import rdurable
from rdurable.client.doctor import examine
from rdurable.store.connect import connect, connect_async
from rdurable.store.script import prefix
from tests.servers import ACL_RULES, ClusterNode, SentinelProcess, Server, until
from tests.support import PARTITIONS, eventually

# Sentinel and the tests log in as the default user, who can do nothing of rdurable's.
USERS = ("--user", "default", "on", "nopass", "~*", "&*", "+@all", "-evalsha", "-ssubscribe", "-xread")
USERS += ("--user", "app", "on", ">first", *ACL_RULES.split(), "+cluster|slots", "+acl|whoami")


class Tokens(redis.CredentialProvider):
    def __init__(self, login=("app", "first")):
        self.login, self.threads = login, set()

    def get_credentials(self):
        self.threads.add(threading.current_thread().name)
        if isinstance(self.login, Exception):
            raise self.login
        return self.login


@rdurable.workflow
async def waiter(ctx):
    return await ctx.wait_for_signal("go")


async def renews(server, tokens):
    """Return once the worker's lease has been renewed under the present login."""
    if PARTITIONS == 1:
        return await eventually(lambda: "rdurable lease" in tokens.threads)

    def leases():  # the thread that renews several leases has another thread fetch its login
        return server.call("ZRANGE", prefix("default") + "leases", 0, -1, "WITHSCORES")

    before = leases()
    return await eventually(lambda: leases() not in (before, []))


async def test_all_of_an_engines_connections_follow_a_password_that_expires():
    tokens = Tokens()
    with Server(*USERS) as server:
        engine = rdurable.Engine(server.url, [waiter], credentials=tokens, lease="2s")
        async with engine, engine.worker():
            result = asyncio.create_task((await engine.start(waiter)).result())
            await renews(server, tokens)
            server.call("ACL", "SETUSER", "app", "resetpass", ">second")
            tokens.login, tokens.threads = ("app", "second"), set()
            server.call("CLIENT", "KILL", "USER", "app")

            await asyncio.to_thread(engine.sync.signal, "go", "by the blocking client")
            assert await result == "by the blocking client"
            await renews(server, tokens)
            assert "broken" not in {finding.severity for finding in await examine(engine)}
            server.call("XADD", prefix("default") + "ingest", "*", "no such", "field")
            await eventually(lambda: server.call("EXISTS", prefix("default") + "ingest:rejected"))
            await asyncio.to_thread(engine.sync.close)
        denied = server.call("ACL", "LOG")
    assert "default" not in str(denied), denied
    assert threading.main_thread().name not in tokens.threads


@pytest.mark.parametrize("topology", ["sentinel", "cluster"])
async def test_the_provider_logs_in_through_a_topology(resources, topology):
    if topology == "sentinel":
        sentinel = resources.enter_context(SentinelProcess(resources.enter_context(Server(*USERS))))
        url = f"redis+sentinel://127.0.0.1:{sentinel.port}/main"
    else:
        node = resources.enter_context(ClusterNode(*USERS))
        node.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        until(node.slots)
        node.call("ACL", "SETUSER", "default", "-cluster|slots")
        url = f"redis+cluster://127.0.0.1:{node.port}"
    blocking, connection = connect(url, "k", 5, Tokens()), await connect_async(url, "k", 5, Tokens())
    resources.callback(blocking.disconnect)
    resources.push_async_callback(connection.disconnect)
    blocking.send_command("ACL", "WHOAMI")
    await connection.send_command("ACL", "WHOAMI")
    assert blocking.read_response() == await connection.read_response() == "app"


async def test_a_provider_that_fails_is_named_and_asked_again():
    tokens = Tokens()
    with Server(*USERS) as server:
        url = server.url.replace("//", "//app@")
        async with rdurable.Engine(url, credentials=tokens, request_timeout="600ms") as engine:
            for tokens.login, expected in [
                (KeyError("region"), r"get_credentials\(\) raised KeyError: 'region'"),
                ("s3cret", r"must give \(username, password\)"),
                (("app", "s3cret"), "invalid username-password pair"),
            ]:
                with pytest.raises(rdurable.StoreUnavailableError, match=expected) as caught:
                    await engine.start("order")
                assert "s3cret" not in str(caught.value)
            tokens.login = ("first",)  # the user's name is the URL's
            assert (await engine.start("order")).created


@pytest.mark.parametrize(
    ("url", "credentials", "error", "expected"),
    [
        ("redis://db", "s3cret", TypeError, "redis.CredentialProvider, not str"),
        ("redis://db", redis.CredentialProvider(), TypeError, r"must define get_credentials\(\)"),
        ("redis://:s3cret@db", Tokens(), ValueError, "Remove one of them"),
    ],
)
def test_a_mistake_is_refused_when_the_engine_is_made(url, credentials, error, expected):
    with pytest.raises(error, match=expected) as caught:
        rdurable.Engine(url, credentials=credentials)
    assert "s3cret" not in str(caught.value)
