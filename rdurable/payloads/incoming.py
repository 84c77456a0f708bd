"""Which fields of what Redis gives back may be sealed. They are opened in place."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, cast

from pydantic_core import to_json

from ..model.errors import PayloadUnavailableError, StoreUnavailableError
from ..protocol.records import WORDS, Entry, Record, SealedWords
from ..protocol.replies import StoredRun
from .envelopes import is_in
from .layer import Payloads
from .transfers import Patience

_VALUES = ("input", "output", "error", "match")
_AT_ONCE = 500


def is_sealed(entry: Entry) -> bool:
    return (
        ("output" in entry and is_in(entry["output"]))
        or ("error" in entry and is_in(entry["error"]))
        or ("match" in entry and is_in(entry["match"]))
        or ("label" in entry and isinstance(entry["label"], list))
        or ("message" in entry and isinstance(entry["message"], list))
        or ("expects" in entry and isinstance(entry["expects"], list))  # a `refused` comes only with this
    )


def has_sealed_reason(record: Record) -> bool:
    return "cancel" in record and isinstance(record["cancel"]["reason"], list)


class Opener:
    """Raises PayloadUnavailableError, or StoreUnavailableError if a client's blob store is away.

    One that is `for_display` raises neither. It puts a few words, such as "encrypted", in the value's place.
    """

    def __init__(self, payloads: Payloads, *, for_display: bool) -> None:
        self._payloads = payloads
        self._for_display = for_display

    async def value(self, stored: str, *, is_error: bool = False) -> str:
        if not self._for_display:
            return await self._payloads.open(stored)
        try:
            return await self._payloads.open(stored, Patience.ONE_TRY)
        except PayloadUnavailableError as error:
            why = error.summary
        except StoreUnavailableError:
            why = "blob store unavailable"
        return to_json({"type": why, "message": ""} if is_error else why).decode()

    def words(self, stored: str | SealedWords) -> str:
        try:
            return self._payloads.open_words(stored)
        except PayloadUnavailableError as error:
            if self._for_display:
                return error.summary
            raise

    def record(self, record: Record) -> None:
        if "cancel" in record:
            record["cancel"]["reason"] = self.words(record["cancel"]["reason"])

    async def entries(self, entries: Iterable[Entry]) -> None:
        await self.fields(cast(dict[str, Any], entry) for entry in entries if is_sealed(entry))

    async def run(self, described: StoredRun) -> StoredRun:
        await self.runs([described])
        return described

    async def runs(self, described: list[StoredRun]) -> None:
        holders: list[Any] = []
        for run in described:
            self.record(run["record"])
            holders += [run, *(entry for entry in run["open"] if is_sealed(entry))]
        await self.fields(holders)

    async def fields(self, holders: Iterable[dict[str, Any]]) -> None:
        """Open the `input`, `output`, `error`, `match` and words that any of them has."""
        sealed = []
        for holder in holders:
            for field in WORDS:
                if field in holder:
                    holder[field] = self.words(holder[field])
            sealed += [(holder, field) for field in _VALUES if is_in(holder.get(field))]
        for at in range(0, len(sealed), _AT_ONCE):
            await _all([self._open_field(holder, field) for holder, field in sealed[at : at + _AT_ONCE]])

    async def _open_field(self, holder: dict[str, Any], field: str) -> None:
        holder[field] = await self.value(holder[field], is_error=field == "error")


async def _all(jobs: list[Coroutine[Any, Any, None]]) -> None:
    """Leaves none running when it raises."""
    if len(jobs) == 1:
        return await jobs[0]
    for outcome in await asyncio.gather(*jobs, return_exceptions=True):
        if outcome is not None:
            raise outcome
