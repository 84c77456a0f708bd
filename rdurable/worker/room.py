"""Keeps a worker from holding runs that it cannot run now, and tells Redis what it has room for.

Redis counts a worker's slots itself. It cannot know which runs will need a thread, so the worker hands back
those that find none, and says when it has threads to spare. All this sleeps until something has to wait.
"""

import asyncio
import logging
import time
from dataclasses import dataclass
from functools import partial

from ..protocol.commit import Spare
from ..store.worker import WorkerStore
from .gate import Entrant, Gate
from .turns import Turns

log = logging.getLogger("rdurable.worker")

# Seconds
_LOOK_EVERY = 0.1
_PATIENCE = 0.1  # of a run that waits for a thread
_PATIENCE_NEAR_FRONT = 0.5  # if the line has been moving fast enough to reach it within two looks
_PATIENCE_AFTER_QUEUEING = 2.0  # if it came from Redis's queue, where it would lose its place
_PATIENCE_FOR_SLOT = 1.0
_REPLAYS_WORTH = 30  # a run also waits for this many times what its replay would take
_DEADLOCK_AFTER = 1.0


@dataclass
class _Watched:
    """A gate, and what the last look at it found."""

    gate: Gate
    released: int = 0
    turnover: int = 0  # places released between the last two looks
    stuck_since: float | None = None
    warned: bool = False


class Room:
    _patience_scale = 1.0  # for runs that wait for a slot

    def __init__(self, turns: Turns, step_slots: Gate, pools: list[Gate]) -> None:
        self._turns = turns
        self._loop = asyncio.get_running_loop()
        self._pools = [_Watched(gate) for gate in pools]
        self._all = [_Watched(step_slots), *self._pools]
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False
        self._idle = Spare(0, {gate.what: gate.count for gate in pools})
        self._told: dict[WorkerStore, Spare | None] = {}  # None if that is not known
        turns.on_stall = self.watch
        for each in self._all:
            each.gate.on_wait = self.watch

    def add(self, store: WorkerStore) -> None:
        self._told[store] = self._idle

    def remove(self, store: WorkerStore) -> None:
        del self._told[store]

    def watch(self) -> None:
        """Keep looking until nothing waits."""
        if not self._timer and not self._closed:
            self._timer = self._loop.call_later(_LOOK_EVERY, self._look)
            for each in self._pools:
                each.released, each.gate.nearby = each.gate.released, set()

    def on_backlog(self, store: WorkerStore, backlog: dict[str, int]) -> None:
        """Runs wait in this partition. That matters only among several."""

    def on_work(self, store: WorkerStore) -> None:
        """This partition has sent something to run. That matters only among several."""

    def expect(self, run: Entrant, store: WorkerStore) -> None:
        """Count a run that has queued for a thread or a process as having one, as Redis has."""
        if self._count_as_nearby(run):
            self._told[store] = None

    def _count_as_nearby(self, run: Entrant) -> bool:
        self.watch()
        for each in self._pools:
            if each.gate.need == run.queued_for and each.gate.nearby is not None:
                each.gate.nearby.add(run)
                return True
        return False

    def tell_again(self, store: WorkerStore) -> None:
        """What Redis has may not be what it was last told."""
        if store in self._told:
            self._told[store] = None
        self.watch()
        self.tell()

    def tell(self) -> None:
        """Tell Redis of any change, while watching."""
        if self._timer:
            for store in self._told:
                store.tell_spare(partial(self._take_news, store))

    def _take_news(self, store: WorkerStore) -> Spare | None:
        spare = Spare(self._count_crowd(), {each.gate.what: self._spare(each) for each in self._pools})
        if spare == self._told.get(store, spare):
            return None
        self._told[store] = spare
        return spare

    def _count_crowd(self) -> int:
        waiting = sum(each.gate.waiting for each in self._all)
        return (1 << waiting.bit_length()) - 1  # rounded up, so that not every step is news

    def _is_at_rest(self) -> bool:
        return all(told == self._idle for told in self._told.values())

    def _spare(self, watched: _Watched) -> int:
        """Each run counts once: the steps of a map take turns with whatever else comes."""
        gate = watched.gate
        waiting = [run for run, _ in gate.waiting_runs()]
        spare = gate.count - len(_users(gate).union(waiting))
        if spare <= 0 and watched.turnover and waiting:
            # New runs would otherwise take every place that frees up, ahead of those in Redis's queue.
            return int(all(run.queued_for != gate.need for run in waiting))
        return max(spare, 0)

    def _look(self) -> None:
        now = time.monotonic()
        for each in self._pools:
            each.turnover, each.released = each.gate.released - each.released, each.gate.released
            self._shed(each, now)
        for run, since in self._turns.stalled():
            if now - since > self._patience_scale * _PATIENCE_FOR_SLOT + _REPLAYS_WORTH * run.replay_seconds:
                run.give_way("n")
        stuck = [self._is_stuck(each, now) for each in self._all]
        waits = any(each.gate.waiting for each in self._all) or self._turns.stalled()
        if waits or any(stuck) or not self._is_at_rest():
            self._timer = self._loop.call_later(_LOOK_EVERY, self._look)
            self.tell()
        else:
            self._rest()

    def _shed(self, watched: _Watched, now: float) -> None:
        """Hand back runs from the end of the line, while there are more runs than places."""
        gate = watched.gate
        line = list(gate.waiting_runs())
        excess = len(_users(gate).union(run for run, _ in line)) - gate.count
        while line and excess > 0:
            run, since = line.pop()
            if run.queued_for == gate.need:
                patience = _PATIENCE_AFTER_QUEUEING
            else:
                patience = _PATIENCE_NEAR_FRONT if len(line) < 2 * watched.turnover else _PATIENCE
            if now - since > patience + _REPLAYS_WORTH * run.replay_seconds and run.give_way(gate.need):
                excess -= 1

    def _is_stuck(self, watched: _Watched, now: float) -> bool:
        """Whether every place is held by a step that waits for a run. Warns if that lasts."""
        gate = watched.gate
        if len(gate.holders) < gate.count or not all(holder.awaits_runs for holder in gate.holders):
            watched.stuck_since, watched.warned = None, False
            return False
        watched.stuck_since = watched.stuck_since or now
        if now - watched.stuck_since > _DEADLOCK_AFTER and not watched.warned:
            watched.warned = True
            steps = sorted(f"{holder.name!r} of run {holder.run.id!r}" for holder in gate.holders)
            log.warning(
                "possible deadlock: all %d of this worker's %s are held by steps that wait for other runs, "
                "which may need one too: %s%s. Start those runs from the workflow with `ctx.child`, "
                "which holds nothing while it waits.",
                gate.count, gate.what, ", ".join(steps[:5]), ", ..." if len(steps) > 5 else "",
            )  # fmt: skip
        return True

    def _rest(self) -> None:
        self._timer = None
        for each in self._pools:
            each.turnover, each.gate.nearby = 0, None

    def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()
        self._rest()


def _users(gate: Gate) -> set[Entrant]:
    """The runs that hold a place, or whose next step may be about to ask for one."""
    users = {holder.run for holder in gate.holders}
    if gate.nearby:
        gate.nearby = {run for run in gate.nearby if run.is_between_steps}
        users |= gate.nearby
    return users
