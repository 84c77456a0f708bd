"""Finds open waits and answers them by hand."""

import heapq
from itertools import islice

from ..model.errors import PayloadUnavailableError, StoreUnavailableError
from ..protocol.records import Entry
from ..protocol.replies import OpenApproval, StoredLink, WaitFate
from .homes import Home, Topic


class Waits(Topic):
    async def has_entry(self, run_id: str, name: str) -> bool:
        return bool(await self._homes.home(run_id).read.call("entry", run_id, name))

    async def find_open(self, run_id: str, generation: int, wait: str) -> Entry:
        """`wait` is a name or an id. Raises WaitNotFoundError."""
        entry: Entry = await self._homes.home(run_id).read.call("open_wait", run_id, generation, wait)
        await self._opener(exact=True).entries([entry])
        return entry

    async def find_approval(self, run_id: str, wait: str) -> Entry:
        """Like `find_open`, in any generation. It needs no key."""
        entry: Entry = await self._homes.home(run_id).read.call("open_wait", run_id, False, wait, "approval")
        await self._opener().entries([entry])
        return entry

    async def fate(self, run_id: str, wait_id: str) -> WaitFate:
        found: WaitFate = await self._homes.home(run_id).read.call("wait_fate", run_id, wait_id)
        await self._open_decision(found)
        return found

    async def _open_decision(self, found: StoredLink | WaitFate) -> None:
        if "output" in found:
            try:
                found["output"] = await self._payloads.open(found["output"])
            except (PayloadUnavailableError, StoreUnavailableError):
                del found["output"]  # its `ending` still says how it was decided

    async def answer(self, run_id: str, wait: str, payload: str) -> None:
        payload = await self._payloads.seal(payload)
        await self._homes.home(run_id).steer.call("answer", run_id, False, wait, payload)

    async def decide(self, run_id: str, wait: str, decision: str, approved: bool) -> None:
        """Like `answer`, but any wait other than an approval is refused."""
        decision = await self._payloads.seal(decision, approved=approved)  # Lua records how it ended
        await self._homes.home(run_id).steer.call("answer", run_id, False, wait, decision, "approval")

    async def link(self, secret: str, shown: str | None) -> StoredLink:
        """`shown` is the id of the wait that a page of this link was drawn for."""
        found: StoredLink = await self._homes.home(secret).read.call("link", secret, shown or False)
        if "message" in found:
            found["message"] = self._opener().words(found["message"])
        await self._open_decision(found)
        return found

    async def check_webhook(self, token: str) -> None:
        """Raise WaitNotFoundError unless this is a live webhook's token."""
        await self._homes.home(token).read.call("check_webhook", token)

    async def open_approvals(self, limit: int) -> list[OpenApproval]:
        """Those of the whole namespace that have waited longest."""
        found = await self._homes.ask_each(lambda home: _open_approvals(home, limit))
        oldest = list(islice(heapq.merge(*found.values(), key=lambda each: each.entry["started"]), limit))
        await self._opener().entries(each.entry for each in oldest)
        return oldest


async def _open_approvals(home: Home, limit: int) -> list[OpenApproval]:
    after = "0"
    found: list[OpenApproval] = []
    while after and len(found) < limit:
        page, after = await home.read.call("pending_approvals", after, limit - len(found))
        found += [OpenApproval(*each) for each in page]
    return found
