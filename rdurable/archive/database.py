"""Connections to the archive, its lock and its version. Every call here blocks."""

import math
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, NullPool, create_engine, func, inspect, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from ..model.errors import StoreFormatError, StoreUnavailableError
from ..model.settings import Settings, redact
from . import tables


class Opened(NamedTuple):
    """A transaction, and the id that the database was given when its tables were made."""

    connection: Connection
    id: str


class Database:
    """With `pooled` it keeps its connection until `close`. Otherwise it holds nothing between calls."""

    def __init__(self, settings: Settings, *, pooled: bool = False) -> None:
        assert settings.archive
        self.namespace = settings.namespace
        self._patience_ms = settings.request_timeout
        self._engine = _engine(settings.archive, settings.request_timeout, pooled)
        self._is_sqlite = self._engine.dialect.name == "sqlite"
        url = self._engine.url
        self._file = (
            Path(url.database or "").absolute() if self._is_sqlite and "uri" not in url.query else None
        )
        self.name = str(self._file or redact(settings.archive))

    @contextmanager
    def reading(self) -> Iterator[Opened | None]:
        """One snapshot of the archive, or None if nothing has made its tables yet."""
        if self._file and not self._file.exists():  # connecting would leave an empty one at a mistyped path
            yield None
            return
        with self._connected() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {self._patience_ms}")
            yield Opened(connection, self._checked_id(connection)) if _has_tables(connection) else None

    @contextmanager
    def writing(self) -> Iterator[Opened]:
        """A transaction that holds the namespace's lock, so that its writers follow one another."""
        with self._connected() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")  # so that no reader holds it up
                connection.exec_driver_sql("PRAGMA synchronous = FULL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # The last of these frees the lock of a worker that has frozen.
                connection.exec_driver_sql(
                    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
                    f"SET LOCAL lock_timeout = {self._patience_ms}; "
                    f"SET LOCAL idle_in_transaction_session_timeout = {3 * self._patience_ms}"
                )
                _lock(connection, f"namespace {self.namespace}")
            if not _has_tables(connection):
                self._make_tables(connection)
            yield Opened(connection, self._checked_id(connection))
            connection.commit()

    def not_the_namespaces(self) -> StoreUnavailableError:
        return StoreUnavailableError(
            f"namespace {self.namespace} is archived in another database than {self.name}. Correct the "
            "`archive` setting, or run `rdurable archive adopt` to use this one from now on."
        )

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _connected(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (DBAPIError, self._engine.dialect.loaded_dbapi.Error) as error:  # COPY raises the driver's own
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0].rstrip(".")
            raise StoreUnavailableError(f"the archive at {self.name} is unavailable: {cause}.") from None

    def _make_tables(self, connection: Connection) -> None:
        if not self._is_sqlite:
            _lock(connection, "tables")  # another namespace may be making them
            # A lookup of the table's name could be answered from before the wait.
            if tables.about.name in inspect(connection).get_table_names():
                return
        tables.metadata.create_all(connection)
        connection.execute(tables.about.insert(), {"version": tables.VERSION, "id": secrets.token_hex(8)})

    def _checked_id(self, connection: Connection) -> str:
        version, id = connection.execute(select(tables.about.c.version, tables.about.c.id)).one()
        if version > tables.VERSION:
            raise StoreFormatError(
                f"the archive at {self.name} has version {version} of the tables, and this release knows "
                f"only version {tables.VERSION}. Upgrade rdurable."
            )
        return str(id)


def check_settings(settings: Settings) -> None:
    """Raise now if the URL cannot be used. It does no I/O."""
    try:
        Database(settings)
    except (ArgumentError, ValueError):  # their messages may quote the password
        raise ValueError(
            "bad setting archive: it has a bad host, port or option. In a password, write @ as %40."
        ) from None


def _has_tables(connection: Connection) -> bool:
    return inspect(connection).has_table(tables.about.name)


def _lock(connection: Connection, what: str) -> None:
    connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(f"rdurable {what}".encode()))))


def _engine(address: str, patience_ms: int, pooled: bool) -> Engine:
    url = make_url(address)
    arguments: dict[str, Any]
    if url.get_backend_name() == "sqlite":
        arguments = {"timeout": patience_ms / 1000, "isolation_level": None}
    else:
        url = url.set(drivername="postgresql+psycopg")
        seconds = math.ceil(patience_ms / 1000)
        defaults = {"connect_timeout": seconds, "keepalives_idle": seconds, "tcp_user_timeout": patience_ms}
        arguments = {name: value for name, value in defaults.items() if name not in url.query}
        arguments["prepare_threshold"] = None  # a pooler may give each transaction another connection
    pool: dict[str, Any] = {"pool_size": 1, "pool_pre_ping": True} if pooled else {"poolclass": NullPool}
    engine = create_engine(url, connect_args=arguments, hide_parameters=True, **pool)
    # Many rows to a statement. A driver gives up the GIL at each, and a busy worker is slow to give it back.
    engine.dialect.use_insertmanyvalues_wo_returning = True
    return engine
