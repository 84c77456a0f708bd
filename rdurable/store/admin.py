"""What an operator lists, tidies and audits: workflows, buffers, workers and the stored invariants."""

from typing import Literal, TypeAlias

from ..model.errors import RunNotFoundError
from ..protocol.homes import worker_of
from ..protocol.replies import AuditProblem, BufferHead, StoredBuffer, StoredWorkflow, WorkerTrouble
from .audit_ties import audit_ties
from .homes import Home, Topic

BufferKind: TypeAlias = Literal["signals", "events"]

_AUDITED_KEYS_PER_CALL = 100


class Admin(Topic):
    async def now(self) -> int:
        """The namespace's clock, in epoch milliseconds."""
        now: int = await self._homes.ask_any(lambda home: home.read.call("now"))
        return now

    async def check_pulse(self, seconds: float) -> None:
        """Raise StoreUnavailableError, with the cause, unless some partition answers this soon."""
        await self._homes.ask_each(lambda home: home.check_pulse(seconds))

    async def workflows(self) -> dict[str, StoredWorkflow]:
        return await self._homes.ask_any(_workflows)

    async def forget_workflow(self, name: str) -> None:
        """If a partition is down it raises, and a second call finishes the job."""

        async def forget(home: Home) -> RunNotFoundError | None:
            try:
                await home.steer.call("forget_workflow", name)
            except RunNotFoundError as error:
                return error
            return None

        refusals = await self._homes.ask_all(forget)
        if refusals[0] and all(refusals):
            raise refusals[0]

    async def buffers(self, kind: BufferKind) -> list[StoredBuffer]:
        """Every buffer, in no order."""
        found = await self._homes.ask_each(lambda home: _buffers(home, kind))
        return [buffer for some in found.values() for buffer in some]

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
        found = await self._homes.ask_each(lambda home: home.read.call("troubles"))
        reports = {(worker_of(each), report): each for some in found.values() for each, report in some}
        return [WorkerTrouble(worker_id, report) for (_, report), worker_id in reports.items()]

    async def audit(self) -> list[AuditProblem]:
        """Check every key of every partition, and that partitions agree."""

        async def check(home: Home) -> list[AuditProblem]:
            found, homes = await _audit(home), self._homes.all
            return found + await audit_ties(home, homes) if len(homes) > 1 else found

        return [problem for found in (await self._homes.ask_each(check)).values() for problem in found]


async def _workflows(home: Home) -> dict[str, StoredWorkflow]:
    cursor = "0"
    found: dict[str, StoredWorkflow] = {}  # a scan may give a name twice
    while True:
        cursor, page = await home.read.call("workflow_page", cursor)
        found |= {name: StoredWorkflow(*each) for name, each in page.items()}
        if cursor == "0":
            return found


async def _buffers(home: Home, kind: BufferKind) -> list[StoredBuffer]:
    cursor = "0"
    found: dict[str, StoredBuffer] = {}  # a scan may give a name twice
    while True:
        cursor, page = await home.read.call("buffers", kind, cursor)
        for name, length, stamp in page:
            if stamp:
                found[name] = StoredBuffer(name, length, int(stamp) // 1000)
        if cursor == "0":
            return list(found.values())


async def _audit(home: Home) -> list[AuditProblem]:
    scan_cursor = "0"
    found: dict[AuditProblem, None] = {}  # a scan may give a key twice
    while True:
        scan_cursor, page = await home.read.call("audit_keys", scan_cursor)
        keys, cursor = list(page), "0"  # this cursor is a position inside one large key
        while keys:
            done, cursor, problems = await home.read.call("audit", keys[:_AUDITED_KEYS_PER_CALL], cursor)
            del keys[:done]
            found |= dict.fromkeys(map(AuditProblem._make, problems))
        if scan_cursor == "0":
            return list(found)
