"""Audits both ends of what runs have begun in other partitions. lua/lib/ties.lua says what a tie is.

No script sees both ends. So a tie is reported only if the far end disagrees after it has applied all
that the near end had sent, and the near end then stands by it after applying all that the far end had sent.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from ..model.errors import StoreUnavailableError
from ..protocol.replies import AuditProblem
from .homes import Home

_Tie: TypeAlias = dict[str, Any]

_PAUSES = (0.01, 0.05, 0.0)  # seconds after each try, for messages in flight to arrive
# By whether the tie is a shadow's, and whether it is an entry's.
_MESSAGES = {
    (False, True): "a run waits for something that its home in another partition does not have open",
    (False, False): "a run is out of step with what another partition knows of it",
    (True, True): "a wait, a signal or a place under a limit is kept for a run that does not want it",
    (True, False): "a partition is out of step with a run that lives in another",
}


async def audit_ties(near: Home, homes: Sequence[Home]) -> list[AuditProblem]:
    found: list[AuditProblem] = []
    for peer in await near.read.call("audit_peers"):
        with suppress(StoreUnavailableError):  # the audit of that partition says that it is down
            found += map(_problem, await _unmatched(near, homes[peer]))
    return found


async def _unmatched(near: Home, far: Home) -> list[_Tie]:
    cursor = "0"
    found: list[_Tie] = []
    while True:
        cursor, newest, suspects = await near.read.call("audit_ties", far.partition, cursor)
        # Twice, since a run that ends and is retried between two looks seems not to have changed.
        for asked, other in [(far, near), (near, far)] * 2:
            newest, suspects = await _narrow(asked, other.partition, newest, list(suspects), asked is near)
        found += suspects
        if cursor == "0":
            return found


async def _narrow(
    home: Home, peer: int, awaited: str, suspects: list[_Tie], own: bool
) -> tuple[str, list[_Tie]]:
    """Gives no suspects while messages stay in flight. The rule for the age of an outbox reports those."""
    newest, pauses = "", list(_PAUSES)
    left: list[_Tie] = []
    while suspects and pauses:
        if reply := await home.read.call("audit_suspects", peer, awaited, suspects, own):
            its_newest, still_suspect, looked_at = reply
            newest, suspects = max(newest, its_newest), suspects[looked_at:]
            left += still_suspect
        else:
            await asyncio.sleep(pauses.pop(0))
    return newest, left


def _problem(tie: _Tie) -> AuditProblem:
    return AuditProblem("ties", _MESSAGES["of_shadow" in tie, "name" in tie], f"run:{tie['id']}")
