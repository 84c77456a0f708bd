"""What a run's owner can ask of Redis in a commit.

A command travels as `[name, *fields]`, and lua/ops/ has a `commands.<name>(run, *fields)` for each.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic_core import to_json

from .records import Entry, Need, StoredFailure, Waited


class BeginCall(NamedTuple):
    """Begin a journal entry other than a step. `entry` is stored, and `args` is not."""

    entry: Entry
    args: dict[str, Any]


class RecordAttempt(NamedTuple):
    """Say how an attempt at a step stands. `text` is its result or its error, as JSON."""

    name: str
    status: Literal["RUNNING", "COMPLETED", "RETRYING", "FAILED"]
    attempt: int
    elapsed_ms: int
    text: str | None = None
    backoff_ms: int | None = None
    waited: Waited | None = None  # in its first report; never None if it replaces one that was cut short


class GoAhead(NamedTuple):
    """A completed attempt whose result the code has been given already, as the outcome with this number.

    If it cannot have that number, the result is still stored, but the claim ends and the commands after it
    are dropped. The record's `seen` is then `seen_before`.
    """

    number: int
    seen_before: int
    ended: int | None  # the time that the code was told, if it asked
    attempt: bytes  # a `RecordAttempt`, encoded


class QueueForLimit(NamedTuple):
    """Queue a step for a slot under each of its limits, to be granted all at once."""

    name: str
    attempts_made: int
    label: str
    limits: list[tuple[str, dict[str, int]]]  # keys and rules, the most widely shared first
    waited: Waited | None = None


class Take(NamedTuple):
    """The code has the entry's signal, so it is not to be given back. A `misfit` raised PayloadError."""

    name: str
    misfit: bool


class TakeEvent(NamedTuple):
    """The code has the event with this stamp, so it is not to be buffered."""

    stamp: str


class RefuseRequest(NamedTuple):
    """The request that this entry took does not fit its type, so its callers get this error."""

    name: str
    error: str


class RefuseAnswer(NamedTuple):
    """What a person answered does not fit the entry's type. The code never sees it, and asks again."""

    name: str


class Abandon(NamedTuple):
    """The code no longer waits for this entry."""

    name: str
    cancel_child: bool


class StoreDefaults(NamedTuple):
    """Store a value again, with what its default factories made. Without a name it is the run's input."""

    name: str | None
    text: str


class Log(NamedTuple):
    """Keep lines of `ctx.log`, each a level and a text."""

    lines: list[tuple[str, str]]


class Emit(NamedTuple):
    """Add an entry to a stream. `text` holds chunks, as protocol/streams.py packs them."""

    stream: str
    text: str
    size: int  # of the text in bytes, before it is sealed
    max_stream_bytes: int
    steps: list[str]  # whose chunks these are
    mark: tuple[int, int, int] | None  # for the body's, how far it has got: see runtime/chunks.py


class ResetStep(NamedTuple):
    """Tell readers that this step's chunks are void, if it has any."""

    name: str
    max_stream_bytes: int


class NumberCancel(NamedTuple):
    """The attempts in flight are recorded, so a cancellation can take the next number."""


class Failing(NamedTuple):
    """The body has raised and is cleaning up, so a replay is expected to raise too."""


class Undoing(NamedTuple):
    """A cancelled run is about to undo the outcome with this number."""

    name: str
    number: int


class RetryVerdicts(NamedTuple):
    """Entries, each with whether a retry is to run it "again" or "keep" it."""

    verdicts: list[tuple[str, str]]


class PinNames(NamedTuple):
    """Automatic names that must go to the same tasks after a retry, kept in an entry of this name."""

    name: str
    pins: list[tuple[str, str]]


class RetryPlan(NamedTuple):
    """Closes the verdicts and pins. `cut` is the first outcome that a retry may discard.

    If a failure before that is to run again, `first` is its number. The first release must not go by it,
    since it would repeat all that followed.
    """

    cut: int
    pin_entries: int
    first: int


class GiveWay(NamedTuple):
    """Hand the run back, to queue for a worker that has what this one lacks."""

    need: Need
    waited: Waited | None = None  # by its steps, at this worker


class Finish(NamedTuple):
    """End the run. `text` is its result or its error.

    A retry discards the outcomes from number `cut` on, but for those whose names start with `spare`.
    A failure with no cut is the engine's own, and its retry discards nothing.
    """

    status: Literal["completed", "failed", "cancelled"]
    text: str
    cut: int | None = None
    spare: str | None = None
    failure: StoredFailure | None = None


class ContinueAsNew(NamedTuple):
    """End this generation, and begin the next with this input."""

    input: str


class PauseForCodeError(NamedTuple):
    """Pause the run until a deploy has mended it, unless a cancellation has come that the pass missed."""

    error: str
    knew_of_cancel: bool = False


Ending: TypeAlias = Finish | ContinueAsNew | PauseForCodeError
Command: TypeAlias = (
    BeginCall | RecordAttempt | QueueForLimit | Take | RefuseRequest | RefuseAnswer
    | TakeEvent | Abandon | StoreDefaults
    | Log | NumberCancel | Failing | Undoing | RetryVerdicts | PinNames | RetryPlan | GiveWay | Emit
    | GoAhead | ResetStep | Ending
)  # fmt: skip

NAMES: dict[type[Command], str] = {
    BeginCall: "call",
    RecordAttempt: "step",
    GoAhead: "ahead",
    QueueForLimit: "limit",
    Take: "take",
    TakeEvent: "take_event",
    RefuseRequest: "refuse_request",
    RefuseAnswer: "refuse_answer",
    Abandon: "abandon",
    StoreDefaults: "pin",
    Log: "log",
    Emit: "emit",
    ResetStep: "reset",
    NumberCancel: "number_cancel",
    Failing: "failing",
    Undoing: "undoing",
    RetryVerdicts: "verdicts",
    PinNames: "pins",
    RetryPlan: "plan",
    GiveWay: "give_way",
    Finish: "finish",
    ContinueAsNew: "continue_as_new",
    PauseForCodeError: "code_error",
}


def encode(command: Command) -> bytes:
    # Lua takes a JSON null for true, so an absent field goes as false.
    if type(command) is RecordAttempt:  # every step sends one, so it is spared the loop below
        name, status, number, elapsed, text, backoff, waited = command
        return to_json((
            "step", name, status, number, elapsed, False if text is None else text,
            False if backoff is None else backoff, False if waited is None else waited,
        ))  # fmt: skip
    if type(command) is GoAhead:
        number, seen_before, ended, attempt = command
        return b'["ahead",%d,%d,%b,%b]' % (number, seen_before, b"%d" % ended if ended else b"false", attempt)
    if None not in command:
        return to_json((NAMES[type(command)], *command))
    return to_json([NAMES[type(command)], *[False if field is None else field for field in command]])
