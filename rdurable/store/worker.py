"""The operations and the inbox of one worker session."""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from pydantic_core import to_json

from ..model.errors import RDurableError, StoreUnavailableError
from ..model.settings import Settings
from ..protocol import messages
from ..protocol.commit import Spare
from ..protocol.records import Entry
from .batcher import Batcher, Operation
from .carrier import Carrier
from .inbox import Inbox
from .journal import read_journal
from .link import Link
from .refusals import unavailable
from .trouble import Trouble

_ACKNOWLEDGE_EVERY = 512 * 1024  # bytes of messages
_MOST_UNREAD = 4 * 1024 * 1024  # over all partitions, as in lua/lib/workers.lua
_OVERBOOKING = 2
_THOROUGH_EVERY = 0.5  # seconds


def idle_share(concurrency: int, partitions: int) -> int:
    """The slots that a worker with room lets each partition fill. Few partitions fill theirs at once."""
    return min(math.ceil(_OVERBOOKING * concurrency / partitions), concurrency)


class Listener(NamedTuple):
    """What a session is told. Each is called from a plain callback of the loop."""

    on_messages: Callable[[list[messages.Message]], None]
    on_gap: Callable[[], None]  # messages may have been lost
    on_timer: Callable[[float], None]  # a timer is due at this moment on the monotonic clock


class ClaimEndedError(RDurableError):
    """The run is no longer this worker's."""


class WorkerStore:
    """Its operations wait out any outage."""

    def __init__(
        self, settings: Settings, partition: int, worker_id: str, listener: Listener, carrier: Carrier
    ) -> None:
        self._settings = settings
        self._id = worker_id
        self._listener = listener
        self.partition = partition
        link = partial(
            Link, settings, admits=False, worker=worker_id, partition=partition, wires=carrier.wires
        )
        self._write_link, self._read_link = link(writes=True), link(writes=False)
        carry = partial(carrier.carry, partition)
        self._writer = Batcher(self._write_link, None, listener.on_timer, on_bundle=carry)
        self._reader = Batcher(self._read_link, None)  # so that no commit waits behind a large read
        channels = [f"inbox:{worker_id}", f"sealed:{worker_id}", "clock"]
        self.inbox = Inbox(settings, channels, self._on_push, listener.on_gap, partition, carrier.wires)
        self.joined_a_backlog = False  # known only among several partitions
        self._last_push = 0
        self._bytes_acknowledged = 0
        self._acknowledge_every = min(_ACKNOWLEDGE_EVERY, _MOST_UNREAD // settings.partition_count // 2)
        self._tick_is_queued = False
        self._thorough_at = 0.0
        self._spare_is_queued = False

    @property
    def troubles(self) -> list[Trouble]:
        return [self._write_link.trouble, self._read_link.trouble, self.inbox.trouble]

    @property
    def is_cut_off(self) -> bool:
        """Whether the batch that it is sending has failed at least once."""
        return self._write_link.is_failing

    def why_unavailable(self) -> StoreUnavailableError:
        return unavailable(self._settings, self._write_link.problem)

    def _on_push(self, push: Any) -> None:
        if not isinstance(push, list):  # the clock channel gives milliseconds until a timer
            return self._listener.on_timer(time.monotonic() + push / 1000)
        number, items = push
        if number != self._last_push + 1:
            self._listener.on_gap()
        self._last_push = number
        if (unacknowledged := self.inbox.bytes_read - self._bytes_acknowledged) >= self._acknowledge_every:
            self._bytes_acknowledged += unacknowledged
            self._writer.call("acknowledge", self._id, unacknowledged).add_done_callback(_ignore)
        self._listener.on_messages([messages.decode(item) for item in items])

    # Membership

    async def join(
        self, concurrency: int, serves: list[tuple[str, int]], definitions: dict[str, dict[str, Any]]
    ) -> None:
        """Begin to be given runs of these workflows and versions. Sent again, it adds to them."""
        info = {"concurrency": concurrency, "lease": self._settings.lease, "serves": serves}
        if self._settings.partition_count > 1:
            info["share"] = idle_share(concurrency, self._settings.partition_count)
        self.joined_a_backlog = bool(await self._writer.call("join", self._id, info, definitions))

    async def offer(self, definitions: dict[str, dict[str, Any]]) -> None:
        await self._writer.call("offer", definitions)

    def tell_spare(self, take_news: Callable[[], Spare | None]) -> None:
        """Send what `take_news` gives when the next batch is built, if anything."""

        def build() -> bytes | None:
            self._spare_is_queued = False
            news = take_news()
            return to_json(["spare", self._id, *news]) if news else None

        if not self._spare_is_queued:
            self._spare_is_queued = True
            self._writer.put(_BuiltLate(build, lambda _: None))

    def retire(self) -> asyncio.Future[None]:
        """Be given no more runs. It is sent ahead of any later commit, awaited or not."""
        return self._writer.call("retire", self._id)

    async def leave(self) -> None:
        await self._writer.call("leave", self._id)

    # Runs

    def commit_soon(self, committer: Operation) -> None:
        self._writer.put(committer)

    async def ask_for_snapshot(self, run_id: str, claim: str) -> bool:
        """Have a `Snapshot` sent. Gives False if the claim has ended."""
        return bool(await self._writer.call("snapshot", run_id, claim))

    async def ask_what_is_owned(self) -> None:
        """Have a `StillOwned` sent for each run."""
        await self._writer.call("acknowledge", self._id, False)  # what was lost will never be read
        cursor = "0"
        while (cursor := await self._writer.call("owned", self._id, cursor)) != "0":
            pass

    async def read_journal(self, run_id: str, generation: int) -> list[Entry]:
        return await read_journal(self._reader, run_id, generation)

    async def fetch_input(self, run_id: str, claim: str) -> str | Literal[False]:
        """Gives False if Redis has lost it."""
        input: str | Literal[False] = await self._fetch(run_id, claim, False)
        return input

    async def fetch_entry(self, run_id: str, claim: str, name: str) -> Entry | None:
        return await self._fetch(run_id, claim, name) or None

    async def _fetch(self, run_id: str, claim: str, name: str | Literal[False]) -> Any:
        if found := await self._reader.call("fetch", run_id, claim, name):
            return found[0]
        raise ClaimEndedError(f"run {run_id} has left this worker.")

    # Timers

    def tick(self, on_done: Callable[[RDurableError | None], None]) -> None:
        """Have Redis fire the timers that are due, unless a tick is waiting to be sent already."""
        if not self._tick_is_queued:
            self._tick_is_queued = True
            self._writer.put(_BuiltLate(self._build_tick, on_done))

    def _build_tick(self) -> bytes:
        self._tick_is_queued = False
        if (now := time.monotonic()) < self._thorough_at:
            return b'["tick"]'
        self._thorough_at = now + _THOROUGH_EVERY
        return b'["tick",true]'

    async def plan_schedule(self, workflow: str, rule: dict[str, Any], ticks: list[tuple[int, str]]) -> None:
        """Store a schedule's next moments, each with the id of the run that it starts."""
        await self._writer.call("plan", workflow, rule, ticks)

    async def close(self) -> None:
        await self._writer.close()
        await self._reader.close()


def _ignore(answer: asyncio.Future[Any]) -> None:
    """An error that matters is met by the next commit too."""
    answer.exception()


class _BuiltLate:
    deadline: float | None = None

    def __init__(
        self, build: Callable[[], bytes | None], on_done: Callable[[RDurableError | None], None]
    ) -> None:
        self._build, self._on_done = build, on_done

    def build(self) -> bytes | None:
        return self._build()

    def done(self, value: Any, error: RDurableError | None) -> None:
        self._on_done(error)
