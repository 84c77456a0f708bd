"""What Redis pushes to a worker. A message travels as `[kind, *fields]`.

A `claim` is the stamp of one worker's ownership of one run. Each change to a run has the next `number`.
The classes are final so that `type(message) is` can tell them apart, which is quicker than `isinstance`.
"""

from typing import Any, Literal, NamedTuple, TypeAlias, final

from .records import Entry, Record, Waited


@final
class Snapshot(NamedTuple):
    """A run as it stands, sent when it is claimed or when its owner has missed a change."""

    record: Record
    input: str | bool  # True if it was too large to send, and False if Redis has lost it
    entries: list[Entry] | Literal[False]  # False if they were too large to send

    @property
    def run_id(self) -> str:
        return self.record["id"]

    @property
    def claim(self) -> str:
        return self.record["token"]


@final
class EntryChanged(NamedTuple):
    run_id: str
    claim: str
    number: int
    entry: Entry


@final
class EntryStored(NamedTuple):
    """An `EntryChanged` whose entry was too large to send."""

    run_id: str
    claim: str
    number: int
    name: str


@final
class RecordChanged(NamedTuple):
    """The run has been paused, resumed or cancelled."""

    run_id: str
    claim: str
    number: int
    record: Record


@final
class StillOwned(NamedTuple):
    """For a worker that may have missed messages: it owns this run, whose last change has this number.

    It also follows the claim of a run that had to queue, to say for how long.
    """

    run_id: str
    claim: str
    number: int
    waited: Waited | None = None


@final
class Dropped(NamedTuple):
    """The claim has ended."""

    run_id: str
    claim: str


@final
class PlanSchedule(NamedTuple):
    """Redis cannot read a cron rule, so it asks for the next ticks after a moment."""

    workflow: str
    rule: dict[str, Any]
    after: int
    how_many: int


@final
class Backlog(NamedTuple):
    """Runs wait for the worker in this partition: for each need, the priority of the first."""

    priorities: dict[str, int]


@final
class SetAside(NamedTuple):
    """Another partition has refused an entry of the ingest stream."""

    entry_id: str
    reason: str


RunMessage: TypeAlias = Snapshot | EntryChanged | EntryStored | RecordChanged | StillOwned
Message: TypeAlias = RunMessage | Dropped | PlanSchedule | Backlog | SetAside

KINDS: dict[str, type[Message]] = {
    "snapshot": Snapshot,
    "entry": EntryChanged,
    "stored": EntryStored,
    "record": RecordChanged,
    "owned": StillOwned,
    "drop": Dropped,
    "schedule": PlanSchedule,
    "backlog": Backlog,
    "aside": SetAside,
}


def decode(item: list[Any]) -> Message:
    return KINDS[item[0]](*item[1:])
