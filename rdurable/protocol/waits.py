"""The kinds of journal entry. lua/ops/calls.lua has a `begin.<kind>` for each but "step" and "names"."""

from typing import Literal, NamedTuple

from ..model.records import WaitReason
from .records import Entry, OpenStatus


class WaitKind(NamedTuple):
    status: OpenStatus  # of its entry while it waits
    reason: WaitReason
    answer_with: Literal["about", "name"] | None  # the field that a person names to answer it with a value
    phrase: str  # for a run's summary. It may use {name}, {about} and {wake}.


WAITS: dict[str, WaitKind] = {
    "sleep": WaitKind("SLEEPING", WaitReason.TIMER, None, "sleeping until {wake}"),
    "step": WaitKind("RETRYING", WaitReason.TIMER, None, "retrying {name} at {wake}"),
    "signal": WaitKind("WAITING_EVENT", WaitReason.EVENT, "about", "waiting for signal {about}"),
    "event": WaitKind("WAITING_EVENT", WaitReason.EVENT, "about", "waiting for event {about}"),
    "update": WaitKind("WAITING_EVENT", WaitReason.EVENT, "about", "waiting for update {about}"),
    "request": WaitKind("WAITING_EVENT", WaitReason.EVENT, None, "waiting for request {about}"),
    "ask": WaitKind("WAITING_EVENT", WaitReason.EVENT, None, "waiting for a reply from {about}"),
    "webhook": WaitKind("WAITING_EVENT", WaitReason.EVENT, "name", "waiting for a webhook"),
    "approval": WaitKind("WAITING_APPROVAL", WaitReason.EVENT, "name", "waiting for approval {name}"),
    "child": WaitKind("WAITING_CHILD", WaitReason.CHILDREN, None, "waiting for 1 child"),
    "entity": WaitKind("WAITING_EVENT", WaitReason.EVENT, None, "waiting for {about}"),
    "operation": WaitKind("WAITING_EVENT", WaitReason.EVENT, None, "waiting for an operation"),
}
# The second way in which a step waits.
QUEUED_STEP = WaitKind("SLEEPING", WaitReason.LIMIT, None, "waiting for limit {about}")

# Those that settle in the commit that begins them.
INSTANT = frozenset(
    {"start", "send", "publish", "value", "tags", "secret", "patch", "accept", "reply", "response"}
)

TIMED = frozenset(kind for kind, wait in WAITS.items() if wait.reason is WaitReason.TIMER)
ANSWERED = frozenset(kind for kind, wait in WAITS.items() if wait.answer_with)


def wait_kind(entry: Entry) -> WaitKind:
    """How an open entry waits. A later release may have stored a kind that is not in the table."""
    kind = entry["kind"]
    if kind == "step" and entry["status"] == QUEUED_STEP.status:
        return QUEUED_STEP
    return WAITS.get(kind) or WaitKind("WAITING_EVENT", WaitReason.EVENT, None, "waiting for {name}")
