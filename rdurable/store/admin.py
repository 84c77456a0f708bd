"""What an operator lists, tidies and audits: workflows, buffers, workers and the stored invariants."""

import asyncio
from collections.abc import AsyncIterator
from typing import Literal, TypeAlias

from ..protocol.replies import AuditProblem, BufferHead, StoredBuffer, StoredWorkflow, WorkerTrouble
from .homes import Topic
from .refusals import unavailable

BufferKind: TypeAlias = Literal["signals", "events"]

_AUDITED_KEYS_PER_CALL = 100


class Admin(Topic):
    async def now(self) -> int:
        """The namespace's clock, in epoch milliseconds."""
        now: int = await self._homes.whole_namespace().read.call("now")
        return now

    async def check_pulse(self, seconds: float) -> None:
        """Raise StoreUnavailableError, with the cause, unless Redis answers this soon."""
        for home in self._homes.all:
            earlier = home.read.problem
            try:
                await asyncio.wait_for(home.read.call("now"), seconds)
            except TimeoutError:
                problem = home.read.problem
                raise unavailable(
                    self._homes.settings, TimeoutError() if problem is earlier else problem
                ) from None

    async def workflows(self) -> dict[str, StoredWorkflow]:
        batcher, cursor = self._homes.whole_namespace().read, "0"
        found: dict[str, StoredWorkflow] = {}  # a scan may give a name twice
        while True:
            cursor, page = await batcher.call("workflow_page", cursor)
            found |= {name: StoredWorkflow(*each) for name, each in page.items()}
            if cursor == "0":
                return found

    async def forget_workflow(self, name: str) -> None:
        await self._homes.whole_namespace().steer.call("forget_workflow", name)

    async def buffers(self, kind: BufferKind) -> list[StoredBuffer]:
        """Every buffer, in no order."""
        batcher, cursor = self._homes.whole_namespace().read, "0"
        found: dict[str, StoredBuffer] = {}  # a scan may give a name twice
        while True:
            cursor, page = await batcher.call("buffers", kind, cursor)
            for name, length, stamp in page:
                if stamp:
                    found[name] = StoredBuffer(name, length, int(stamp) // 1000)
            if cursor == "0":
                return list(found.values())

    async def buffer_head(self, kind: BufferKind, name: str, most: int) -> BufferHead | None:
        """The oldest item, with its payload if that has at most `most` bytes."""
        head: BufferHead | None = (
            await self._homes.home(name).read.call("buffer_head", kind, name, most) or None
        )
        if head and "payload" in head:
            head["payload"] = await self._opener().value(head["payload"])
        return head

    async def drop_buffered(self, kind: BufferKind, name: str, before_ms: int) -> int:
        """Drop what a token or an event had buffered by this moment. Gives how many items."""
        home, total = self._homes.home(name), 0
        while dropped := await home.steer.call("drop_buffered", kind, name, before_ms):
            total += dropped
        return total

    async def troubles(self) -> list[WorkerTrouble]:
        """The live workers that keep losing their inbox or failing a batch."""
        return [WorkerTrouble(*each) for each in await self._homes.whole_namespace().read.call("troubles")]

    async def audit(self) -> AsyncIterator[AuditProblem]:
        """Check every key. A scan may give a key twice, so a problem may come twice."""
        batcher, scan_cursor = self._homes.whole_namespace().read, "0"
        while True:
            scan_cursor, page = await batcher.call("audit_keys", scan_cursor)
            keys, cursor = list(page), "0"  # this cursor is a position inside one large key
            while keys:
                done, cursor, problems = await batcher.call("audit", keys[:_AUDITED_KEYS_PER_CALL], cursor)
                del keys[:done]
                for problem in problems:
                    yield AuditProblem(*problem)
            if scan_cursor == "0":
                return
