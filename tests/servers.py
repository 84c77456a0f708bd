"""Real Redis topologies on loopback. Each is a context manager with a `url`."""

import re
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from rdurable.testing.local_redis import LocalRedis, _free_port

PASSWORD = "s3cr/t:@ #?%"  # Every character that a URL treats specially.
ACL_RULES = (
    "~rd:* &rd:* +@read +@write -@dangerous +evalsha +script|load +time +info +ping +wait "
    "+spublish +ssubscribe +pubsub|shardnumsub +client|tracking +sunsubscribe"
)
QUICK_REPLICATION = ("--repl-diskless-sync-delay", "0", "--hz", "50")


def until(condition, timeout=30):
    """Return the first true value of `condition()`. A server that is not answering counts as false."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(redis.ConnectionError):
            if value := condition():
                return value
        time.sleep(0.01)
    raise AssertionError(f"{condition} was not true within {timeout} s")


class Server(LocalRedis):
    """One server that syncs every write. Arguments are extra server options: Server("--maxmemory", "5mb")."""

    def __init__(self, *args, dir=None):
        super().__init__(dir, _args=args)

    kill = LocalRedis._kill

    @property
    def port(self):
        return self._port

    @property
    def alive(self):
        return self._process.poll() is None

    def restart(self):
        """SIGKILL the server if it is alive, then start it with the same port and data."""
        self._kill()
        self._start()

    @contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def client(self, **options):
        """A client with every permission, which the caller closes."""
        return redis.Redis(
            protocol=2, decode_responses=True, **options, retry=Retry(NoBackoff(), 0), **self._login()
        )

    def call(self, *command):
        with self.client() as client:
            return client.execute_command(*command)

    def is_primary(self):
        return self.alive and self.call("INFO", "replication")["role"] == "master"

    def is_synced_replica(self):
        return self.alive and self.call("INFO", "replication").get("master_link_status") == "up"

    def _login(self):
        return {"host": "127.0.0.1", "port": self.port}


class UnixServer(Server):
    @property
    def url(self):
        return f"unix://{quote(str(self._dir))}/redis.sock"

    def _arguments(self):
        return [*super()._arguments(), "--port", "0", "--unixsocket", "redis.sock"]

    def _login(self):
        return {"unix_socket_path": f"{self._dir}/redis.sock"}


class AclServer(Server):
    """`url` logs in as a user who has only `rules`. The default user needs a password."""

    def __init__(self, *args, rules=ACL_RULES):
        super().__init__(
            "--requirepass", "admin", "--user", "app", "on", f">{PASSWORD}", *rules.split(), *args
        )

    @property
    def url(self):
        return f"redis://app:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}"

    def _login(self):
        return {**super()._login(), "password": "admin"}


class TlsServer(Server):
    """Speaks only TLS, with a self-signed certificate that `url` trusts."""

    @property
    def url(self):
        return f"rediss://127.0.0.1:{self.port}?ssl_ca_certs={quote(str(self.certificate))}"

    @property
    def certificate(self):
        return self._dir / "cert.pem"

    def _arguments(self):
        if not self.certificate.exists():
            command = (
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
                "-subj /CN=rdurable-test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
            )
            subprocess.run(command.split(), cwd=self._dir, check=True, capture_output=True)
        tls = f"--port 0 --tls-port {self.port} --tls-cert-file cert.pem --tls-key-file key.pem"
        return [*super()._arguments(), *tls.split(), "--tls-auth-clients", "no"]

    def _login(self):
        return {**super()._login(), "ssl": True, "ssl_ca_certs": str(self.certificate)}


class SentinelProcess(Server):
    """One sentinel that watches `primary` as the service "main". Arguments are lines of its configuration."""

    _READY = re.compile(r"\+monitor")

    def __init__(self, primary, *lines, quorum=1, password=None):
        super().__init__()
        self._password = password
        self._lines = [
            f"sentinel monitor main 127.0.0.1 {primary.port} {quorum}",
            "sentinel down-after-milliseconds main 1000",
            "sentinel failover-timeout main 2000",
            *([f'requirepass "{password}"'] if password else []),
            *lines,
        ]

    def _arguments(self):
        config = self._dir / "sentinel.conf"
        if not config.exists():
            config.write_text("\n".join(self._lines) + "\n")
        return [str(config), "--sentinel", "--bind", "127.0.0.1", "--port", str(self.port)]

    def _start(self):
        super()._start()
        # By default sentinels greet each other every 2 s and look for replicas every 10 s.
        # Five ping periods must exceed 1 s, or no replica's state is fresh enough to promote it.
        periods = "info-period 100 ask-period 100 publish-period 100 ping-period 300"
        self.call("SENTINEL", "DEBUG", *periods.split())

    def _login(self):
        return {**super()._login(), "password": self._password}

    def state(self):
        with self.client() as client:
            return client.sentinel_master("main")

    def sees_synced_replica(self):
        with self.client() as client:
            replicas = client.sentinel_slaves("main")
        return any(
            replica["flags"] == "slave" and replica["master-link-status"] == "ok" for replica in replicas
        )


class _Group:
    """Starts its servers in `_start`, and stops them all at the end."""

    def __enter__(self):
        with ExitStack() as self._stack:
            self._start()
            self._running = self._stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._running.close()

    def _add(self, server):
        return self._stack.enter_context(server)


def _addresses(servers):
    return ",".join(f"127.0.0.1:{server.port}" for server in servers)


class Sentinel(_Group):
    """A `primary`, a `replica` and three `sentinels`. Arguments are extra options for both data nodes."""

    def __init__(self, *args):
        self._args = (*QUICK_REPLICATION, *args)

    def _start(self):
        self.primary = self._add(Server(*self._args))
        self.replica = self._add(Server(*self._args))
        self._replicate()
        self.sentinels = [self._add(SentinelProcess(self.primary, quorum=2)) for _ in range(3)]
        self.url = f"redis+sentinel://{_addresses(self.sentinels)}/main"
        until(lambda: all(sentinel.state()["num-other-sentinels"] == 2 for sentinel in self.sentinels))

    def _replicate(self):
        self.replica.call("REPLICAOF", "127.0.0.1", self.primary.port)
        until(self.replica.is_synced_replica)

    def failover(self):
        """SIGKILL the primary and return once every live sentinel names the replica. The two swap names."""
        sentinels = [sentinel for sentinel in self.sentinels if sentinel.alive]
        until(lambda: all(sentinel.sees_synced_replica() for sentinel in sentinels))
        self.primary.kill()
        self.primary, self.replica = self.replica, self.primary
        until(lambda: all(sentinel.state()["port"] == self.primary.port for sentinel in sentinels))
        until(lambda: all(sentinel.state()["flags"] == "master" for sentinel in sentinels))

    def heal(self):
        """Bring the killed node back as the replica, ready for another failover."""
        self.replica.restart()
        self._replicate()


class ClusterNode(Server):
    def _arguments(self):
        if not (self._dir / "nodes.conf").exists():
            # The default, 10,000 above the client port, may be taken or out of range.
            self.bus_port = _free_port()
        cluster = f"--cluster-enabled yes --cluster-port {self.bus_port} --cluster-node-timeout 1000"
        return [*super()._arguments(), *QUICK_REPLICATION, *cluster.split()]

    @property
    def id(self):
        return self.call("CLUSTER", "MYID")

    def slots(self):
        """This node's view, as sorted (first slot, last slot, port of the primary)."""
        return sorted((first, last, primary[1]) for first, last, primary, *_ in self.call("CLUSTER", "SLOTS"))

    def owner_port(self, slot):
        return next((port for first, last, port in self.slots() if first <= slot <= last), None)

    def is_ok(self):
        return "cluster_state:ok" in self.call("CLUSTER", "INFO")


class Cluster(_Group):
    """Three primaries, each with a replica unless `replicas` is false. All are in `nodes`."""

    def __init__(self, *args, replicas=True):
        self._args = ("--cluster-allow-replica-migration", "no", *args)
        self._size = 6 if replicas else 3

    def _start(self):
        self.nodes = [self._add(ClusterNode(*self._args)) for _ in range(self._size)]
        self.url = f"redis+cluster://{_addresses(self.nodes)}"
        for index, node in enumerate(self.nodes):
            node.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            if index < 3:
                node.call("CLUSTER", "ADDSLOTSRANGE", 16384 * index // 3, 16384 * (index + 1) // 3 - 1)
            for other in self.nodes[:index]:
                node.call("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)
        until(lambda: all(len(node.slots()) == 3 for node in self.nodes))
        pairs = list(zip(self.nodes, self.nodes[3:], strict=False))
        for primary, replica in pairs:
            replica.call("CLUSTER", "REPLICATE", primary.id)
        for primary, replica in pairs:
            self._await_replica(primary, replica)
        until(lambda: all(node.is_ok() for node in self.nodes))

    def _live(self):
        return [node for node in self.nodes if node.alive]

    def _await_replica(self, primary, replica):
        until(replica.is_synced_replica)
        # Primaries vote only for a node that they know to be a replica.
        known = re.compile(rf"^{replica.id} .*slave {primary.id} ", re.MULTILINE)
        until(lambda: all(known.search(node.call("CLUSTER", "NODES")) for node in self._live()))

    def _await_owner(self, slot, owner):
        until(lambda: all(node.owner_port(slot) == owner.port and node.is_ok() for node in self._live()))

    def owner(self, key):
        """The primary that holds `key`, such as "{namespace}"."""
        port = self._live()[0].owner_port(key_slot(key.encode()))
        return next(node for node in self.nodes if node.port == port)

    def failover(self, key, *, kill=True):
        """Move `key`'s shard to its replica: by SIGKILL and election, or by an orderly hand-over."""
        old = self.owner(key)
        new = next(n for n in self._live() if n.call("INFO", "replication").get("master_port") == old.port)
        if kill:
            old.kill()
        else:
            new.call("CLUSTER", "FAILOVER")
        self._await_owner(key_slot(key.encode()), new)
        if not kill:
            self._await_replica(new, old)
        return new

    def heal(self):
        """Bring killed primaries back as replicas, ready for another failover."""
        for node in self.nodes:
            if not node.alive:
                node.restart()
                until(node.is_synced_replica)
                port = node.call("INFO", "replication")["master_port"]
                self._await_replica(next(other for other in self.nodes if other.port == port), node)

    def settle(self):
        """Return once all nodes agree on three primaries, and every replica could take over."""

        def is_whole():
            views = [node.call("CLUSTER", "NODES") for node in self.nodes]
            return (
                all(view.count("slave ") == 3 and "fail" not in view for view in views)
                and sum(node.is_synced_replica() for node in self.nodes) == 3
                and all(node.is_ok() and node.slots() == self.nodes[0].slots() for node in self.nodes)
            )

        until(is_whole, 60)

    def add_primary(self):
        """Give a new node, which has no slots yet."""
        new = self._running.enter_context(ClusterNode(*self._args))
        for other in self.nodes:
            new.call("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)
        self.nodes.append(new)
        until(lambda: new.is_ok() and all(new.id in node.call("CLUSTER", "NODES") for node in self.nodes))
        return new

    @contextmanager
    def migrating(self, key, target=None):
        """Hold `key`'s slot half moved to another primary, which is yielded. The move ends with the block."""
        slot, source = key_slot(key.encode()), self.owner(key)
        others = [node for node in self._live() if node is not source and node.is_primary()]
        target = target or others[0]

        def move(count):
            if keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, count):
                source.call("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)
            return keys

        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        move(source.call("CLUSTER", "COUNTKEYSINSLOT", slot) // 2)
        try:
            yield target
        finally:
            while move(100):
                pass
            for node in (target, source, *(other for other in others if other is not target)):
                node.call("CLUSTER", "SETSLOT", slot, "NODE", target.id)
            self._await_owner(slot, target)

    def migrate(self, key, target=None):
        """Move `key`'s slot to another primary, and return that."""
        with self.migrating(key, target) as owner:
            return owner
