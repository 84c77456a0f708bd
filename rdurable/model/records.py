"""What callers read back: runs, their waits, journal entries and statistics."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Generic, Literal, TypeVar

T = TypeVar("T", covariant=True)


class RunStatus(StrEnum):
    """Where a run stands. It has ended once it is completed, failed or cancelled."""

    PENDING = "pending"
    RUNNING = "running"
    SUSPENDED = "suspended"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


ENDED = frozenset({RunStatus.COMPLETED, RunStatus.FAILED, RunStatus.CANCELLED})


class EntryStatus(StrEnum):
    """Where one step or wait of a journal stands. A wait for a signal is `WAITING_EVENT` too."""

    RUNNING = "RUNNING"
    COMPLETED = "COMPLETED"
    RETRYING = "RETRYING"
    FAILED = "FAILED"
    SLEEPING = "SLEEPING"
    WAITING_EVENT = "WAITING_EVENT"
    WAITING_APPROVAL = "WAITING_APPROVAL"
    WAITING_CHILD = "WAITING_CHILD"
    TIMED_OUT = "TIMED_OUT"
    CANCELLED = "CANCELLED"


class WaitReason(StrEnum):
    """Why a run is not going on. `EVENT` is any message from outside, such as a signal."""

    TIMER = "timer"
    EVENT = "event"
    CHILDREN = "children"
    BUDGET_PAUSE = "budget-pause"
    LIMIT = "limit"
    CODE_ERROR = "code-error"
    MANUAL_PAUSE = "manual-pause"


@dataclass(frozen=True, slots=True)
class ErrorInfo:
    """An exception as it was recorded."""

    error_type: str
    message: str
    traceback: str = ""
    details: Any = None

    def __str__(self) -> str:
        return f"{self.error_type}: {self.message}" if self.message else self.error_type


@dataclass(frozen=True, slots=True)
class Wait:
    """One thing that a run is waiting for.

    `id` names this asking alone, where `name` may come back. It is empty for a pause or a delayed start.
    `message` is an approval's question, `match` the fields that an event must have, and `expects` the shape
    of the wait's type. `refused` says why the type's validators refused the last answer by hand.
    """

    name: str
    kind: str
    reason: WaitReason
    label: str | None = None
    wake_at: datetime | None = None
    children: tuple[str, ...] = ()
    answer_with: str | None = None
    id: str = field(default="", compare=False)
    message: str | None = field(default=None, compare=False)
    match: Any = field(default=None, compare=False)
    expects: str | None = field(default=None, compare=False)
    refused: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class RunInfo:
    """A run as it stands. `version` is None until a worker has begun the generation."""

    id: str
    workflow: str
    version: int | None
    generation: int
    status: RunStatus
    waits: list[Wait]
    summary: str
    input: Any
    output: Any
    error: ErrorInfo | None
    parent: str | None
    tags: list[str]
    passes: int
    worker: str | None
    created_at: datetime
    updated_at: datetime
    metadata: dict[str, str] = field(default_factory=dict, kw_only=True)
    archived: bool = field(default=False, kw_only=True)  # it was read from the archive
    cancelling: str | None = field(default=None, kw_only=True)  # the reason, or "", until a cancel ends it


@dataclass(frozen=True, slots=True)
class RunPage:
    """Runs, newest first. Pass `cursor` back for the next page; it is None on the last."""

    runs: list[RunInfo]
    cursor: str | None
    missing_partitions: list[int] = field(default_factory=list)  # these are down, and their runs left out

    def __iter__(self) -> Iterator[RunInfo]:
        return iter(self.runs)


@dataclass(frozen=True, slots=True)
class FailureGroup:
    """Runs that failed alike. `step` is None if the workflow's own code raised. `example` is a run's id."""

    workflow: str
    step: str | None
    cause_type: str
    count: int
    example: str


@dataclass(frozen=True, slots=True)
class AttemptInfo:
    """One attempt at a step. `waited_ms` says how long it waited before `started_at`, and for what.

    Until it begins, `started_at` is None, and `waiting_for` and `waiting_since` describe its present wait.
    """

    number: int
    started_at: datetime | None
    ended_at: datetime | None
    waited_ms: dict[str, int]  # by "limit", "worker", "thread" or "process"
    waiting_for: Literal["limit", "worker"] | None = None
    waiting_since: datetime | None = None


@dataclass(frozen=True, slots=True)
class JournalEntry:
    """One step, sleep or wait of a run, with its result or error once it has ended."""

    name: str
    kind: str
    status: EntryStatus
    attempts: int
    output: Any
    error: ErrorInfo | None
    wake_at: datetime | None
    started_at: datetime
    ended_at: datetime | None
    attempt_history: tuple[AttemptInfo, ...] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True)
class LogLine:
    """One line that a run wrote to `ctx.log`."""

    at: datetime
    level: str
    message: str


@dataclass(frozen=True, slots=True)
class Chunk(Generic[T]):
    """One value of a stream. If `reset` is true, discard that step's earlier chunks of this generation."""

    cursor: str
    step: str | None  # None for the workflow's body
    value: T
    reset: bool
    generation: int


@dataclass(frozen=True, slots=True)
class Delivery:
    """What became of a signal. `run_id` is the run that it reached, if it was delivered."""

    status: Literal["delivered", "buffered", "duplicate"]
    run_id: str | None = None


@dataclass(frozen=True, slots=True)
class Approval:
    """A person's decision, as `ctx.wait_for_approval` returns it."""

    approved: bool
    by: str | None
    note: str | None
    at: datetime


@dataclass(frozen=True, slots=True)
class StepInfo:
    """The attempt that a step body is making."""

    run_id: str
    name: str
    attempt: int
    idempotency_key: str
    """The same on every attempt at this step. Give it to another system, so that it can tell a repeat."""
    deps: Any
    metadata: dict[str, str] = field(default_factory=dict, kw_only=True, hash=False)


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    """A live worker. `running` counts its executing runs, and `warm` the suspended ones in its memory."""

    id: str
    workflows: list[str]
    concurrency: int
    running: int
    warm: int


@dataclass(frozen=True, slots=True)
class PartitionStats:
    """One partition in numbers.

    `unsent` counts its messages that have yet to reach other partitions, and `unsent_age_ms` is the age of
    the oldest.
    """

    partition: int
    runs: int
    unsent: int
    unsent_age_ms: int


@dataclass(frozen=True, slots=True)
class Stats:
    """A namespace in numbers. `queue_age_ms` is how long the run at the head of a queue has been ready."""

    by_status: dict[RunStatus, int]
    by_workflow: dict[str, dict[RunStatus, int]]
    queue_depth: int
    queue_age_ms: int
    timers: int
    buffered_tokens: int
    buffered_event_names: int
    workers: list[WorkerInfo]
    memory_bytes: int
    max_memory_bytes: int | None
    partitions: list[PartitionStats] = field(default_factory=list)
    missing_partitions: list[int] = field(default_factory=list)  # these are down, and in no figure
