"""Turns the pieces that Redis gives into rows. Stored values are copied as they are."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import Table

from ..model.durations import to_datetime
from ..protocol.failures import failure_of
from . import tables
from .tables import Row

Piece = dict[str, Any]  # see lua/ops/archiving.lua


@dataclass
class _Item:
    """What is remembered of an item from one of its pieces to the next."""

    run: Row = field(default_factory=dict)
    fields: set[str] = field(default_factory=set)  # a scan may give a field or an entry twice
    names: set[str] = field(default_factory=set)
    lines: int = 0


class Rows:
    """Gathers rows until they are taken. The pieces of an item must come together, and in order."""

    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._rows: defaultdict[Table, list[Row]] = defaultdict(list)
        self._item = _Item()

    def take(self) -> dict[Table, list[Row]]:
        rows, self._rows = self._rows, defaultdict(list)
        return rows

    def add(self, piece: Piece) -> None:
        key = {"namespace": self._namespace, "stamp": int(piece["stamp"])}
        if "record" in piece:
            self._add_record(key, piece["record"])
        if "facts" in piece:
            self._add_generation(key, piece)
        for name, text in piece["data"].items():
            self._add_field(key, name, text)
        for text in piece["entries"]:
            self._add_entry(key, piece["generation"], from_json(text))
        for text in piece["logs"]:
            self._add_line(key, *from_json(text))
        if "resume" not in piece:
            if run := self._item.run:
                if run["status"] == "failed" and (
                    failure := failure_of(from_json(run["record"]), run["error"])
                ):
                    run["cause_type"], run["failed_step"] = indexed(failure.cause_type), indexed(failure.step)
                self._rows[tables.runs].append(run)
            self._item = _Item()

    def _add_record(self, key: Row, text: str) -> None:
        record = from_json(text)
        self._item.run = {
            **key,
            "run_id": record["id"],
            "workflow": record["workflow"],
            "version": record["version"] or None,
            "generation": record["generation"],
            "status": record["ended"],
            "parent": record.get("parent"),
            "cause_type": None,
            "failed_step": None,
            "created_at": to_datetime(record["created"]),
            "ended_at": to_datetime(record["updated"]),
            "record": text,
            "error": None,
            "output": None,
            "input": None,
        }
        self._rows[tables.tags] += [{**key, "tag": tag} for tag in set(record.get("tags", ()))]

    def _add_generation(self, key: Row, piece: Piece) -> None:
        # Of one that ended before the archive was switched on, Redis has only the journal.
        facts = from_json(piece["facts"]) if piece["facts"] else {"ended": int(piece["queued"]) // 1000}
        self._rows[tables.generations].append(
            {
                **key,
                "generation": piece["generation"],
                "run_id": piece["id"],
                "version": facts.get("version"),
                "began_at": _moment(facts.get("began")),
                "ended_at": _moment(facts["ended"]),
                "input": piece["input"] or None,
            }
        )

    def _add_field(self, key: Row, name: str, text: str) -> None:
        if name in self._item.fields:
            return
        self._item.fields.add(name)
        if name in ("input", "output", "error"):
            self._item.run[name] = text
        elif name.startswith("="):
            self._rows[tables.published].append({**key, "key": name[1:], "value": text})
        elif name.startswith("~"):
            self._rows[tables.superseded].append({**key, "position": int(name[1:]), "entry": text})

    def _add_entry(self, key: Row, generation: int, entry: dict[str, Any]) -> None:
        if entry["name"] in self._item.names:
            return
        self._item.names.add(entry["name"])
        error, output = entry.pop("error", None), entry.pop("output", None)
        self._rows[tables.entries].append(
            {
                **key,
                "generation": generation,
                "position": len(self._item.names),
                "name": entry.pop("name"),
                "kind": entry.pop("kind"),
                "status": entry.pop("status"),
                "started_at": _moment(entry.get("started")),
                "ended_at": _moment(entry.get("ended")),
                "details": to_json(entry).decode(),
                "error": error or None,
                "output": output or None,
            }
        )

    def _add_line(self, key: Row, at: int, level: str, message: Any) -> None:
        self._item.lines += 1
        line = {"position": self._item.lines, "at": to_datetime(at), "level": level}
        self._rows[tables.logs].append({**key, **line, "message": to_json(message).decode()})


def indexed(text: str | None) -> str | None:
    return text and text[: tables.INDEXED_CHARACTERS]


def _moment(ms: float | None) -> datetime | None:
    return None if ms is None else to_datetime(int(ms))
