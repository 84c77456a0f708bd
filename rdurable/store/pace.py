"""Fills the batches of partitions, each of which sees only a part of what a busy process sends.

A script costs Redis more than the operations of a small batch do. So batches wait while the event loop has
other work, which is likely to add to them, and leave together as soon as it has none.
"""

import asyncio
import time
from collections.abc import Awaitable, Sized
from typing import Any

# Seconds
_WAIT_PER_OPERATION = 0.001  # so a few operations never wait long for a loop that is busy with other things
_LONGEST_WAIT = 0.05
_QUIET_TURN = 0.00005  # of processor time; a shorter turn of the loop has done no work

_QUIET_TURNS = 3  # in a row, since a reply takes a few short turns to reach the code that awaits it


class Pace:
    """For the batchers of one event loop. None waits for another's reply, so a dead node stalls no other."""

    def __init__(self) -> None:
        self._in_flight = 0  # batches
        self._waiting: list[tuple[Sized, asyncio.Future[None]]] = []
        self._began = 0.0
        self._is_leaving = False  # a batch has left in this turn of the loop, and others can share its write

    async def count(self, reply: Awaitable[Any]) -> Any:
        """Give the reply to a batch, which counts as in flight until then."""
        self._in_flight += 1
        try:
            return await reply
        finally:
            self._in_flight -= 1

    async def wait(self, queue: Sized) -> None:
        """Return when a batch should be taken from `queue`, which is at once if no other is under way."""
        if self._is_leaving:
            return
        if not (self._in_flight or self._waiting):
            self._is_leaving = True
            asyncio.get_running_loop().call_soon(self._end_turn)
            return
        if not self._waiting:
            self._began = time.monotonic()
            self._look_next_turn(0)
        leave = asyncio.get_running_loop().create_future()
        self._waiting.append((queue, leave))
        await leave

    def _end_turn(self) -> None:
        self._is_leaving = False

    def _look_next_turn(self, quiet_turns: int) -> None:
        asyncio.get_running_loop().call_soon(self._look, time.thread_time(), quiet_turns)

    def _look(self, used_before: float, quiet_turns: int) -> None:
        quiet_turns = quiet_turns + 1 if time.thread_time() - used_before < _QUIET_TURN else 0
        operations = sum(len(queue) for queue, _ in self._waiting)
        longest = min(operations * _WAIT_PER_OPERATION, _LONGEST_WAIT)
        if quiet_turns < _QUIET_TURNS and time.monotonic() - self._began < longest:
            return self._look_next_turn(quiet_turns)
        waiting, self._waiting = self._waiting, []
        for _, leave in waiting:
            if not leave.done():
                leave.set_result(None)
