"""What a client's operations give back. Lua has no null, so an absent value comes as false."""

from typing import Any, Literal, NamedTuple, NotRequired, TypeAlias, TypedDict

from .records import Entry, Record

JsonText: TypeAlias = str | Literal[False]

# Runs


class StoredRun(TypedDict):
    """A run as `runs.describe` gives it. Those that have ended lack what only a live run has."""

    record: Record
    status: str
    input: JsonText  # false unless payloads were asked for
    output: JsonText
    error: JsonText
    open: list[Entry]  # some of its open entries
    open_count: NotRequired[int]  # how many there are in all
    served: NotRequired[bool]  # a live worker has its workflow and version
    silent: NotRequired[bool]  # its owner's lease has run out
    input_apart: NotRequired[bool]  # the input was too large to come with the output
    archived: NotRequired[bool]  # it was read from the archive


class Outcome(NamedTuple):
    """How a run ended. `text` is its result or its error, as JSON."""

    run_id: str
    status: Literal["completed", "failed", "cancelled"]
    text: str


class Answer(NamedTuple):
    """How a request ended. `text` is JSON: the reply if `status` is "replied", and else an error."""

    status: str
    text: str


class StoredLogLine(NamedTuple):
    at: int
    level: str
    message: str


# Waits


class OpenApproval(NamedTuple):
    run_id: str
    workflow: str
    entry: Entry
    wait_id: str


class WaitEnding(TypedDict, total=False):
    how: str
    by: str
    ended: int


class WaitFate(TypedDict):
    open: bool
    ending: NotRequired[WaitEnding]
    output: NotRequired[str]  # an approval's decision, as JSON


class StoredLink(TypedDict):
    """The approval that a link was sent for."""

    run: str
    workflow: str
    name: str
    message: NotRequired[str]
    id: NotRequired[str]  # the wait's, while it can be decided
    output: NotRequired[str]  # the decision, as JSON
    ending: NotRequired[WaitEnding]


# The namespace


class WorkerOffer(TypedDict):
    concurrency: int
    serves: list[tuple[str, int]]  # workflows and versions


class StoredStats(TypedDict):
    """One partition's."""

    now: int
    counts: dict[str, dict[str, int]]  # by workflow and status
    queues: dict[str, tuple[int, int]]  # the depth, and since when the first run has been ready
    workers: dict[str, tuple[WorkerOffer, int, int]]  # with its free slots and the runs that it owns
    timers: int
    tokens: int  # that have buffered signals
    events: int  # names that have buffered events
    outboxes: dict[str, tuple[int, int]]  # by target: its messages, and when the oldest was posted
    memory: str  # the text of INFO memory
    node: str  # the same for partitions that share a server
    more: list[Any] | Literal[False]  # the arguments that ask for the next page


class StoredWorkflow(NamedTuple):
    definition: dict[str, Any]
    workers: int  # that are live
    workers_by_version: dict[str, int]


class StoredBuffer(NamedTuple):
    name: str
    length: int
    oldest_ms: int


class BufferHead(TypedDict):
    """The oldest item of a buffer."""

    bytes: int
    payload: NotRequired[str]  # JSON, unless it is too large
    expires: NotRequired[int]


class StoredSchedule(TypedDict):
    rule: dict[str, Any]
    paused: NotRequired[bool]
    last: NotRequired[str]  # the id of the latest run


class Schedules(NamedTuple):
    now: int
    by_workflow: dict[str, StoredSchedule]


class WorkerTrouble(NamedTuple):
    worker_id: str
    report: str  # the end of a sentence about the worker


class AuditProblem(NamedTuple):
    topic: str
    message: str
    key: str


# The ingest stream


class RejectedEntry(TypedDict):
    entry: str  # its id in the stream
    at: int
    reason: str
    fields: dict[str, str]


class IngestStatus(TypedDict):
    waiting: int
    oldest_at: int | Literal[False]
    rejected: int
    latest: list[RejectedEntry]


class Ingested(NamedTuple):
    done: int  # entries that need not be sent again
    applied: int  # the last of those, which this call applied before any other worker
    refusal: str | None  # why the next entry was refused
    read_until: str | None  # the id up to which the stream can be read in one reply


# The test kit's clock


class Outlook(NamedTuple):
    """What the test kit needs to know of a namespace whose worker is idle. Offsets are in milliseconds."""

    is_blocked: bool  # nothing that the test waits for has come
    timer: int | None  # the offset at which the next timer is due
    only_delays: bool  # that timer's run waits for nothing that a test could send
