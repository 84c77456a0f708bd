"""A run's record and a journal entry, as Lua stores them. Times are epoch milliseconds.

A field that does not apply is absent, and a flag is present only while it is true.

Each change to a run takes the run's next *number*, which goes on rising across generations. An *outcome* is
an entry that has settled, or a cancellation. All of these are such numbers:

    seq       in the record: the last one given out
    n         in an entry or a cancellation: its own
    arrived   in the worker: the last change that has reached the owner, so at most `seq`
    position  in a pass: the outcome that the code is acting on
    seen      in a pass: the highest `position` so far. In the record: the `seen` of the last commit, up to
              which the next pass is a replay
    taken     in the record: `seq` at the latest retry. What the retry kept is at or below it, and has been
              read even where `seen` is lower
    cut       in the record: the first outcome that a retry may discard
"""

from typing import Any, Literal, NotRequired, Required, TypeAlias, TypedDict

Ended: TypeAlias = Literal["completed", "failed", "cancelled"]
Paused: TypeAlias = Literal["manual-pause", "budget-pause", "code-error"]
Status: TypeAlias = Literal["pending", "running", "suspended", "paused"] | Ended
IfExists: TypeAlias = Literal["keep", "replace_ended", "error"]
OpenStatus: TypeAlias = Literal[
    "RUNNING", "RETRYING", "SLEEPING", "WAITING_EVENT", "WAITING_APPROVAL", "WAITING_CHILD"
]
StoredStatus: TypeAlias = OpenStatus | Literal["COMPLETED", "FAILED", "TIMED_OUT", "CANCELLED", "CUT"]

# In place of a text that is not JSON, such as a label: the envelope of its JSON. The list tells it from text.
# Those fields are declared as `str`, which they are everywhere above rdurable/payloads/.
SealedWords: TypeAlias = list[str]
WORDS = ("label", "message", "expects", "refused")  # such fields of an entry

FINAL: frozenset[StoredStatus] = frozenset({"COMPLETED", "FAILED", "TIMED_OUT"})
# Given up by the code, or discarded by a retry. It begins again if the code asks for it.
VOID: frozenset[StoredStatus] = frozenset({"CANCELLED", "CUT"})


# What a run waits for in a ready queue: only a slot, or also a thread, or also a process.
Need: TypeAlias = Literal["n", "t", "p"]


class _Started(TypedDict, total=False):
    """What a start says, and the record then keeps."""

    id: Required[str]
    workflow: Required[str]
    version: int  # in a record, 0 until a worker begins the generation
    start_at: int  # while the start is delayed
    tags: list[str]
    inherit_tags: bool  # its descendants get its tags
    priority: int
    fair_key: str
    metadata: dict[str, str]  # never empty. A child whose start has none gets its parent's.
    wall: int | Literal[False]  # its budget of time, or False once a resume has lifted that
    max_children: int  # its budget of children
    depth: int  # its budget of levels of descendants
    retention: int | Literal[False]  # how long it is kept once it has ended, or False for ever
    given_none: bool  # the first input is None, as opposed to absent
    hidden: bool  # it validates an update, and is left out of listings
    detached: bool  # a child that outlives its parent
    kept: int  # a child with a handle: true in a start, and in the record its parent's generation
    trace: dict[str, str]  # the W3C context that its family of runs was started in
    parent_span: dict[str, str]  # the W3C context of the run that started it


class StartSpec(_Started, total=False):
    """The beginnings of a record, which Lua completes."""

    delay: int  # becomes `start_at`, by Redis's clock
    if_exists: IfExists  # not kept; absent for "keep"


class Cancellation(TypedDict):
    reason: str
    n: NotRequired[int]  # given once the attempts in flight are recorded
    at: NotRequired[int]  # when it was numbered


class StoredFailure(TypedDict):
    """Why a run failed. Unlike its error, this is never encrypted."""

    cause_type: str
    step: NotRequired[str]
    retried: NotRequired[int]  # the record's, when it failed. If they differ, this is of an earlier ending.


class Record(_Started, total=False):
    stamp: Required[str]  # of its creation, which orders listings
    created: Required[int]
    updated: Required[int]  # for an ended run, the time of its ending
    status: Status  # derived from the fields below whenever the record is saved
    incarnation: int  # tells it from a removed run that had its id
    scheduled: int  # the tick that started it
    watchers: dict[str, Literal["any", "end"]]  # clients to tell of its next change, or of its end
    trimmed: int  # how many log lines have been dropped
    streams: bool  # it has keys for streams
    emitted: list[int]  # the mark of the body's last stored chunk: see runtime/chunks.py

    # Its generation
    generation: Required[int]
    began: int  # when its version was fixed, which is the code's first `ctx.now()`
    passes: Required[int]  # how often it has been claimed
    entries: Required[int]  # how many the journal has
    bytes: Required[int]  # written to the journal
    seq: Required[int]
    seen: int  # absent until code has run
    groups: dict[str, int]  # how many children each map still waits for
    closing: dict[str, Any]  # earlier generations whose waits are still being closed
    holds: bool  # its steps may hold slots under limits
    missed: bool  # events await its next matching wait
    requested: bool  # it has been sent a request, or has waited for one
    returning: int  # this earlier generation is still giving back requests, and the run waits for that

    # Its owner
    queue: str  # the ready queue that it is in
    queued_at: int  # when it joined that queue
    waited: "Waited"  # by its steps before it gave way, until its next owner is told
    gave_way: Need  # its last worker had no room for this, so the next claim is not counted as a pass
    warm: dict[str, Any]  # the lapsed claim of a worker that keeps it in memory while it queues
    owner: str  # the worker's id
    token: str  # the stamp of the owner's claim
    commits: int  # how many the owner has made under that claim
    applied: dict[str, Any]  # how far a commit got that was too large for one script
    busy: bool  # it is executing, and not only warm
    crashes: int  # workers lost since it last made progress
    suspect: bool  # it may be what kills them
    trial: bool  # it is the one suspect that its worker is trying

    # Its family
    parent: str
    maker: str  # a reference to the parent's entry that started it
    children: int  # how many it has started
    inherited: int  # how many of its first tags an ancestor handed down
    orphaned: bool  # it was cancelled because its parent ended

    # Other partitions
    shadows: dict[str, int]  # those where it has a shadow, each with how long that must last
    unconfirmed: int  # how many of its entries are on their way to their homes
    ties: dict[str, bool]  # the partitions that it is reconciled with after a failover
    parent_stamp: str  # its parent's `stamp`, if that lives elsewhere
    real: int  # this is a shadow, of the run in that partition

    # Stopping
    paused: Paused
    cancel: Cancellation
    failing: bool  # the body has raised and is cleaning up
    ended: Ended
    failure: StoredFailure
    failed_retention: int | Literal[False]  # in place of `retention`, unless it has completed
    archive: str  # the stamp at which the archive that has been told of it was switched on
    kept_until: int  # it is not removed before then, as a caller has yet to fetch a large reply
    dismantled: bool  # its removal has begun, so it cannot be retried
    replaced: bool  # this is a copy, kept after a new run took its id

    # Retrying
    cut: int
    spare: str  # the prefix of a failed map's items, which are kept although they follow the cut
    plan: dict[str, Any]  # which stored verdicts are current, and the `from_step` of a retry under way
    undoing: dict[str, Any]  # the latest undo to begin, and the earliest outcome that was undone
    delayed_to: int  # the `start_at` of a run that ended before it
    taken: int
    retried: int  # when it was last retried
    retries: int  # how often
    superseded: int  # how many items its retries have set aside
    pinned: int  # how many entries hold the pins of automatic names that are in force


class Origin(TypedDict, total=False):
    """What it takes to give a signal or an event back, should the code never take it."""

    stamp: str  # of its sending
    expires: int
    fields: dict[str, str]  # digests of an event's top-level fields
    token: str  # its line of waiters, if that is in another partition
    recipient: str  # for a published event, this run's field in `recipients:<stamp>`


Waited: TypeAlias = dict[str, int]  # milliseconds, by what was waited for: limit, worker, thread or process


class EarlierAttempt(TypedDict, total=False):
    number: Required[int]
    began: Required[int]
    ended: int  # unless it was cut short
    waited: Waited


class Entry(TypedDict, total=False):
    name: Required[str]
    kind: Required[str]  # see waits.py
    status: StoredStatus  # every stored entry has one
    started: int
    ended: int
    n: int
    output: str  # JSON
    error: str  # JSON
    redo: int  # how often a retry has discarded it
    superseded_by: int  # not stored: the client adds it to an entry that a retry set aside

    # While it waits
    open: bool  # it has neither settled nor been abandoned
    about: str  # the token, event, update, key, child, entity or limit that it concerns
    label: str  # the user's words for it
    message: str  # an approval's question
    expects: str  # the outline of its type: see model/codec/outlines.py
    refused: str  # why the type's own validators refused the last answer by hand
    wake: float  # when its sleep, timeout or backoff ends
    token: str  # the line of waiters that it joins

    # A step
    attempts: int
    due: bool  # its backoff or its wait for a limit is over
    held: str  # the limit, or the stack of limits, under which it has a slot
    began: int  # when its latest attempt did, if that is not `started`
    waited: Waited  # by that attempt, or so far by the next
    queued: int  # since when it has been in a limit's line
    ready: int  # since when it has been `due`
    earlier: list[EarlierAttempt]

    # A signal or an event
    match: str  # JSON: the fields that an event must have
    shape: str  # the digests of those fields' keys
    origin: Origin
    by_hand: bool  # it has a type, and a person answered it
    misfit: bool  # the code got PayloadError in place of the value

    key: str  # for the kind "ask": what its callers know the request by

    # If it concerns something in another partition: see lua/lib/remote.lua
    home: int
    asking: str
    remote: Literal["sent", "open"]
    late: bool  # in a shadow's journal: its deadline passed on the way
    lost: bool  # it was voided because a failover left its home without it
    detached: bool  # the child that it starts outlives the run

    # A child
    own: bool  # this entry started the child, which is cancelled if the wait is given up
    group: str  # the map that it is an item of
    fail_fast: bool  # its failure wakes the run before the rest of the group has ended

    pins: list[tuple[str, str]]  # for the kind "names": see runtime/names.py


def ending_of(record: Record) -> str:
    """Names one ending of one run, as `ops.retry` checks it. These sort by the run's time of creation."""
    return f"{record['stamp']}-{record.get('retried', 0)}"
