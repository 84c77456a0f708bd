"""Finds the newest archived runs that match some filters.

A planner cannot know which filter is the rare one, and SQLite's may sort every run of a common one. So this
samples each filter's index, walks the sparsest from its newest end, and checks the others for each run there.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, FromClause, Select, Table, func, literal, select

from ..model.durations import to_datetime
from .rows import indexed
from .tables import Name, beginning, runs, tags

_SAMPLE = 1_000  # runs
_SORTED = 20_000  # the most runs that are sorted, since the index of endings is not in the order of creation
_ENDINGS = {"completed", "failed", "cancelled"}


class _Filter(NamedTuple):
    table: Table
    holds: Callable[[FromClause], ColumnElement[bool]]  # given that table or an alias of it


_ANY_RUN = _Filter(runs, lambda table: table.c.stamp.is_not(None))


class Search:
    """Among the runs that were created before the stamp `before`. `wanted` is a `RunFilter`."""

    def __init__(
        self, connection: Connection, namespace: str, wanted: Mapping[str, Any], before: int | None
    ) -> None:
        self._connection = connection
        self._namespace = namespace
        self._wanted = wanted
        self._before = before

    def stamps(self, count: int) -> list[int]:
        """Those of up to `count` matches, newest first."""
        filters = _filters(self._wanted)
        statuses = {str(each) for each in self._wanted.get("statuses", _ENDINGS)} & _ENDINGS
        if statuses == _ENDINGS:
            return self._walk(filters, count)
        found = [self._walk([*filters, _equal(runs, "status", each)], count) for each in statuses]
        return sorted((stamp for some in found for stamp in some), reverse=True)[:count]

    def _walk(self, filters: list[_Filter], count: int) -> list[int]:
        reach = {each: self._reach(each) for each in filters} if len(filters) > 1 else {}
        leader = min(filters, key=lambda each: reach.get(each, 0), default=_ANY_RUN)
        stamp: ColumnElement[int] = leader.table.c.stamp
        if "ended_since" in self._wanted:
            since = to_datetime(int(self._wanted["ended_since"]))
            ended = _Filter(runs, lambda table: table.c.ended_at >= since)
            filters = [*filters, ended]
            if self._has_few(ended) and self._reach(leader):
                leader, stamp = ended, runs.c.stamp + 0  # the sum keeps a planner off the index of stamps
        query = self._newest(leader, stamp)
        for each in filters:
            if each is not leader:
                other = each.table.alias()
                same_run = (other.c.namespace == self._namespace) & (other.c.stamp == leader.table.c.stamp)
                # The offset keeps PostgreSQL from making this a join, which would walk the other index too.
                check = select(other.c.stamp).where(same_run, each.holds(other)).offset(0)
                query = query.where(check.exists())
        return list(self._connection.scalars(query.limit(count)))

    def _newest(self, wanted: _Filter, stamp: ColumnElement[int]) -> Select[Any]:
        query = self._matching(wanted).order_by(stamp.desc())
        if self._before is not None:
            query = query.where(stamp < self._before)
        if "since" in self._wanted:
            query = query.where(stamp >= int(self._wanted["since"]) * 1000)
        return query

    def _matching(self, wanted: _Filter) -> Select[Any]:
        table = wanted.table
        return select(table.c.stamp).where(table.c.namespace == self._namespace, wanted.holds(table))

    def _reach(self, wanted: _Filter) -> int:
        """How far back a sample of its runs goes, which is further for a rare one. 0 if it has fewer."""
        newest = self._newest(wanted, wanted.table.c.stamp)
        return int(self._connection.scalar(newest.offset(_SAMPLE).limit(1)) or 0)

    def _has_few(self, wanted: _Filter) -> bool:
        some = self._matching(wanted).limit(_SORTED + 1).subquery()
        return self._connection.execute(select(func.count()).select_from(some)).scalar_one() <= _SORTED


def _equal(table: Table, column: str, value: object) -> _Filter:
    return _Filter(table, lambda each: each.c[column] == value)


def _child_of(parent: str) -> _Filter:
    whole = literal(parent, Name)

    def holds(table: FromClause) -> ColumnElement[bool]:
        column = table.c.parent
        # Given a plain equality, SQLite puts the value in the column's place and then finds no index.
        return column.is_not(None) & (beginning(column) == beginning(whole)) & (column.concat("") == whole)

    return _Filter(runs, holds)


def _filters(wanted: Mapping[str, Any]) -> list[_Filter]:
    """Those that have an index in the order of creation, apart from the status."""
    filters = [_equal(tags, "tag", tag) for tag in wanted.get("tags", [])]
    if "parent" in wanted:
        filters.append(_child_of(wanted["parent"]))
    for name in ("cause_type", "failed_step"):
        if name in wanted:
            filters.append(_equal(runs, name, indexed(wanted[name])))
    return filters + [_equal(runs, name, wanted[name]) for name in ("workflow", "version") if name in wanted]
