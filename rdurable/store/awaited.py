"""Keeps a caller with the run that it began to wait for, though a new run may take its id meanwhile."""

from typing import Any, Literal

from ..protocol.replies import Outcome
from .homes import Home


class AwaitedRun:
    """Its incarnation tells it from the other runs of its id. That is False until the first look."""

    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self.incarnation: int | Literal[False] = False

    def found(self, incarnation: int | None) -> None:
        """Note what a look has said. The first run of an id has no incarnation, which counts as 0."""
        self.incarnation = incarnation or 0

    async def ask_for_outcome(self, home: Home) -> Outcome | None:
        """Give the outcome if the run has ended, and else have a notice sent when it does."""
        reply = await home.steer.call("result", self.id, home.notices.address, self.incarnation)
        if isinstance(reply, list):
            return Outcome(*reply)
        self.found(reply)
        return None

    def outcome_in_notice(self, run_id: str, status: Any, text: str, incarnation: int = 0) -> Outcome | None:
        return Outcome(run_id, status, text) if incarnation == self.incarnation else None
