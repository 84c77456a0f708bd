"""Divides one worker's slots, threads and processes among the partitions that it serves.

A partition gives the worker runs up to its share, and refills a slot in the script that frees it. The rest
queue in Redis, which says so. Partitions with a backlog divide what the others are not using: by priority,
and then evenly. While the worker has room the others keep a share each, so a new run need not wait.
"""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ..protocol.commit import Spare
from ..store.worker import WorkerStore, idle_share
from .gate import Entrant, Gate
from .room import Room
from .turns import Turns

# Seconds
_URGENT, _ROUTINE = 0.002, 0.025  # the least time between two divisions
_CALM_AFTER = 0.25  # after the worker was last full, partitions without a backlog get their shares back
_KEEPS_SHARE = 1.0  # after its backlog has gone, a partition keeps the share that it was given for it
_UNUSED_FOR = 0.5  # a partition that takes up none of its room may be down, and must ask again


@dataclass(eq=False)
class _Partition:
    store: WorkerStore
    backlog: dict[str, int] = field(default_factory=dict)  # the first priority that waits, by need
    has_trial: bool = False  # one of its suspects is on trial here
    busy: int = 0  # its runs that hold a slot or wait for one
    share: int = 0
    places: dict[str, int] = field(default_factory=dict)  # its part of the spare threads and processes
    told: Spare | None = None  # None if that is not known
    joined_at: float = math.inf
    served_at: float = 0.0  # when it last sent the worker something to run
    queued_at: float = 0.0  # when it last had a backlog
    offered_at: float | None = None  # since when it has had both a backlog and room


class Claim(NamedTuple):
    priority: int
    most: int


def divide(total: int, claims: list[Claim]) -> list[int]:
    """Higher priorities first, and evenly within one. What does not divide goes to the earlier claims."""
    given = [0] * len(claims)
    for priority in sorted({claim.priority for claim in claims}, reverse=True):
        wanting = [i for i, claim in enumerate(claims) if claim.priority == priority]
        while total > 0 and (wanting := [i for i in wanting if given[i] < claims[i].most]):
            each = max(total // len(wanting), 1)
            for i in wanting:
                part = min(each, claims[i].most - given[i], total)
                given[i] += part
                total -= part
    return given


class SharedRoom(Room):
    """The room of a worker that serves several partitions."""

    _patience_scale = 0.25  # a burst in many partitions at once overfills it, and others may have room

    def __init__(self, turns: Turns, step_slots: Gate, pools: list[Gate], partitions: int) -> None:
        super().__init__(turns, step_slots, pools)
        self._slots = step_slots.count
        self._idle_share = idle_share(self._slots, partitions)
        self._partitions: dict[WorkerStore, _Partition] = {}
        self._full_at = self._divided_at = self._due = 0.0
        self._next: asyncio.TimerHandle | None = None
        self._is_urgent = True  # whether a slot that frees up may stand empty until the next division
        self._crowd = 0
        self._sends_suspects: _Partition | None = None  # only one may, or a crash could blame an innocent run

    def add(self, store: WorkerStore) -> None:
        self._partitions[store] = _Partition(store)

    def remove(self, store: WorkerStore) -> None:
        del self._partitions[store]

    def on_backlog(self, store: WorkerStore, backlog: dict[str, int]) -> None:
        partition = self._partitions.get(store)
        has_trial = backlog.pop("trial", None) is not None
        if partition and (backlog, has_trial) != (partition.backlog, partition.has_trial):
            partition.backlog, partition.has_trial, partition.offered_at = backlog, has_trial, None
            self._divide_within(_URGENT)
        self.watch()

    def on_work(self, store: WorkerStore) -> None:
        if partition := self._partitions.get(store):
            partition.served_at, partition.offered_at = time.monotonic(), None

    def expect(self, run: Entrant, store: WorkerStore) -> None:
        if self._count_as_nearby(run):
            self._partitions[store].told = None

    def tell_again(self, store: WorkerStore) -> None:
        if partition := self._partitions.get(store):
            partition.told, partition.joined_at = None, min(partition.joined_at, time.monotonic())
            self.watch()
            self._divide_within(_URGENT)

    def tell(self) -> None:
        if self._timer:
            self._divide_within(_URGENT if self._is_urgent else _ROUTINE)

    def _is_at_rest(self) -> bool:
        return not self._crowd and all(
            not each.backlog and each.share == self._idle_share and each.told
            for each in self._joined()
            if not each.store.is_cut_off
        )

    def _rest(self) -> None:
        super()._rest()
        self._is_urgent = True

    def _joined(self) -> list[_Partition]:
        return [each for each in self._partitions.values() if each.joined_at < math.inf]

    def _divide_within(self, gap: float) -> None:
        due = self._divided_at + gap
        if self._closed or (self._next and self._due <= due):
            return
        if self._next:
            self._next.cancel()
        self._due = due
        self._next = self._loop.call_later(max(due - time.monotonic(), 0), self._divide)

    def _divide(self) -> None:
        now = self._divided_at = time.monotonic()
        self._next = None
        partitions = self._joined()
        self._count_busy(partitions)
        for each in partitions:
            if each.offered_at and now - each.offered_at > _UNUSED_FOR:
                # Redis answers what it is told next with its backlog, if it still has one.
                each.backlog, each.told, each.served_at = {}, None, now
        waiting = sorted((each for each in partitions if each.backlog), key=lambda each: each.served_at)
        if sum(each.busy for each in partitions) >= self._slots + (not waiting):
            self._full_at = now
        self._choose_who_sends_suspects(partitions, waiting)
        self._divide_places(partitions, waiting)
        self._divide_slots(partitions, waiting, now)
        self._crowd = self._count_crowd()
        for each in partitions:
            has_room = each.share > each.busy and self._claim(each)
            each.offered_at = (each.offered_at or now) if has_room else None
            if self._news(each) != each.told:
                each.store.tell_spare(partial(self._take_news_of, each))
        if not self._is_at_rest():
            self.watch()

    def _count_busy(self, partitions: list[_Partition]) -> None:
        if cut_off := {each.store.partition for each in partitions if each.store.is_cut_off}:
            # A run that only waits for such a partition to take its step's result must not hold up others.
            for run in self._turns.occupants():
                if run.partition in cut_off and not run.attempts:
                    self._turns.free_slot(run)
        busy = Counter(run.partition for run in self._turns.occupants())
        for each in partitions:
            each.busy = busy[each.store.partition]

    def _choose_who_sends_suspects(self, partitions: list[_Partition], waiting: list[_Partition]) -> None:
        chosen = self._sends_suspects
        if chosen not in partitions or not (chosen and (chosen.has_trial or "s" in chosen.backlog)):
            self._sends_suspects = next((each for each in waiting if "s" in each.backlog), None)

    def _divide_places(self, partitions: list[_Partition], waiting: list[_Partition]) -> None:
        for watched in self._pools:
            need, what = watched.gate.need, watched.gate.what
            for each in partitions:
                each.places[what] = 0
            if takers := [each for each in waiting if need in each.backlog]:
                spare = self._spare(watched)
                parts = divide(spare, [Claim(each.backlog[need], spare) for each in takers])
                for each, part in zip(takers, parts, strict=True):
                    each.places[what] = part

    def _claim(self, partition: _Partition) -> Claim | None:
        """The slots that its backlog could use, if any."""
        room: dict[str, int] = {"n": self._slots, "s": partition is self._sends_suspects}
        room.update((each.gate.need, partition.places[each.gate.what]) for each in self._pools)
        if not (needs := [need for need in partition.backlog if room[need]]):
            return None
        most = partition.busy + sum(room[need] for need in needs)
        return Claim(max(partition.backlog[need] for need in needs), most)

    def _divide_slots(self, partitions: list[_Partition], waiting: list[_Partition], now: float) -> None:
        claims = {each: claim for each in waiting if (claim := self._claim(each))}
        available = self._slots - sum(each.busy for each in partitions if each not in claims)
        fair = dict(zip(claims, divide(available, list(claims.values())), strict=True))
        # A partition grows towards its fair share only as the others' runs make way.
        held = {each: max(each.busy, min(each.share, fair[each])) for each in claims}
        lacking = [Claim(claim.priority, fair[each] - held[each]) for each, claim in claims.items()]
        for each, more in zip(claims, divide(available - sum(held.values()), lacking), strict=True):
            each.share, each.queued_at = min(fair[each], held[each] + more), now
        self._is_urgent = any(each.share < fair[each] or not each.share for each in waiting if each in fair)
        self._is_urgent |= any("n" not in each.backlog for each in waiting)
        for each in partitions:
            if each in claims and "n" in each.backlog:
                continue
            # Just after joining, a backlog may have yet to be heard of.
            in_doubt_at = each.joined_at if each.store.joined_a_backlog else 0
            if now - max(self._full_at, in_doubt_at) < _CALM_AFTER:
                each.share = each.share if each in claims else 0
            else:
                each.share = max(self._idle_share, each.share if now - each.queued_at < _KEEPS_SHARE else 0)

    def _news(self, partition: _Partition) -> Spare:
        withheld, suspects = self._slots - partition.share, int(partition is self._sends_suspects)
        return Spare(self._crowd, {**partition.places, "withheld": withheld, "suspects": suspects})

    def _take_news_of(self, partition: _Partition) -> Spare | None:
        if (news := self._news(partition)) == partition.told:
            return None
        partition.told = news
        return news

    def close(self) -> None:
        super().close()
        if self._next:
            self._next.cancel()
