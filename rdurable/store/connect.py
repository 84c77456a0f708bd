"""Turns a URL into a bare connection to the primary that holds a namespace.

Nothing here retries or caches. After any error the caller closes its connection and asks for
another, which finds the primary afresh.
"""

import asyncio
import random
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast
from urllib.parse import parse_qs, unquote, urlsplit

import redis
import redis.asyncio
from redis.asyncio.connection import AbstractConnection as AsyncConnection
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, NodesManager
from redis.connection import URL_QUERY_ARGUMENT_PARSERS, AbstractConnection, parse_url
from redis.crc import key_slot
from redis.exceptions import NoPermissionError, RedisClusterException
from redis.retry import Retry

from ..model.settings import SCHEMES

_TLS_OPTIONS = (
    "ssl_ca_certs ssl_ca_path ssl_cert_reqs ssl_certfile ssl_check_hostname ssl_ciphers "
    "ssl_keyfile ssl_min_version ssl_password"
).split()
# A URL shared with other programs may tune redis-py's pool, timeouts or protocol. Those are ours to set.
_IGNORED_OPTIONS = {name for name in URL_QUERY_ARGUMENT_PARSERS if name != "db" and "ssl" not in name}
# redis-py's greeting (CLIENT SETINFO) stays on: without a first reply it takes TLS 1.3 session tickets
# for unread data and fails with "Connection not ready".
_PLAIN: dict[str, Any] = {"protocol": 2, "decode_responses": True}
# Redis 8's I/O threads can send a reply before the write is on disk, even with `appendfsync always`.
# Its main thread cannot, and keeps every connection that has tracking on. With OPTIN no key is tracked.
LEAVE_IO_THREADS = ("CLIENT", "TRACKING", "ON", "OPTIN")
_ESCAPE = "In a password, write / ? # [ and ] as %2F %3F %23 %5B and %5D."

Credentials = redis.CredentialProvider
Address = tuple[str, int]


@dataclass(frozen=True, repr=False)
class _Target:
    transport: str  # redis, rediss or unix
    topology: str  # sentinel, cluster or empty
    nodes: list[Address]
    service: str
    options: dict[str, Any]
    sentinel_login: dict[str, Any]


def check_url(url: str, credentials: object = None) -> None:
    """Raise if the URL is malformed or does not go with `credentials`. The message quotes neither."""
    target = _parse(url)
    if credentials is None:
        return
    if not isinstance(credentials, redis.CredentialProvider):
        raise TypeError(
            f"credentials must be an instance of redis.CredentialProvider, not {type(credentials).__name__}. "
            "A password that never changes goes in the URL."
        )
    if type(credentials).get_credentials is redis.CredentialProvider.get_credentials:
        raise TypeError(
            f"{type(credentials).__name__} must define get_credentials(), which rdurable calls in a thread."
        )
    if "password" in target.options:
        raise ValueError("the URL has a password, and credentials= is given too. Remove one of them.")


def connect(url: str, key: str, timeout: float, credentials: Credentials | None = None) -> AbstractConnection:
    """Connect to the primary that holds `key`. Each later read or write has `timeout` seconds."""
    target = _parse(url)
    if credentials is not None:
        target = _with_login(target, credentials)
    options = _locate(target, key, timeout)
    connection: Any = _class(redis, target)(**options, socket_timeout=timeout)

    def command(*args: Any) -> Any:
        connection.send_command(*args)
        return connection.read_response()

    with ExitStack() as on_error:
        on_error.callback(connection.disconnect)
        connection.connect()
        if target.topology:
            _require_primary(command("HELLO", 2))
        with _optional():
            command(*LEAVE_IO_THREADS)
        on_error.pop_all()
    return cast(AbstractConnection, connection)


async def connect_async(
    url: str,
    key: str,
    timeout: float,
    credentials: Credentials | None = None,
    address: Address | None = None,
) -> AsyncConnection:
    """Connect to the primary that holds `key`, which is at `address` if that is given.

    Later reads and writes have no timeout of their own.
    """
    target = _parse(url)
    if credentials is not None:
        try:
            target = await asyncio.wait_for(asyncio.to_thread(_with_login, target, credentials), timeout)
        except TimeoutError:
            raise redis.TimeoutError(f"get_credentials() took over {timeout:.1f} s") from None
    if target.topology and not address:
        options = await asyncio.to_thread(_locate, target, key, timeout)
    else:
        options = _locate(target, key, timeout, address)
    connection: AsyncConnection = _class(redis.asyncio, target)(**options, socket_timeout=None)

    async def command(*args: Any) -> Any:
        await connection.send_command(*args)
        return await connection.read_response()

    try:
        # A frozen server accepts the socket and then never answers the handshake.
        async with asyncio.timeout(timeout):
            await connection.connect()  # type: ignore[no-untyped-call]
            if target.topology:
                _require_primary(await command("HELLO", 2))
            with _optional():
                await command(*LEAVE_IO_THREADS)
    except BaseException as error:
        await connection.disconnect(nowait=True)
        if isinstance(error, TimeoutError):
            raise redis.TimeoutError("Timeout connecting to server") from None
        raise
    return connection


def is_cluster(url: str) -> bool:
    return _parse(url).topology == "cluster"


def find_primaries(
    url: str, keys: list[str], timeout: float, credentials: Credentials | None = None
) -> list[Address | None]:
    """The node of a Cluster that holds each key, or None if none does. It blocks."""
    target = _parse(url)
    if credentials is not None:
        target = _with_login(target, credentials)
    return _read_slot_map(target, keys, _lookup_options(target, timeout))


def _with_login(target: _Target, credentials: Credentials) -> _Target:
    """Ask the provider here: redis-py would block the loop on it, and let its errors through as they are."""
    try:
        login = credentials.get_credentials()
    except Exception as error:
        # A token service can be away for a while, as Redis can, so this is tried again.
        raise redis.ConnectionError(f"get_credentials() raised {type(error).__name__}: {error}") from error
    match login:
        case (str(username), str(password)) if username:
            given = {"username": username, "password": password}
        case (str(password),) | ("" | None, str(password)):
            given = {"password": password}
        case _:
            raise redis.AuthenticationError("get_credentials() must give (username, password) or (password,)")
    return replace(target, options=target.options | given)


@contextmanager
def _optional() -> Iterator[None]:
    """For a command that an ACL or a managed service may forbid. `doctor` says when that matters."""
    try:
        yield
    except redis.ResponseError as refusal:
        if str(refusal).startswith("BUSY"):  # a long script, so another try may succeed
            raise


def _class(package: Any, target: _Target) -> Any:
    names = {"redis": "Connection", "rediss": "SSLConnection", "unix": "UnixDomainSocketConnection"}
    return getattr(package, names[target.transport])


def _require_primary(hello: Any) -> None:
    # A replica would accept a subscription, which the primary's scripts could not see.
    # HELLO tells the role and, unlike ROLE or INFO, needs no ACL permission.
    if hello[hello.index("role") + 1] != "master":
        raise redis.ConnectionError("The node named as primary is a replica: a failover is under way.")


def _lookup_options(target: _Target, timeout: float) -> dict[str, Any]:
    # Frozen nodes must leave time to ask the others and then to connect.
    share = timeout / (len(target.nodes) + 1)
    return {**target.options, **_PLAIN, "socket_connect_timeout": share, "socket_timeout": share}


def _locate(target: _Target, key: str, timeout: float, address: Address | None = None) -> dict[str, Any]:
    """The arguments for a connection to the primary. Blocks only for Sentinel and Cluster."""
    options = {**target.options, **_PLAIN, "socket_connect_timeout": timeout}
    if target.transport == "unix":
        return options
    lookup = _lookup_options(target, timeout)
    if address:
        host, port = address
    elif target.topology == "sentinel":
        host, port = _ask_sentinels(target, lookup)
    elif target.topology == "cluster":
        host, port = _ask_cluster(target, key, lookup)
    else:
        host, port = target.nodes[0]
    return {**options, "host": host, "port": port, "socket_keepalive": True}


def _ask_sentinels(target: _Target, options: dict[str, Any]) -> Address:
    options |= {"db": 0, "ssl": target.transport == "rediss", "retry": Retry(NoBackoff(), 0)}
    # Shuffled, so that one sentinel with a stale view cannot mislead every attempt.
    nodes = random.sample(target.nodes, len(target.nodes))
    sentinels: Any = redis.Sentinel(nodes, sentinel_kwargs=options | target.sentinel_login)
    problems: list[redis.RedisError] = []
    # Sentinel.discover_master would report a wrong password as a missing primary.
    for sentinel in sentinels.sentinels:
        try:
            with sentinel:
                state = sentinel.sentinel_masters().get(target.service)
        except redis.RedisError as error:
            problems.append(error)
            continue
        if state and sentinels.check_master_state(state, target.service):
            return state["ip"], state["port"]
        problems.append(redis.ConnectionError("The primary is down." if state else "No such service."))
    if all(isinstance(problem, redis.AuthenticationError) for problem in problems):
        raise redis.AuthenticationError(
            f"Sentinel refused the login. Set ?sentinel_password= and, if needed, sentinel_username=: "
            f"{problems[0]}"
        )
    reasons = " ".join(dict.fromkeys(map(str, problems)))
    raise redis.ConnectionError(f"No sentinel names a primary for {target.service!r}: {reasons}")


def _ask_cluster(target: _Target, key: str, options: dict[str, Any]) -> Address:
    if address := _read_slot_map(target, [key], options)[0]:
        return address
    raise redis.ConnectionError(f"Slot {key_slot(key.encode())} is not covered by the Redis Cluster.")


def _read_slot_map(target: _Target, keys: list[str], options: dict[str, Any]) -> list[Address | None]:
    # This is RedisCluster's slot map without the client, which would also fetch COMMAND from one
    # primary and so fail while that one, perhaps not ours, is down.
    seeds = [ClusterNode(host, port) for host, port in target.nodes]  # type: ignore[no-untyped-call]
    try:
        manager = NodesManager(seeds, from_url=True, connection_class=_class(redis, target), **options)
        with closing(manager):
            shards = [manager.slots_cache.get(key_slot(key.encode())) for key in keys]
    except RedisClusterException as error:
        if isinstance(error.__cause__, redis.AuthenticationError):
            raise error.__cause__ from None
        # redis-py words any refusal of CLUSTER SLOTS as "Cluster mode is not enabled".
        if isinstance(refusal := error.__cause__ and error.__cause__.__context__, NoPermissionError):
            raise refusal from None
        raise redis.ConnectionError(str(error)) from error
    except IndexError:
        raise redis.ConnectionError("The Redis Cluster has no slots assigned yet.") from None
    return [(shard[0].host, shard[0].port) if shard else None for shard in shards]


def _invalid(problem: str) -> ValueError:
    # A password with an unescaped character can end up in any part of the URL, so no part is quoted.
    return ValueError(f"invalid Redis URL: {problem}")


def _parse(url: str) -> _Target:
    scheme, separator, rest = url.strip().partition("://")
    if not separator or scheme.lower() not in SCHEMES:
        raise _invalid(f"it must start with one of {', '.join(f'{name}://' for name in SCHEMES)}.")
    transport, _, topology = scheme.lower().partition("+")
    if "#" in rest:
        raise _invalid(f"it cannot contain #. {_ESCAPE}")
    rest, _, query = rest.partition("?")
    authority, _, path = rest.partition("/")
    login, _, hosts = authority.rpartition("@")
    try:
        options: dict[str, Any] = parse_url(f"redis://{login}@?{query}")  # type: ignore[no-untyped-call]
    except ValueError:
        raise _invalid(f"the login or the value of an option cannot be read. {_ESCAPE}") from None
    _check_options(query, options, transport, topology)
    options = {name: value for name, value in options.items() if name not in _IGNORED_OPTIONS}
    sentinel_login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}

    if transport == "unix":
        if hosts or not path:
            raise _invalid(f"a socket needs an absolute path, as in unix:///run/redis.sock. {_ESCAPE}")
        return _Target(transport, topology, [], "", {**options, "path": unquote(f"/{path}")}, {})

    nodes = [_address(host, 26379 if topology == "sentinel" else 6379) for host in hosts.split(",")]
    if len(nodes) > 1 and not topology:
        raise _invalid("several hosts need redis+sentinel:// or redis+cluster://.")
    service = ""
    if topology == "sentinel":
        service, _, path = path.partition("/")
        if not service or "@" in service:
            raise _invalid(f"name the service, as in redis+sentinel://host:26379/mymaster. {_ESCAPE}")
    if db := path.strip("/"):
        if not db.isdecimal():
            raise _invalid(f"the database must be a number, as in redis://host:6379/0. {_ESCAPE}")
        options.setdefault("db", int(db))
    if topology == "cluster" and options.pop("db", 0):
        raise _invalid("a Cluster has only database 0. Use a namespace to keep data apart.")
    return _Target(transport, topology, nodes, unquote(service), options, sentinel_login)


def _check_options(query: str, options: dict[str, Any], transport: str, topology: str) -> None:
    known = ["client_name", "db", "password", "username"]
    known += _TLS_OPTIONS if transport == "rediss" else []
    known += ["sentinel_password", "sentinel_username"] if topology == "sentinel" else []
    if parse_qs(query, keep_blank_values=True).keys() - {*known, "decode_responses", *_IGNORED_OPTIONS}:
        tls = "" if transport == "rediss" else " TLS options need rediss://."
        raise _invalid(f"unknown option. This scheme takes {', '.join(known)}.{tls} {_ESCAPE}")
    if options.get("ssl_cert_reqs") not in (None, "none", "optional", "required"):
        raise _invalid("ssl_cert_reqs must be none, optional or required.")


def _address(text: str, default_port: int) -> Address:
    try:
        parts = urlsplit(f"//{text.strip()}")
        host = unquote(parts.hostname or "localhost")
        host.encode("idna")  # The socket module does this too, and raises no OSError for "a..b".
        return host, default_port if parts.port is None else parts.port
    except ValueError:
        raise _invalid(f"write each address as host:port, with a port up to 65535. {_ESCAPE}") from None
