"""What an operator lists, tidies and audits: workflows, buffers, workers and the stored invariants."""

from collections.abc import AsyncIterator
from typing import Literal, TypeAlias

from ..protocol.replies import AuditProblem, StoredBuffer, StoredWorkflow, WorkerTrouble
from .homes import Topic

BufferKind: TypeAlias = Literal["signals", "events"]

_AUDITED_KEYS_PER_CALL = 100


class Admin(Topic):
    async def now(self) -> int:
        """The namespace's clock, in epoch milliseconds."""
        now: int = await self._homes.whole_namespace().read.call("now")
        return now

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

    async def buffers(self, kind: BufferKind, enough: int) -> list[StoredBuffer]:
        """Scan, in no order, until `enough` buffers are found or there are no more."""
        batcher, cursor = self._homes.whole_namespace().read, "0"
        found: dict[str, StoredBuffer] = {}  # a scan may give a name twice
        while True:
            cursor, page = await batcher.call("buffers", kind, cursor)
            for name, length, stamp in page:
                if stamp:
                    found[name] = StoredBuffer(name, length, int(stamp) // 1000)
            if cursor == "0" or len(found) >= enough:
                return list(found.values())

    async def drop_buffered(self, kind: BufferKind, name: str, age_ms: int) -> int:
        """Drop what a token or an event has buffered for at least this long. Gives how many items."""
        home, total = self._homes.home(name), 0
        before = await home.read.call("now") - age_ms
        while dropped := await home.steer.call("drop_buffered", kind, name, before):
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
