"""Applies the entries of the ingest stream, of which the whole namespace has one."""

from functools import partial
from typing import Any, NamedTuple

from pydantic_core import to_json

from ..model.settings import Settings
from ..payloads.layer import Payloads
from ..protocol.replies import Ingested
from .batcher import MAX_BYTES, MAX_OPS, Batcher
from .carrier import Carrier
from .link import Link
from .requests import Request
from .trouble import Trouble


class Rejection(NamedTuple):
    """Sets an entry aside. `fields` is what is kept of it, as JSON."""

    reason: str
    fields: str

    async def sealed(self, payloads: Payloads) -> "Rejection":
        """Any field may hold a value, under a misspelt name."""
        sealed = payloads.seal_words(self.fields)
        return self if isinstance(sealed, str) else Rejection(self.reason, to_json(sealed).decode())


class Prepared(NamedTuple):
    """An entry, ready to be applied."""

    id: str
    action: Request | Rejection
    fields: str | None = None  # those of its Rejection, should another partition refuse it


class IngestStore:
    """It waits out any outage, and notes in `trouble` what holds it up."""

    def __init__(self, settings: Settings, trouble: Trouble, carrier: Carrier) -> None:
        link = Link(settings, admits=False, writes=True)  # a full Redis has admitted the entries already
        link.trouble = trouble
        self._batcher = Batcher(link, None, on_bundle=partial(carrier.carry, 0))

    async def apply(self, entries: list[Prepared], size: int) -> Ingested:
        """Apply and delete entries, in order, as far as one script goes. `size` is their bytes."""
        # Looking ahead loads the next entry, which a script that handles a large one has no time for.
        look_ahead = [MAX_OPS, MAX_BYTES] if size <= MAX_BYTES else False
        sent = [(entry.id, _encode(entry.action), entry.fields or False) for entry in entries]
        done, applied, refusal, *until = await self._batcher.call("ingest", sent, look_ahead)
        return Ingested(done, applied, refusal or None, until[0] if until and until[0] else None)

    async def close(self) -> None:
        await self._batcher.close()


def _encode(action: Request | Rejection) -> list[Any]:
    return ["reject", *action] if isinstance(action, Rejection) else [*action.operation()]
