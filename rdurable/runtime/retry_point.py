"""What a pass notes as it goes so that, should it fail, a retry knows where to start. plan.py reads it."""

import asyncio
from typing import NamedTuple

from ..model.errors import RDurableError
from .branches import Seen, TrackingLoop
from .calls import Call
from .causes import Causes, Failure
from .names import Names
from .outcomes import Outcomes
from .steps import Step


class Undo(NamedTuple):
    name: str
    action: Step | Call  # a call is that of a child run
    undoes: str | None
    noted_at: int  # the lowest number that a later outcome could have


class Undos:
    """The undos that a pass has noted. rollback.py runs them."""

    def __init__(self) -> None:
        self.pending: list[Undo] = []
        self.done: list[Undo] = []
        self.failures: list[RDurableError] = []
        self.turn = asyncio.Lock()
        self.final = False  # the body has ended, so a cancellation has nothing left to interrupt
        self.earliest = 0  # the number of the earliest outcome that was rolled back


class RetryPoint:
    __slots__ = ("_loop", "_numbers", "_outcomes", "cancelled", "causes", "left_a_step", "undos")

    def __init__(self, loop: TrackingLoop, names: Names, outcomes: Outcomes) -> None:
        self._loop = loop
        self._numbers = names.numbers
        self._outcomes = outcomes
        self.causes = Causes()
        self.undos: Undos | None = None
        self.left_a_step = False  # one timed out or was abandoned, so its body may still be running
        self.cancelled: Failure | None = None  # once the cancellation is delivered

    def completed(self, name: str) -> None:
        """The running task knows that this step, child or entity call has completed."""
        branch = self._loop.branch
        branch.seen = Seen(branch.seen.failures, self._numbers.get(name, 0), name)

    def blame(self, error: BaseException, *names: str) -> None:
        """Note that `error` is about to be raised for these entries, which a retry must then discard."""
        self.causes.add(self._loop.branch, error, min(self._numbers[name] for name in names), names)

    def meet(self, error: BaseException) -> list[Failure]:
        """The running task has this exception in hand. Give the failures that led to it."""
        return self.causes.meet(self._loop.branch, error, self._outcomes.position)

    def note_undo(self, name: str, action: Step | Call, undoes: str | None) -> None:
        self.undos = self.undos or Undos()
        undoes = undoes or self._loop.branch.seen.step
        self.undos.pending.append(Undo(name, action, undoes, self._outcomes.position + 1))

    def cut_and_spare(self, failures: list[Failure]) -> tuple[int, str | None]:
        """The first release discards all from `cut` on, apart from the finished items of a failed map."""
        first = min(failures, key=lambda failure: failure.number)
        others = [self.cancelled.number] if self.cancelled else []
        if self.undos and self.undos.earliest:
            others.append(self.undos.earliest)
        spare = first.spare[0] if first.spare and all(number > first.spare[1] for number in others) else None
        return min([first.number, *others]), spare
