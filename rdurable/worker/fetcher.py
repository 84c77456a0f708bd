"""Fetches values that were too large for a worker's inbox, opens sealed ones, and keeps a run's order."""

import asyncio
from collections import deque
from typing import TypeAlias

from ..model.errors import PayloadUnavailableError, RDurableError
from ..payloads.envelopes import is_in
from ..payloads.incoming import Opener, has_sealed_reason, is_sealed
from ..protocol.messages import EntryChanged, EntryStored, RecordChanged, RunMessage, Snapshot, StillOwned
from ..protocol.records import VOID
from .owned import OwnedRun
from .phases import DROPPED
from .services import Services

_AT_ONCE = 32  # so that the results of a map share round trips

_Whole: TypeAlias = Snapshot | EntryChanged | RecordChanged | StillOwned


def _if_whole(message: RunMessage) -> _Whole | None:
    if type(message) is EntryChanged:
        return None if is_sealed(message.entry) else message
    if type(message) is Snapshot:
        record, input, entries = message
        if input is True or entries is False:
            return None
        needs_opening = (
            is_in(input) or has_sealed_reason(record) or (entries and any(map(is_sealed, entries)))
        )
        return None if needs_opening else message
    if type(message) is RecordChanged and has_sealed_reason(message.record):
        return None
    return None if type(message) is EntryStored else message


class Fetcher:
    """A run gets only whole messages. Those that come during a fetch wait behind it."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._opener = Opener(services.payloads, for_display=False)
        self._waiting: dict[OwnedRun, deque[RunMessage]] = {}

    def deliver(self, run: OwnedRun, message: RunMessage) -> None:
        if run in self._waiting:
            self._waiting[run].append(message)
        elif whole := _if_whole(message):
            run.on_message(whole)
        else:
            self._waiting[run] = deque([message])
            self._services.spawn(self._catch_up(run))

    async def _catch_up(self, run: OwnedRun) -> None:
        waiting = self._waiting[run]
        try:
            while waiting:
                next_few = [waiting.popleft() for _ in range(min(len(waiting), _AT_ONCE))]
                messages = await asyncio.gather(*(self._complete(run, message) for message in next_few))
                if run.phase is DROPPED:
                    return
                for message in filter(None, messages):
                    run.on_message(message)
                self._services.turns.take_soon()
        except PayloadUnavailableError as error:
            run.on_unreadable(error)
        except RDurableError:
            run.hand_back()
        finally:
            del self._waiting[run]

    async def _complete(self, run: OwnedRun, message: RunMessage) -> _Whole | None:
        whole = await self._fetch(run, message)
        if isinstance(whole, EntryChanged):
            await self._opener.entries([whole.entry])
        elif isinstance(whole, RecordChanged):
            self._opener.record(whole.record)
        elif isinstance(whole, Snapshot):
            return await self._open_snapshot(run, whole)
        return whole

    async def _open_snapshot(self, run: OwnedRun, snapshot: Snapshot) -> Snapshot:
        record, input, entries = snapshot.record, snapshot.input, snapshot.entries or []
        if run.current_pass is not None:  # it has the rest already
            entries = [entry for entry in entries if entry.get("n", 0) > run.arrived]
        elif isinstance(input, str):
            input = await self._opener.value(input)
        self._opener.record(record)
        # The values of a void entry are never read, so a retry gets past one whose blob is lost.
        await self._opener.entries(entry for entry in entries if entry["status"] not in VOID)
        return Snapshot(record, input, entries)

    async def _fetch(self, run: OwnedRun, message: RunMessage) -> _Whole | None:
        store = self._services.store
        if isinstance(message, Snapshot):
            record, input, entries = message
            if entries is False:
                entries = await store.read_journal(run.id, run.generation)
            if input is True and run.current_pass is None:
                input = await store.fetch_input(run.id, run.claim)
            return Snapshot(record, input, entries)
        if not isinstance(message, EntryStored):
            return message
        entry = await store.fetch_entry(run.id, run.claim, message.name)
        if entry and entry.get("n") == message.number:
            return EntryChanged(run.id, run.claim, message.number, entry)
        # The entry has changed since, or a failover has lost it.
        self._services.ask_for_snapshot(run.id, run.claim)
        return None
