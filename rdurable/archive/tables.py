"""The archive's tables. Users query them, so a change here raises VERSION and goes into docs/archive.md."""

import re
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    DateTime,
    Dialect,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    func,
    literal_column,
)

VERSION = 1
# An entry of a PostgreSQL index holds 2,700 bytes, and an id can be longer.
INDEXED_CHARACTERS = 240

Row = dict[str, Any]


def escaped(text: str | None) -> str | None:
    """PostgreSQL cannot store a NUL, so it is written ␀0, and a ␀ is doubled."""
    return text and text.replace("␀", "␀␀").replace("\0", "␀0")


class Name(TypeDecorator[str]):
    """A user's text, which is stored `escaped`."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return escaped(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and re.sub("␀(.)", lambda escape: "\0" if escape[1] == "0" else "␀", value)


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite stores no zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value and not value.tzinfo else value


def beginning(text: ColumnElement[str]) -> ColumnElement[str]:
    """As much of a text as is indexed. SQLite uses the index only if the numbers are in the statement."""
    return func.substr(text, literal_column("1"), literal_column(str(INDEXED_CHARACTERS)))


metadata = MetaData()


def _of_run(name: str, *columns: Column[Any]) -> Table:
    """An id can be used again, so it is the stamp of its creation that names a run."""
    return Table(
        name,
        metadata,
        Column("namespace", Name, primary_key=True),
        Column("stamp", BigInteger, primary_key=True),
        *columns,
    )


about = Table(
    "rdurable_archive",
    metadata,
    Column("version", Integer, nullable=False),
    Column("id", Text, nullable=False),
)

# Large values come last, as SQLite reads a row from its start.
runs = _of_run(
    "rdurable_runs",
    Column("run_id", Name, nullable=False),
    Column("workflow", Name, nullable=False),
    Column("version", BigInteger),
    Column("generation", BigInteger, nullable=False),
    Column("status", Text, nullable=False),
    Column("parent", Name),
    Column("cause_type", Name),
    Column("failed_step", Name),
    Column("created_at", Moment, nullable=False),
    Column("ended_at", Moment, nullable=False),
    Column("record", Text, nullable=False),
    Column("error", Text),
    Column("output", Text),
    Column("input", Text),
)

tags = _of_run("rdurable_tags", Column("tag", Name, primary_key=True))

generations = _of_run(
    "rdurable_generations",
    Column("generation", BigInteger, primary_key=True),
    Column("run_id", Name, nullable=False),
    Column("version", BigInteger),
    Column("began_at", Moment),
    Column("ended_at", Moment, nullable=False),
    Column("input", Text),
)

entries = _of_run(
    "rdurable_entries",
    Column("generation", BigInteger, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("name", Name, nullable=False),
    Column("kind", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("started_at", Moment),
    Column("ended_at", Moment),
    Column("details", Text, nullable=False),
    Column("error", Text),
    Column("output", Text),
)

superseded = _of_run(
    "rdurable_superseded",
    Column("position", Integer, primary_key=True),
    Column("entry", Text, nullable=False),
)

logs = _of_run(
    "rdurable_logs",
    Column("position", Integer, primary_key=True),
    Column("at", Moment, nullable=False),
    Column("level", Text, nullable=False),
    Column("message", Text, nullable=False),
)

published = _of_run(
    "rdurable_published",
    Column("key", Name, primary_key=True),
    Column("value", Text, nullable=False),
)

# The columns that hold stored values, which may refer to blobs.
VALUES = (
    *(runs.c.record, runs.c.input, runs.c.output, runs.c.error, generations.c.input),
    *(entries.c.details, entries.c.output, entries.c.error),
    *(superseded.c.entry, logs.c.message, published.c.value),
)


def _index_for_listing(name: str, *keys: ColumnElement[Any], only: Column[Any] | None = None) -> None:
    """Finds runs by `keys`, newest first. With `only`, it leaves out those that lack that column."""
    where = None if only is None else only.is_not(None)
    columns = (runs.c.namespace, *keys, runs.c.stamp)
    Index(f"rdurable_runs_{name}", *columns, sqlite_where=where, postgresql_where=where)


_index_for_listing("workflow", runs.c.workflow)
_index_for_listing("status", runs.c.status)
_index_for_listing("version", runs.c.version)
_index_for_listing("ended_at", runs.c.ended_at)
_index_for_listing("parent", beginning(runs.c.parent), only=runs.c.parent)
_index_for_listing("cause_type", runs.c.cause_type, only=runs.c.cause_type)
_index_for_listing("failed_step", runs.c.failed_step, only=runs.c.failed_step)
Index("rdurable_runs_run_id", runs.c.run_id, postgresql_using="hash")
Index("rdurable_tags_tag", tags.c.namespace, tags.c.tag, tags.c.stamp)
Index("rdurable_generations_ended_at", generations.c.namespace, generations.c.ended_at)
