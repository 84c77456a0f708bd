"""Fetches the values that were too large for a worker's inbox, and keeps each run's messages in order."""

import asyncio
from collections import deque
from typing import TYPE_CHECKING, Any

from ..model.errors import RDurableError
from ..store.journal import read_journal
from ..store.lane import Lane
from .owned import OwnedRun

if TYPE_CHECKING:
    from .tenure import Tenure

Message = list[Any]


def _is_whole(message: Message) -> bool:
    if message[0] == "snapshot":
        _, _, input, entries = message
        return input is not True and entries is not False
    return bool(message[0] != "stored")


class Fetcher:
    """A run gets only whole messages. Those that come during a fetch wait behind it."""

    def __init__(self, tenure: "Tenure", reader: Lane) -> None:
        self._tenure = tenure
        self._reader = reader
        self._waiting: dict[OwnedRun, deque[Message]] = {}

    def deliver(self, run: OwnedRun, message: Message) -> None:
        if run in self._waiting:
            self._waiting[run].append(message)
        elif _is_whole(message):
            run.on_message(message)
        else:
            self._waiting[run] = deque([message])
            self._tenure.spawn(self._catch_up(run))

    async def _catch_up(self, run: OwnedRun) -> None:
        waiting = self._waiting[run]
        try:
            while waiting:
                # Several at once, so that a map's results share round trips.
                next_few = [waiting.popleft() for _ in range(min(len(waiting), 32))]
                messages = await asyncio.gather(*(self._complete(run, message) for message in next_few))
                if self._tenure.runs.get(run.id) is not run:
                    return
                for message in filter(None, messages):
                    run.on_message(message)
                self._tenure.take_turns_soon()
        except RDurableError:
            run.hand_back()
        finally:
            del self._waiting[run]

    async def _complete(self, run: OwnedRun, message: Message) -> Message | None:
        if _is_whole(message):
            return message
        if message[0] == "snapshot":
            _, record, input, entries = message
            if entries is False:
                entries = await read_journal(self._reader, run.id, run.generation)
            if input is True and run.execution is None:
                found = await self._reader.call("fetch", run.id, run.token, False)
                if not found:
                    run.hand_back()
                    return None
                (input,) = found
            return ["snapshot", record, input, entries]
        _, _, _, number, name = message
        found = await self._reader.call("fetch", run.id, run.token, name)
        if found and found[0] and found[0].get("n") == number:
            return ["entry", run.id, run.token, number, found[0]]
        # The entry has changed since, or a failover has lost it.
        self._tenure.ask_for_snapshot(run.id, run.token)
        return None
