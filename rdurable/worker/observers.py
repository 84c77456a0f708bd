"""Where `rdurable.telemetry` attaches. While it is off, each hook finds None and does nothing."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..model.records import Entry

if TYPE_CHECKING:
    from .attempts import Attempt
    from .owned import OwnedRun
    from .worker import Worker

# Makes the observer of a pass that has yet to run any code, given its journal.
observe: "Callable[[OwnedRun, list[Entry]], Observer | None] | None" = None
# Notes the caller's trace in a start's record.
starting: Callable[[dict[str, Any]], None] | None = None
workers: "set[Worker]" = set()  # those running in this process


class Observer:
    """Follows one pass, on the worker's loop."""

    def received(self, entry: Entry) -> None:
        """An entry has changed in Redis."""

    def advanced(self, run: "OwnedRun") -> None:
        """The code has run as far as it goes, and its commands are about to be sent."""

    def attempt_began(self, attempt: "Attempt") -> None:
        """Called in the attempt's own context, just before the step's body."""

    def attempt_ended(self, attempt: "Attempt", command: list[Any] | None) -> None:
        """Also called for an attempt that never began. There is no command if it was stopped."""
