"""Fetches the values that were too large for a worker's inbox, and keeps each run's messages in order."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias

from ..model.errors import RDurableError
from ..protocol.messages import EntryChanged, EntryStored, RecordChanged, RunMessage, Snapshot, StillOwned
from .owned import OwnedRun, Phase
from .services import Services

_AT_ONCE = 32  # so that the results of a map share round trips

_Whole: TypeAlias = Snapshot | EntryChanged | RecordChanged | StillOwned


def _if_whole(message: RunMessage) -> _Whole | None:
    if isinstance(message, Snapshot):
        return None if message.input is True or message.entries is False else message
    return None if isinstance(message, EntryStored) else message


class Fetcher:
    """A run gets only whole messages. Those that come during a fetch wait behind it."""

    def __init__(self, services: Services, spawn: Callable[[Coroutine[Any, Any, None]], None]) -> None:
        self._services = services
        self._spawn = spawn
        self._waiting: dict[OwnedRun, deque[RunMessage]] = {}

    def deliver(self, run: OwnedRun, message: RunMessage) -> None:
        if run in self._waiting:
            self._waiting[run].append(message)
        elif whole := _if_whole(message):
            run.on_message(whole)
        else:
            self._waiting[run] = deque([message])
            self._spawn(self._catch_up(run))

    async def _catch_up(self, run: OwnedRun) -> None:
        waiting = self._waiting[run]
        try:
            while waiting:
                next_few = [waiting.popleft() for _ in range(min(len(waiting), _AT_ONCE))]
                messages = await asyncio.gather(*(self._complete(run, message) for message in next_few))
                if run.phase is Phase.DROPPED:
                    return
                for message in filter(None, messages):
                    run.on_message(message)
                self._services.turns.take_soon()
        except RDurableError:
            run.hand_back()
        finally:
            del self._waiting[run]

    async def _complete(self, run: OwnedRun, message: RunMessage) -> _Whole | None:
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
