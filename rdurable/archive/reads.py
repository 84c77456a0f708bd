"""Reads archived runs, in the shapes that Redis gives. Stored values come back as they were copied."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Connection, RowMapping, Select, Table, select

from ..protocol.records import Entry
from ..protocol.replies import StoredLogLine, StoredRun
from . import tables
from .search import Search
from .tables import entries, runs

_AT_ONCE = 500  # runs to a statement
_OUTLINE = (runs.c.record, runs.c.status, runs.c.error)
_PAYLOADS = (runs.c.input, runs.c.output)


class Reader:
    """One snapshot of a namespace. A run is named by its stamp, which `latest` gives for an id."""

    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._namespace = namespace

    def latest(self, run_id: str) -> int | None:
        return max(stamps_of(self._connection, self._namespace, run_id), default=None)

    def has(self, stamp: int) -> bool:
        return bool(self._rows(runs, stamp, select(runs.c.stamp)))

    def run(self, stamp: int, *, payloads: bool) -> StoredRun:
        columns = _OUTLINE + _PAYLOADS if payloads else _OUTLINE
        return _stored_run(self._rows(runs, stamp, select(*columns))[0])

    def outcome(self, stamp: int) -> tuple[Any, str]:
        """The status, and the output or the error."""
        row = self._rows(runs, stamp, select(runs.c.status, runs.c.output, runs.c.error))[0]
        return row["status"], row["output" if row["status"] == "completed" else "error"]

    def value(self, stamp: int, key: str) -> str | None:
        table = tables.published
        found = self._rows(table, stamp, select(table.c.value).where(table.c.key == key))
        return found[0]["value"] if found else None

    def journal(self, stamp: int, generation: int | None) -> list[Entry]:
        generation = generation or self._rows(runs, stamp, select(runs.c.generation))[0]["generation"]
        found = self._rows(entries, stamp, select(entries).where(entries.c.generation == generation))
        return [_entry(row) for row in found]

    def superseded(self, stamp: int) -> list[Entry]:
        table = tables.superseded
        found = self._rows(table, stamp, select(table.c.entry).order_by(table.c.position))
        return [from_json(row["entry"]) for row in found]

    def logs(self, stamp: int) -> list[StoredLogLine]:
        found = self._rows(tables.logs, stamp, select(tables.logs).order_by(tables.logs.c.position))
        return [
            StoredLogLine(round(row["at"].timestamp() * 1000), row["level"], from_json(row["message"]))
            for row in found
        ]

    def page(
        self, wanted: Mapping[str, Any], count: int, before: int | None, *, payloads: bool
    ) -> tuple[list[StoredRun], str | None]:
        """The newest matches that were created before this stamp, and the stamp to go on from if any."""
        stamps = Search(self._connection, self._namespace, wanted, before).stamps(min(count, 2**31) + 1)
        shown, page = stamps[:count], []
        query = select(*(_OUTLINE + _PAYLOADS if payloads else _OUTLINE)).order_by(runs.c.stamp.desc())
        for at in range(0, len(shown), _AT_ONCE):
            some = (runs.c.namespace == self._namespace) & runs.c.stamp.in_(shown[at : at + _AT_ONCE])
            page += [_stored_run(row) for row in self._connection.execute(query.where(some)).mappings()]
        return page, str(shown[-1]) if len(stamps) > count else None

    def find_all(self, pattern: re.Pattern[str], marker: str) -> set[str]:
        """Every match in the stored values that hold `marker`. It reads the whole namespace."""
        found: set[str] = set()
        for column in tables.VALUES:
            holds = column.contains(marker, autoescape=True)
            query = select(column).where(column.table.c.namespace == self._namespace, holds)
            for text in self._connection.scalars(query.execution_options(yield_per=100)):
                found.update(pattern.findall(text))
        return found

    def _rows(self, table: Table, stamp: int, query: Select[Any]) -> list[RowMapping]:
        query = query.where(table.c.namespace == self._namespace, table.c.stamp == stamp)
        return list(self._connection.execute(query).mappings())


def stamps_of(connection: Connection, namespace: str, run_id: str) -> list[int]:
    """Every archived run of an id. With the namespace in the query, SQLite would walk all of its runs."""
    same_id = connection.execute(select(runs.c.namespace, runs.c.stamp).where(runs.c.run_id == run_id))
    return [row.stamp for row in same_id if row.namespace == namespace]


def _stored_run(row: RowMapping) -> StoredRun:
    return StoredRun(
        record=from_json(row["record"]),
        status=row["status"],
        input=row.get("input") or False,
        output=row.get("output") or False,
        error=row["error"] or False,
        open=[],
        archived=True,
    )


def _entry(row: RowMapping) -> Entry:
    columns = {name: row[name] for name in ("name", "kind", "status", "output", "error") if row[name]}
    entry: Entry = from_json(row["details"]) | columns
    return entry
