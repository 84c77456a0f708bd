"""What a pass notes as it goes so that, should it fail, a retry knows where to start. plan.py reads it."""

import asyncio
from typing import NamedTuple

from ..model.errors import RDurableError
from ..protocol.records import Record
from .branches import TrackingLoop
from .calls import Call
from .causes import Causes, Failure
from .draws import Draws
from .names import Names
from .outcomes import Outcomes
from .seen import Seen, last_steps
from .steps import Step


class Undo(NamedTuple):
    name: str
    action: Step | Call  # a call is that of a child run
    named: str | None  # the step that it undoes, if the code said
    follows: Seen
    task_start: Seen
    noted_at: int  # the lowest number that a later outcome could have


class Undos:
    """The undos that a pass has noted. rollback.py runs them."""

    def __init__(self) -> None:
        self.entries: set[str] = set()  # those of the undos, which are not steps to undo
        self.named: set[str] = set()  # the steps that have an undo of their own
        self.pending: list[Undo] = []
        self.done: list[Undo] = []
        self.failures: list[RDurableError] = []
        self.turn = asyncio.Lock()
        self.final = False  # the body has ended, so a cancellation has nothing left to interrupt
        self.earliest = 0  # the number of the earliest outcome that was rolled back

    def steps_of(self, undo: Undo) -> list[str]:
        """The steps that an undo is taken to undo."""
        if undo.named:
            return [undo.named]
        steps = last_steps(undo.follows)
        return [step for step in steps if step not in self.named] or steps


class RetryPoint:
    __slots__ = (
        "_draws", "_loop", "_numbers", "_outcomes", "_pins", "_record", "cancelled", "causes", "left_a_step",
        "undos",
    )  # fmt: skip

    def __init__(self, record: Record, loop: TrackingLoop, names: Names, outcomes: Outcomes) -> None:
        self._loop = loop
        self._numbers = names.numbers
        self._outcomes = outcomes
        self.causes = Causes()
        self._record, self._pins = record, names.pins
        self._draws: Draws | None = None
        self.undos: Undos | None = None
        self.left_a_step = False  # one timed out or was abandoned, so its body may still be running
        self.cancelled: Failure | None = None  # once the cancellation is delivered

    @property
    def draws(self) -> Draws:
        if self._draws is None:
            self._draws = Draws(self._record, self._loop, self._outcomes, self._pins)
        return self._draws

    def completed(self, name: str, *items: Seen) -> None:
        """The running task knows that this step, child, entity call or map has completed."""
        branch = self._loop.branch
        if not (self.undos and name in self.undos.entries):
            branch.seen = Seen((branch.seen, *items), name)

    def defaulted(self, name: str) -> None:
        """The running task gets this wait's default, because it timed out."""
        self.causes.add(self._loop.branch, None, self._numbers[name], (name,), defaulted=True)

    def blame(self, error: BaseException, *names: str) -> None:
        """Note that `error` is about to be raised for these entries, which a retry must then discard."""
        self.causes.add(self._loop.branch, error, min(self._numbers[name] for name in names), names)

    def meet(self, error: BaseException) -> list[Failure]:
        """The running task has this exception in hand. Give the failures that led to it."""
        return self.causes.meet(self._loop.branch, error, self._outcomes.position)

    def note_undo(self, name: str, action: Step | Call, named: str | None) -> None:
        self.undos = self.undos or Undos()
        self.undos.entries.add(name)
        if named:
            self.undos.named.add(named)
        branch, noted_at = self._loop.branch, self._outcomes.position + 1
        self.undos.pending.append(Undo(name, action, named, branch.seen, branch.start, noted_at))

    def cut_and_spare(self, failures: list[Failure]) -> tuple[int, str | None]:
        """The first release discards all from `cut` on, apart from the finished items of a failed map."""
        first = min(failures, key=lambda failure: failure.number)
        others = [self.cancelled.number] if self.cancelled else []
        if self.undos and self.undos.earliest:
            others.append(self.undos.earliest)
        spare = first.spare[0] if first.spare and all(number > first.spare[1] for number in others) else None
        return min([first.number, *others]), spare
