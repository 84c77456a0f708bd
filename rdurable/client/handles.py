"""Handles to one run and to one entity."""

import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, TypeVarTuple, cast, overload

from pydantic_core import to_json

from ..model import codec
from ..model.durations import Duration, format_duration, to_datetime, to_ms
from ..model.errors import RunCancelledError, RunFailedError, RunNotFoundError
from ..model.minted import hide
from ..model.records import ENDED, JournalEntry, LogLine, RunInfo
from ..runtime import values
from ..runtime.entities import Address
from ..store.journal import read_journal
from ..store.pages import read_logs
from ..store.refusals import WritesRefusedError
from . import retries, views
from .listing import with_input

if TYPE_CHECKING:
    from .engine import Engine

Out = TypeVar("Out", covariant=True)
State = TypeVar("State")
R = TypeVar("R")
Args = TypeVarTuple("Args")

EXPORT_FORMAT = 1


def seconds(timeout: Duration | None, what: str) -> float | None:
    return None if timeout is None else to_ms(timeout, what) / 1000


def result_of(outcome: list[Any], type: Any) -> Any:
    run_id, status, text = outcome
    if status == "completed":
        return codec.decode(text, type)
    error = views.error_info(text)
    assert error
    if status == "cancelled":
        raise RunCancelledError(run_id, error.message)
    raise RunFailedError(run_id, error.error_type, error.message, error.traceback)


class RunHandle(Generic[Out]):
    """One run. `created` is true only for the handle of the call that started it."""

    def __init__(self, engine: "Engine", id: str, type: Any = None, created: bool = False) -> None:
        self.id = id
        self.created = created
        self._engine = engine
        self._type = type

    def __repr__(self) -> str:
        return f"<RunHandle {self.id!r}>"

    async def result(self, timeout: Duration | None = None) -> Out:
        """Wait for the end. Raises RunFailedError, RunCancelledError, RunNotFoundError or TimeoutError."""
        store, limit = self._engine._store(), seconds(timeout, "timeout")

        async def look() -> Any:
            try:
                return await store.steer.call("result", self.id, store.id)
            except WritesRefusedError:
                # To wait is to write, but a result that is there already can be read.
                if ended := await store.confirmed.call("result", self.id, False):
                    return ended
                raise

        try:
            outcome = await store.until(self.id, look, limit, pushed=True)
        except TimeoutError:
            waited = format_duration(round((limit or 0) * 1000))
            raise TimeoutError(f"run {self.id} has not ended after {waited}. It goes on.") from None
        result: Out = result_of(outcome, self._type)
        return result

    async def info(self) -> RunInfo:
        batcher = self._engine._store().read
        return views.run_info(await with_input(batcher, await batcher.call("info", self.id)))

    async def journal(self, generation: int | None = None) -> list[JournalEntry]:
        """The entries of the current generation, or of the one before it, oldest first."""
        return views.journal_entries(await read_journal(self._engine._store().read, self.id, generation))

    async def logs(self) -> list[LogLine]:
        """The newest 1,000 lines of `ctx.log`, oldest first."""
        lines = await read_logs(self._engine._store().read, self.id)
        return [LogLine(to_datetime(at), level, message) for at, level, message in lines]

    async def export(self) -> dict[str, Any]:
        """The current generation's history as plain JSON, for `rdurable.testing.replay`."""
        batcher = self._engine._store().read
        found = await with_input(batcher, await batcher.call("info", self.id))
        entries = await read_journal(batcher, self.id, found["record"]["generation"])
        private = ("token", "owner", "commits", "watchers")
        history = {
            "format": EXPORT_FORMAT,
            "run": {key: value for key, value in found["record"].items() if key not in private},
            **{part: found[part] or None for part in ("input", "output", "error")},
            "journal": sorted(entries, key=lambda entry: (entry.get("n", float("inf")), entry["name"])),
        }
        if "superseded" in found["record"]:
            history["superseded"] = await retries.superseded(self._engine._store(), self.id)
        exported: dict[str, Any] = codec.decode(hide(to_json(history).decode()))
        return exported

    async def watch(self) -> AsyncGenerator[RunInfo, None]:
        """Give the run as it is, then as it changes, until it ends. Quick changes may be given as one."""
        store, last = self._engine._store(), None

        async def look() -> RunInfo | None:
            info = views.run_info(
                await with_input(store.read, await store.steer.call("info", self.id, store.id))
            )
            return info if info != last else None

        while last is None or last.status not in ENDED:
            last = await store.until(self.id, look)
            assert last
            yield last


class EntityHandle(Generic[State]):
    """One entity. Its run starts with its first operation."""

    def __init__(self, engine: "Engine", cls: type[State] | str, key: str) -> None:
        self._engine = engine
        self._address = Address(cls, key, engine._settings.max_payload_bytes)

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
        store, address = self._engine._store(), self._address
        _, request, type = address.request(method, args)
        key, sent = secrets.token_hex(16), False

        async def look() -> Any:
            nonlocal sent
            if sent:
                return await store.steer.call("reply", key)
            await store.admit.call(
                "operate", address.id, address.workflow, request, {"client": store.id, "key": key}
            )
            sent = True

        reply = await store.until(key, look, seconds(timeout, "timeout"))
        # Not waited for: if this fails, the reply expires by itself.
        store.steer.call("forget_reply", key).add_done_callback(lambda done: done.exception())
        return values.of_reply(reply, type)

    # fmt: off
    @overload
    async def send(self, method: Callable[[State, *Args], object], /, *args: *Args) -> None: ...
    @overload
    async def send(self, method: str, /, *args: Any) -> None: ...
    # fmt: on
    async def send(self, method: Callable[..., Any] | str, /, *args: Any) -> None:  # type: ignore[misc]
        """Queue an operation without waiting for it."""
        address = self._address
        await self._engine._store().admit.call(
            "operate", address.id, address.workflow, address.request(method, args)[1]
        )

    async def state(self) -> State:
        """Read the state after the operations applied so far, without waking the entity."""
        cls: Any = self._address.cls
        try:
            stored = await self._engine.get_event(self._address.id, "state", type=cls)
        except RunNotFoundError:
            stored = None
        return cast(State, cls() if cls and stored is None else stored)
