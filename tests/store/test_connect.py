import asyncio
import gc
import socket
import traceback
from contextlib import contextmanager
from urllib.parse import quote

import pytest
import redis

import rdurable
from rdurable.store.connect import check_url, connect, connect_async
from tests.servers import (
    PASSWORD,
    AclServer,
    Cluster,
    ClusterNode,
    Sentinel,
    SentinelProcess,
    Server,
    TlsServer,
    UnixServer,
    until,
)

KEY = "rd:{a}:key"
SECRET = quote(PASSWORD, safe="")


def ask_blocking(url, *command, key=KEY, timeout=5):
    connection = connect(url, key, timeout)
    try:
        connection.send_command(*command)
        return connection.read_response()
    finally:
        connection.disconnect()


def ask_async(url, *command, key=KEY, timeout=5):
    async def main():
        connection = await connect_async(url, key, timeout)
        try:
            await connection.send_command(*command)
            return await connection.read_response()
        finally:
            await connection.disconnect()

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(main())


BOTH = (ask_blocking, ask_async)


@pytest.fixture(params=BOTH)
def ask(request):
    return request.param


def port_reached(ask, url, **options):
    return int(ask(url, "CONFIG", "GET", "port", **options)[1])


@contextmanager
def no_connection_left(name, servers):
    """The collector is off, so that only an explicit close counts."""
    gc.disable()
    try:
        yield
        until(lambda: all(f"name={name} " not in s.call("CLIENT", "LIST") for s in servers), timeout=5)
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", [Server, TlsServer, AclServer, UnixServer])
def test_reaches_a_single_server(ask, kind):
    with kind() as server:
        assert ask(server.url, "SET", KEY, "né") == "OK"
        assert server.call("GET", KEY) == ask(server.url, "GET", KEY) == "né"


@pytest.mark.parametrize("spelling", ["{url}/3", "{url}/3/", "{url}?db=3", " {upper}/3\n"])
def test_selects_the_database(ask, redis_url, spelling):
    assert " db=3 " in ask(spelling.format(url=redis_url, upper=redis_url.upper()), "CLIENT", "INFO")


def test_url_cannot_change_the_protocol_or_timeouts(ask, redis_url):
    url = f"{redis_url}?protocol=3&socket_timeout=0.001&max_connections=5&decode_responses=False"
    assert " resp=2" in ask(url, "CLIENT", "INFO")
    assert ask(url, "BLPOP", "missing", 0.02) is None


def test_blocking_read_times_out_and_is_not_retried(redis_url):
    connection = connect(redis_url, KEY, 0.2)
    assert connection._sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert connection.retry.get_retries() == connection.health_check_interval == 0
    connection.send_command("BLPOP", "missing", 0)
    with pytest.raises(redis.TimeoutError):
        connection.read_response()


def test_async_read_outlasts_the_timeout(redis_url):
    assert ask_async(redis_url, "BLPOP", "missing", 0.5, timeout=0.3) is None


def test_frozen_and_dead_servers(ask):
    with Server() as server:
        with server.frozen(), pytest.raises(redis.TimeoutError):
            ask(server.url, "PING", timeout=0.1)
        server.kill()
        for scheme in ("redis://{}", "redis+cluster://{}", "redis+sentinel://{}/main"):
            with pytest.raises(redis.ConnectionError, match=str(server.port)):
                ask(scheme.format(f"127.0.0.1:{server.port}"), "PING")


@pytest.mark.parametrize("scheme", ["redis", "redis+cluster"])
@pytest.mark.parametrize("login", ["", "app:hunter2@"])
def test_bad_login_is_an_authentication_error(ask, scheme, login):
    with AclServer() as server, pytest.raises(redis.AuthenticationError) as raised:
        ask(f"{scheme}://{login}127.0.0.1:{server.port}", "PING")
    assert "hunter2" not in str(raised.value)


def test_untrusted_certificate_is_refused(ask):
    with TlsServer() as server:
        url = f"rediss://127.0.0.1:{server.port}"
        with pytest.raises(redis.ConnectionError, match="certificate verify failed"):
            ask(url, "PING")
        assert ask(f"{url}?ssl_cert_reqs=none", "PING") == "PONG"


def test_follows_a_sentinel_failover():
    with Sentinel() as group:
        with no_connection_left("lookup", group.sentinels):
            for ask in BOTH:
                assert port_reached(ask, f"{group.url}?client_name=lookup") == group.primary.port
                assert " db=2 " in ask(f"{group.url}/2", "CLIENT", "INFO")
                with pytest.raises(redis.ConnectionError, match="'other': No such service"):
                    ask(group.url.replace("/main", "/other"), "PING")
        promoted = group.replica
        group.failover()
        group.sentinels[0].kill()
        with group.sentinels[1].frozen():
            for ask in BOTH:
                assert port_reached(ask, group.url, timeout=1) == promoted.port


def test_refuses_a_replica_that_sentinel_calls_the_primary(ask):
    with Server() as node, Server() as other, SentinelProcess(node) as sentinel:
        node.call("REPLICAOF", "127.0.0.1", other.port)
        with (
            no_connection_left("refused", [node]),
            pytest.raises(redis.ConnectionError, match="is a replica"),
        ):
            ask(f"redis+sentinel://127.0.0.1:{sentinel.port}/main?client_name=refused", "PING")


def test_sentinel_has_its_own_login(ask):
    with (
        AclServer() as node,
        SentinelProcess(node, "sentinel auth-pass main admin", password="pw") as sentinel,
    ):
        url = f"redis+sentinel://app:{SECRET}@127.0.0.1:{sentinel.port}/main"
        assert ask(f"{url}?sentinel_password=pw", "SET", KEY, 1) == "OK"
        with pytest.raises(redis.AuthenticationError, match="sentinel_password"):
            ask(url, "PING")


def test_sentinel_and_cluster_over_tls(ask):
    class TlsSentinel(SentinelProcess):
        def _login(self):
            return {**node._login(), "port": self.port}

        def _arguments(self):
            files = (
                "--tls-cert-file",
                node.certificate,
                "--tls-key-file",
                node.certificate.parent / "key.pem",
            )
            tls = f"--port 0 --tls-port {self.port} --tls-auth-clients no --tls-replication yes".split()
            return [*super()._arguments(), *tls, *files, "--tls-ca-cert-file", node.certificate]

    class TlsNode(TlsServer, ClusterNode):
        pass

    with TlsServer() as node, TlsSentinel(node) as sentinel:
        url = f"rediss+sentinel://127.0.0.1:{sentinel.port}/main?ssl_ca_certs={node.certificate}"
        assert ask(url, "CONFIG", "GET", "tls-port")[1] == str(node.port)
    with TlsNode("--tls-cluster", "yes", "--tls-ca-cert-file", "cert.pem") as node:
        node.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        assert ask(node.url.replace("rediss", "rediss+cluster"), "PING") == "PONG"


@pytest.mark.parametrize("url", ["rediss+sentinel://host/main", "rediss+cluster://host"])
def test_an_engine_takes_those_tls_schemes(url):
    assert url in repr(rdurable.Engine(url))


def test_follows_a_cluster_slot_through_migration_and_failover(monkeypatch):
    def reached(key):
        return {port_reached(ask, f"{cluster.url}?client_name=lookup", key=key) for ask in BOTH}

    with Cluster() as cluster:
        keys = ["{a}", "{b}", "{c}"]
        with no_connection_left("lookup", cluster.nodes):
            assert [reached(key) for key in keys] == [{cluster.owner(key).port} for key in keys]
        assert len({cluster.owner(key) for key in keys}) == 3

        source = cluster.owner(KEY)
        source.call("MSET", KEY, "kept", f"{KEY}2", "kept")
        target = cluster.migrate(KEY)
        assert target is not source
        assert reached(KEY) == {target.port}

        replica = cluster.nodes[cluster.nodes.index(target) + 3]
        until(lambda: replica.call("DBSIZE") == 2)
        with monkeypatch.context() as stale_view:
            stale_view.setattr("rdurable.store.connect._ask_cluster", lambda *_: ("127.0.0.1", replica.port))
            for ask in BOTH:
                with pytest.raises(redis.ConnectionError, match="is a replica"):
                    ask(cluster.url, "PING")
        promoted = cluster.failover(KEY)
        assert promoted is replica
        assert reached(KEY) == {promoted.port}
        assert ask_blocking(cluster.url, "GET", KEY) == "kept"


def test_a_cluster_needs_one_more_acl_rule(ask):
    class AclNode(AclServer, ClusterNode):
        pass

    with AclNode() as node:
        node.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        url = node.url.replace("redis", "redis+cluster")
        with pytest.raises(redis.RedisError, match=r"cluster\|slots"):
            ask(url, "PING")
        node.call("ACL", "SETUSER", "app", "+cluster|slots")
        assert ask(url, "PING") == "PONG"


def test_cluster_lookup_failures_are_connection_errors(ask, redis_url):
    with pytest.raises(redis.ConnectionError, match="Cluster mode is not enabled"):
        ask(redis_url.replace("redis", "redis+cluster"), "PING")
    with ClusterNode() as node:
        url = f"redis+cluster://127.0.0.1:{node.port}"
        with pytest.raises(redis.ConnectionError, match="no slots"):
            ask(url, "PING")
        node.call("CLUSTER", "ADDSLOTS", 0)
        with pytest.raises(redis.ConnectionError, match="not covered"):
            ask(url, "PING")


@pytest.mark.parametrize(
    "url",
    [
        "redis://",
        "redis://[::1]:6379/0",
        "redis://my_host",
        "redis://user:p@ss@host",
        "rediss://host?ssl_ca_certs=/opt/openssl@3/ca.pem&ssl_check_hostname=false",
        "unix://user:pw@/run/redis.sock?db=1",
        "redis+sentinel://a,[::1]:26380/main/1?sentinel_username=u&sentinel_password=p",
        "rediss+cluster://:pw@a:1, b:2/0",
    ],
)
def test_accepts(url):
    assert check_url(url) is None


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "must start with"),
        (":hunter2@host:6379", "must start with"),
        ("http://:hunter2@host", "must start with"),
        ("redis://:hunter2@host:port", "host:port"),
        ("redis://:hunter2@host:70000", "host:port"),
        ("redis://:hunter2@a..b", "host:port"),
        ("redis://:hunter2/x@host", "%2F"),
        ("redis://:12/hunter2@host", "%2F"),
        ("redis://:12?hunter2@host", "%3F"),
        ("redis://:12#hunter2@host", "%23"),
        ("redis://:[hunter2@host", "%5B"),
        ("redis://:hunter2@host/zero", "must be a number"),
        ("redis://:hunter2@host?db=zero", "value of an option"),
        ("redis://:hunter2@a:1,b:2", "several hosts"),
        ("redis://host?pasword=hunter2", "unknown option.*password"),
        ("redis://:hunter2@host?ssl_ca_certs=ca.pem", "need rediss://"),
        ("rediss://:hunter2@host?ssl_cert_reqs=CERT_NONE", "none, optional or required"),
        ("unix://:hunter2@redis.sock", "absolute path"),
        ("redis+sentinel://:hunter2@host:26379", "name the service"),
        ("redis+sentinel://:12/hunter2@host", "%2F"),
        ("redis+cluster://:hunter2@host/1", "only database 0"),
    ],
)
def test_refuses_a_malformed_url_without_showing_the_password(url, cause):
    with pytest.raises(ValueError, match=f"^invalid Redis URL: .*{cause}") as raised:
        check_url(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_connecting_checks_the_url(ask):
    with pytest.raises(ValueError, match="invalid Redis URL"):
        ask("localhost", "PING")
