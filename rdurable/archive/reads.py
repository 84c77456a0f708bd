"""Reads archived runs, in the shapes that Redis gives. Stored values come back as they were copied."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json
from sqlalchemy import ColumnElement, Connection, RowMapping, Select, Table, exists, func, literal, select

from ..model.durations import to_datetime
from ..protocol.records import Entry
from ..protocol.replies import StoredLogLine, StoredRun
from . import tables
from .rows import indexed
from .tables import beginning, entries, runs, tags

_FEW = 2_000  # runs; a filter that matches no more is answered from its index alone
_ENDINGS = {"completed", "failed", "cancelled"}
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
        filters = _filters(wanted)
        query = select(*(_OUTLINE + _PAYLOADS if payloads else _OUTLINE))
        query = query.where(runs.c.namespace == self._namespace, *filters)
        order, tagged = runs.c.stamp, wanted.get("tags", [])
        candidates = [self._matching(each) for each in filters] + [self._tagged(tag) for tag in tagged]
        # One filter's index is in order already, but for that of the endings. Otherwise a planner may walk
        # all of a common value's runs to find a rare one's.
        few = self._fewest(candidates) if len(candidates) > 1 or "ended_since" in wanted else None
        if few is not None:
            query = query.where(runs.c.stamp.in_(few))
        elif tagged:
            first = tags.alias("first")
            same_run = (first.c.namespace == runs.c.namespace) & (first.c.stamp == runs.c.stamp)
            query = query.join_from(first, runs, same_run).where(first.c.tag == tagged[0])
            order, tagged = first.c.stamp, tagged[1:]
        for tag in tagged:
            query = query.where(exists(self._tagged(tag).where(tags.c.stamp == runs.c.stamp)))
        if before is not None:
            query = query.where(order < before)
        if "since" in wanted:
            query = query.where(order >= int(wanted["since"]) * 1000)
        found = self._connection.execute(query.order_by(order.desc()).limit(min(count, 2**31) + 1))
        page = [_stored_run(row) for row in found.mappings()]
        return page[:count], page[count - 1]["record"]["stamp"] if len(page) > count else None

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

    def _matching(self, condition: ColumnElement[bool]) -> Select[Any]:
        return select(runs.c.stamp).where(runs.c.namespace == self._namespace, condition)

    def _tagged(self, tag: str) -> Select[Any]:
        return select(tags.c.stamp).where(tags.c.namespace == self._namespace, tags.c.tag == tag)

    def _fewest(self, candidates: list[Select[Any]]) -> list[int] | None:
        """All the stamps of the first of these that has few."""
        for query in candidates:
            counted = select(func.count()).select_from(query.limit(_FEW + 1).subquery())
            if self._connection.execute(counted).scalar_one() <= _FEW:
                return list(self._connection.scalars(query))
        return None


def stamps_of(connection: Connection, namespace: str, run_id: str) -> list[int]:
    """Every archived run of an id. With the namespace in the query, SQLite would walk all of its runs."""
    same_id = connection.execute(select(runs.c.namespace, runs.c.stamp).where(runs.c.run_id == run_id))
    return [row.stamp for row in same_id if row.namespace == namespace]


def _filters(wanted: Mapping[str, Any]) -> list[ColumnElement[bool]]:
    filters: list[ColumnElement[bool]] = []
    if "parent" in wanted:
        parent = wanted["parent"]
        begins_alike = beginning(runs.c.parent) == beginning(literal(parent, tables.Name))
        filters.append(begins_alike & (runs.c.parent == parent))
    filters += [
        runs.c[name] == indexed(wanted[name]) for name in ("cause_type", "failed_step") if name in wanted
    ]
    if "ended_since" in wanted:
        filters.append(runs.c.ended_at >= to_datetime(int(wanted["ended_since"])))
    if not _ENDINGS <= (statuses := {str(each) for each in wanted.get("statuses", _ENDINGS)}):
        filters.append(runs.c.status.in_(statuses & _ENDINGS))
    filters += [runs.c[name] == wanted[name] for name in ("workflow", "version") if name in wanted]
    return filters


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
