"""Handles to one run and to one entity."""

import builtins
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, Generic, TypeVar, TypeVarTuple, cast, overload

from ..model import codec
from ..model.durations import Duration, format_duration, to_datetime
from ..model.errors import RunNotFoundError
from ..model.records import ENDED, Chunk, JournalEntry, LogLine, RunInfo
from ..protocol.replies import StoredRun
from ..runtime import values
from ..runtime.entities import Address
from ..store.awaited import AwaitedRun
from ..worker.gate import awaiting_run
from . import views
from .arguments import seconds
from .core import HasClient, internals
from .exports import history_of
from .streams import decoded, read_batches

Out = TypeVar("Out", covariant=True)
State = TypeVar("State")
R = TypeVar("R")
Args = TypeVarTuple("Args")


class RunHandle(Generic[Out]):
    """Refers to one run, to await or read it. `created` is true if the call that gave this started it."""

    def __init__(self, engine: HasClient, id: str, type: Any = None, created: bool = False) -> None:
        self.id = id
        self.created = created
        self._client = internals(engine)
        self._type = type

    def __repr__(self) -> str:
        return f"<RunHandle {self.id!r}>"

    async def result(self, timeout: Duration | None = None) -> Out:
        """Wait for the end. Raises RunFailedError, RunCancelledError, RunNotFoundError or TimeoutError."""
        limit = seconds(timeout, "timeout")
        try:
            with awaiting_run():
                outcome = await self._client.store().runs.outcome(self.id, limit)
        except TimeoutError:
            waited = format_duration(round((limit or 0) * 1000))
            raise TimeoutError(f"run {self.id} has not ended after {waited}. It goes on.") from None
        result: Out = views.result_of(outcome, self._type)
        return result

    async def info(self) -> RunInfo:
        """Read the run's status, what it is waiting for, and its input and outcome."""
        return views.run_info(await self._client.store().runs.info(self.id))

    async def journal(self, generation: int | None = None) -> list[JournalEntry]:
        """The entries of a generation, oldest first. Redis has the last two, and the archive has all."""
        return views.journal_entries(await self._client.store().runs.journal(self.id, generation))

    async def logs(self) -> list[LogLine]:
        """The newest 1,000 lines of `ctx.log`, oldest first."""
        lines = await self._client.store().runs.logs(self.id)
        return [LogLine(to_datetime(at), level, message) for at, level, message in lines]

    async def export(self) -> dict[str, Any]:
        """The current generation's history as plain JSON, for `rdurable.testing.replay`."""
        return await history_of(self._client, self.id)

    async def watch(self) -> AsyncGenerator[RunInfo, None]:
        """Give the run as it is, then as it changes, until it ends. Quick changes may be given as one."""
        runs = self._client.store().runs
        run = AwaitedRun(self.id)
        last: RunInfo | None = None

        def if_changed(found: StoredRun) -> RunInfo | None:
            info = views.run_info(found)
            return info if info != last else None

        while last is None or last.status not in ENDED:
            last = await runs.watch(run, if_changed)
            yield last

    # fmt: off
    @overload
    def stream(self, name: str = ..., after: str | None = ..., *, type: builtins.type[R]) -> AsyncGenerator[Chunk[R], None]: ...  # noqa: E501
    @overload
    def stream(self, name: str = ..., after: str | None = ..., type: Any = ...) -> AsyncGenerator[Chunk[Any], None]: ...  # noqa: E501
    # fmt: on
    async def stream(
        self, name: str = "default", after: str | None = None, type: Any = None
    ) -> AsyncGenerator[Chunk[Any], None]:
        """Give each chunk after the cursor, in order, until the run has ended. Raises CursorExpiredError."""
        async with aclosing(read_batches(self._client, self.id, name, after)) as batches:
            async for batch in batches:
                for chunk in batch:
                    yield decoded(chunk, type)


class EntityHandle(Generic[State]):
    """One entity. Its run starts with its first operation."""

    def __init__(self, engine: HasClient, cls: type[State] | str, key: str) -> None:
        self._client = internals(engine)
        self._address = Address(cls, key, self._client.settings.max_payload_bytes)

    # fmt: off
    @overload
    async def call(self, method: Callable[[State, *Args], Awaitable[R]], /, *args: *Args, timeout: Duration | None = ...) -> R: ...  # noqa: E501
    @overload
    async def call(self, method: Callable[[State, *Args], R], /, *args: *Args, timeout: Duration | None = ...) -> R: ...  # noqa: E501
    @overload
    async def call(self, method: str, /, *args: Any, timeout: Duration | None = ...) -> Any: ...
    # fmt: on
    async def call(  # type: ignore[misc]
        self, method: Callable[..., Any] | str, /, *args: Any, timeout: Duration | None = None
    ) -> Any:
        """Apply an operation and give its result, or raise EntityError. It outlives a timeout."""
        sending, address = self._client.store().sending, self._address
        _, request, type = address.request(method, args)
        with awaiting_run():
            reply = await sending.call_entity(
                address.id, address.workflow, request, seconds(timeout, "timeout")
            )
        return values.of_reply(reply, type)

    # fmt: off
    @overload
    async def send(self, method: Callable[[State, *Args], object], /, *args: *Args) -> None: ...
    @overload
    async def send(self, method: str, /, *args: Any) -> None: ...
    # fmt: on
    async def send(self, method: Callable[..., Any] | str, /, *args: Any) -> None:  # type: ignore[misc]
        """Queue an operation without waiting for it."""
        sending, address = self._client.store().sending, self._address
        _, request, _ = address.request(method, args)
        await sending.send_to_entity(address.id, address.workflow, request)

    async def state(self) -> State:
        """Read the state after the operations applied so far, without waking the entity."""
        cls: Any = self._address.cls
        try:
            text = await self._client.store().runs_in_redis.value(self._address.id, "state")
        except RunNotFoundError:
            text = None
        stored = codec.decode(text, cls) if text else None
        return cast(State, cls() if cls and stored is None else stored)
