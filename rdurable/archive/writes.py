"""Every change to the archive's rows. Each is made under the namespace's lock, and is safe to repeat."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Table, bindparam, exists, select

from . import tables
from .reads import stamps_of
from .rows import Piece, Rows
from .tables import Name, Row, entries, escaped, generations, runs

_OF_ENDING = (runs, tables.tags, tables.superseded, tables.logs, tables.published)
_OF_GENERATION = (generations, entries)
_EXPIRED_AT_ONCE = 200


class Writer:
    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._namespace = namespace
        self._rows = Rows(namespace)

    def copy(self, pieces: list[Piece]) -> None:
        """Store a page of the queue, in place of any earlier copy of the same items."""
        self._drop_earlier_endings([piece for piece in pieces if "record" in piece])
        self._drop_generations([_generation_of(piece) for piece in pieces if "facts" in piece])
        for piece in pieces:
            self._rows.add(piece)
        for table, rows in self._rows.take().items():
            if rows:
                self._insert(table, rows)
        for piece in pieces:
            if piece["kind"] in ("deletion", "erasure"):
                self.delete(piece["id"], int(piece["stamp"]), alone=piece["kind"] == "deletion")

    def delete(self, run_id: str, stamp: int, *, alone: bool) -> None:
        """Remove the run that was created at `stamp`, and unless `alone` every earlier run of its id."""
        others = [] if alone else stamps_of(self._connection, self._namespace, run_id)
        earlier = [each for each in others if each < stamp]
        self._drop_runs([*earlier, stamp], _OF_ENDING + _OF_GENERATION)

    def expire(self, before: datetime) -> bool:
        """Remove some of what ended before this time. Gives True if there may be more."""
        ended = select(runs.c.stamp).where(runs.c.namespace == self._namespace, runs.c.ended_at < before)
        stamps = list(self._connection.scalars(ended.order_by(runs.c.ended_at).limit(_EXPIRED_AT_ONCE)))
        self._drop_runs(stamps, _OF_ENDING + _OF_GENERATION)
        # An entity never ends, and its earlier generations must not pile up for ever.
        of_live_runs = select(generations.c.stamp, generations.c.generation).where(
            generations.c.namespace == self._namespace,
            generations.c.ended_at < before,
            ~exists().where(runs.c.namespace == self._namespace, runs.c.stamp == generations.c.stamp),
        )
        found = self._connection.execute(of_live_runs.limit(_EXPIRED_AT_ONCE)).all()
        self._drop_generations([(stamp, generation) for stamp, generation in found])
        return _EXPIRED_AT_ONCE in (len(stamps), len(found))

    def _insert(self, table: Table, rows: list[Row]) -> None:
        if self._connection.dialect.name == "sqlite":
            self._connection.execute(table.insert(), rows)
            return
        # psycopg takes longer to parse a large INSERT than all the rest of archiving takes.
        columns = [(column.name, isinstance(column.type, Name)) for column in table.columns]
        names = ", ".join(f'"{name}"' for name, _ in columns)
        driver: Any = self._connection.connection.driver_connection
        with driver.cursor() as cursor, cursor.copy(f"COPY {table.name} ({names}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row([escaped(row[name]) if is_name else row[name] for name, is_name in columns])

    def _drop_earlier_endings(self, pieces: list[Piece]) -> None:
        """There is one if the run was retried, or if a worker died between its commit and telling Redis."""
        stamps = [int(piece["stamp"]) for piece in pieces]
        known = select(runs.c.stamp).where(runs.c.namespace == self._namespace, runs.c.stamp.in_(stamps))
        if again := list(self._connection.scalars(known)):
            self._drop_runs(again, _OF_ENDING)
            self._drop_generations([_generation_of(each) for each in pieces if int(each["stamp"]) in again])

    def _drop_runs(self, stamps: list[int], among: tuple[Table, ...]) -> None:
        for table in among if stamps else ():
            self._connection.execute(
                table.delete().where(table.c.namespace == self._namespace, table.c.stamp.in_(stamps))
            )

    def _drop_generations(self, found: list[tuple[int, int]]) -> None:
        for table in _OF_GENERATION if found else ():
            statement = table.delete().where(
                table.c.namespace == self._namespace,
                table.c.stamp == bindparam("run"),
                table.c.generation == bindparam("number"),
            )
            self._connection.execute(statement, [{"run": run, "number": number} for run, number in found])


def _generation_of(piece: Piece) -> tuple[int, int]:
    return int(piece["stamp"]), piece["generation"]
