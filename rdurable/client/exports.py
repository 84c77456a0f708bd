"""Exports a run's history, or those of many runs while holding only a few in memory."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any, TypeAlias

from pydantic_core import to_json

from ..model import codec
from ..model.errors import RunNotFoundError
from ..model.minted import hide
from ..store.archive import OneArchivedRun
from ..store.runs import Runs
from .core import Client
from .listing import ArchivedId

History: TypeAlias = dict[str, Any]
Export: TypeAlias = Callable[[str], Awaitable[History | None]]

EXPORT_FORMAT = 1
_MOST_RUNS, _MOST_BYTES = 8, 4 * 2**20  # at once


async def history_of(client: Client, run_id: str) -> History:
    runs = _source(client, run_id)
    found = await runs.info(run_id, exact=True)
    entries = await runs.journal(run_id, found["record"]["generation"], exact=True)
    private = ("token", "owner", "commits", "watchers", "warm", "archive")
    history = {
        "format": EXPORT_FORMAT,
        "run": {key: value for key, value in found["record"].items() if key not in private},
        "input": found["input"] or None,
        "output": found["output"] or None,
        "error": found["error"] or None,
        "journal": sorted(entries, key=lambda entry: (entry.get("n", float("inf")), entry["name"])),
    }
    if "superseded" in found["record"]:
        history["superseded"] = await runs.superseded(run_id)
    exported: dict[str, Any] = codec.decode(hide(to_json(history).decode()))
    return exported


def _source(client: Client, run_id: str) -> Runs | OneArchivedRun:
    store = client.store()
    return store.archive.run_at(run_id.stamp) if isinstance(run_id, ArchivedId) else store.runs


async def histories(ids: AsyncIterator[str], export: Export) -> AsyncGenerator[History, None]:
    """What `export` gives for each id, in order. A run that has been removed meanwhile is left out.

    A run's size is known only once it is read, so the latest ones decide how many are read together.
    """
    at_once = 1
    while some := await _take(ids, at_once):
        largest = 1
        for outcome in await asyncio.gather(*map(export, some), return_exceptions=True):
            if isinstance(outcome, dict):
                largest = max(largest, len(to_json(outcome)))
                yield outcome
            elif outcome is not None and not isinstance(outcome, RunNotFoundError):
                raise outcome
        at_once = max(1, min(_MOST_RUNS, _MOST_BYTES // largest))


async def _take(ids: AsyncIterator[str], count: int) -> list[str]:
    some: list[str] = []
    while len(some) < count and (run_id := await anext(ids, None)) is not None:
        some.append(run_id)
    return some
