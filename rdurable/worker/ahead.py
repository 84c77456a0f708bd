"""Going ahead: a run's code is given a step's result at once, and one commit stores it with what follows.

The result must take the number that the code was told. If another change has taken that, Redis keeps only
the result and ends the claim. So until Redis answers, nothing that the code decided may take effect.
"""

import logging
import time

from ..protocol.commands import Log, RecordAttempt
from ..protocol.messages import EntryChanged, RecordChanged, Snapshot, StillOwned
from ..protocol.records import Entry
from ..runtime.calls import Call, Output
from ..runtime.passes import Pass
from ..runtime.steps import Step
from ..runtime.unstored import Unstored
from .committer import Committer

log = logging.getLogger("rdurable.worker")


def may_go_ahead(current: Pass, step: Step, result: RecordAttempt) -> bool:
    """Tell whether this result is all that the code awaits, and could be lost at no more than usual cost."""
    return (
        result.status == "COMPLETED"
        and len(current.awaited) == 1
        and result.name in current.awaited
        and not current.cancel_is_undelivered
        and not step.at_most_once  # it could not be run again
        and "crashes" not in current.record  # the code that follows may be what kills workers
    )


class Ahead:
    """One result that the code has and Redis has yet to confirm, and all that waits for that."""

    __slots__ = ("_pass", "calls", "entry", "messages", "unstored")

    def __init__(self, current: Pass, result: RecordAttempt, number: int, estimate: int) -> None:
        assert result.text is not None
        self._pass = current
        # With no time of its own it leaves the code's clock alone, until that is read or Redis answers.
        self.entry: Entry = {
            "name": result.name, "kind": "step", "status": "COMPLETED", "attempts": result.attempt,
            "output": result.text, "n": number, "ended": 0,
        }  # fmt: skip
        self.unstored = Unstored(estimate)
        self.calls: list[Call] = []  # the steps to attempt next
        self.messages: list[Snapshot | EntryChanged | RecordChanged | StillOwned] = []  # held meanwhile

    def advance(self, committer: Committer) -> Output:
        """Run the code. The result must be the committer's newest command."""
        current, unstored = self._pass, self.unstored
        seen, logged = current.outcomes.seen or 0, len(current.logs)
        current.receive(self.entry)
        current.unstored = unstored
        try:
            return current.advance()
        finally:
            current.unstored = None
            committer.go_ahead(self.entry["n"], seen, unstored.estimate if unstored.used_estimate else None)
            if lines := current.logs[logged:]:  # the step's own lines go first, and outlive a refusal
                del current.logs[logged : logged + len(lines)]
                committer.add(Log(lines))

    def confirm(self, ended: int) -> None:
        """Redis has stored the result with this time."""
        outcomes = self._pass.outcomes
        self.entry["ended"] = ended
        if ended > outcomes.now:
            outcomes.now = ended
        for effect in self.unstored.effects:
            try:
                effect()
            except Exception:  # filters and handlers are the application's code
                log.exception("a log line of run %r could not be written", self._pass.record["id"])


class RedisClock:
    """Estimates Redis's clock from the times in its messages. Those are past, so it runs a little late."""

    _KEEP_BEST = 1.0  # seconds for which a reading stands against others that were longer on their way
    _TRUSTED = 10.0  # seconds; two clocks can drift apart by a millisecond in this time

    def __init__(self) -> None:
        self._offset = 0.0  # milliseconds, from the monotonic clock
        self._read_at = float("-inf")

    def note(self, redis_ms: int) -> None:
        now = time.monotonic()
        offset = redis_ms - now * 1000
        if offset > self._offset or now - self._read_at > self._KEEP_BEST:
            self._offset, self._read_at = offset, now

    def estimate(self) -> int | None:
        now = time.monotonic()
        return int(now * 1000 + self._offset) if now - self._read_at < self._TRUSTED else None
