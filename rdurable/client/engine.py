"""`Engine`: starting runs, sending to them, and making workers."""

import secrets
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from ..model import codec
from ..model.bounds import MAX_ID, check_text
from ..model.durations import Duration, expiry_ms
from ..model.forms import NO_INPUT
from ..model.options import StartOptions
from ..model.records import Delivery
from ..protocol.records import StartSpec
from ..runtime.definitions import NeedsNoInput, Workflow, encode_input, name_of, note_none, stored_expiry
from ..runtime.starts import start_spec
from ..worker.worker import Worker
from .control import Control, check_id
from .handles import EntityHandle, RunHandle, result_of

if TYPE_CHECKING:
    from .blocking import BlockingEngine

In = TypeVar("In")
Out = TypeVar("Out")
State = TypeVar("State")


class RunOptions(StartOptions, total=False):
    run_id: str | None


class SignalOptions(RunOptions, total=False):
    payload: Any
    id: str | None
    ttl: Duration | None


class Engine(Control):
    """A client of one namespace. It connects when first used; other keyword arguments are settings."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close this event loop's connections. The engine connects again if it is used again."""
        await self._disconnect()

    @cached_property
    def sync(self) -> "BlockingEngine":
        """The same operations, blocking. Safe across threads and forks."""
        from .blocking import BlockingEngine

        return BlockingEngine(self)

    def worker(
        self,
        concurrency: int = 1000,
        threads: int | None = None,
        queues: Iterable[str] | None = None,
        *,
        interval: Duration = "1s",
        drain_timeout: Duration = "30s",
    ) -> Worker:
        """Make a worker for this engine's workflows, or for those of them on `queues`."""
        return Worker(
            self._settings,
            self._workflows.values(),
            self._lifespan,
            self._hooks,
            concurrency=concurrency,
            threads=threads,
            queues=queues,
            interval=interval,
            drain_timeout=drain_timeout,
        )

    def _prepare(
        self,
        workflow: Workflow[Any, Any] | str,
        input: Any,
        run_id: str | None = None,
        **options: Unpack[StartOptions],
    ) -> tuple[StartSpec, str, Any]:
        """Give a start's record, its input as JSON and the type of its result."""
        workflow = self._known(workflow)
        name = name_of(workflow)
        run_id = f"{name}-{secrets.token_hex(10)}" if run_id is None else check_text(run_id, "run_id", MAX_ID)
        text = encode_input(workflow, input, self._settings.max_payload_bytes)
        spec = start_spec(run_id, name, **options)
        note_none(spec, workflow, input)
        self._hooks.starting(spec)
        return spec, text, getattr(workflow, "output_type", None)

    @overload
    async def start(
        self, workflow: Workflow[In, Out], input: In, **options: Unpack[RunOptions]
    ) -> RunHandle[Out]: ...
    @overload
    async def start(
        self, workflow: NeedsNoInput[Out], input: None = ..., **options: Unpack[RunOptions]
    ) -> RunHandle[Out]: ...
    @overload
    async def start(
        self, workflow: str, input: Any = None, **options: Unpack[RunOptions]
    ) -> RunHandle[Any]: ...
    async def start(
        self, workflow: Any, input: Any = NO_INPUT, **options: Unpack[RunOptions]
    ) -> RunHandle[Any]:
        """Start a run. If `run_id` exists, nothing starts and the handle's `created` is false."""
        spec, text, type = self._prepare(workflow, input, **options)
        return RunHandle(self, spec["id"], type, await self._store().admit.call("start", spec, text))

    @overload
    async def run(self, workflow: Workflow[In, Out], input: In, **options: Unpack[RunOptions]) -> Out: ...
    @overload
    async def run(
        self, workflow: NeedsNoInput[Out], input: None = ..., **options: Unpack[RunOptions]
    ) -> Out: ...
    @overload
    async def run(self, workflow: str, input: Any = None, **options: Unpack[RunOptions]) -> Any: ...
    async def run(self, workflow: Any, input: Any = NO_INPUT, **options: Unpack[RunOptions]) -> Any:
        """Start a run and wait for its result."""
        spec, text, type = self._prepare(workflow, input, **options)
        return result_of(await self._start_and_wait(("start", spec, text), spec, None), type)

    @overload
    def handle(self, run_id: str) -> RunHandle[Any]: ...
    @overload
    def handle(self, run_id: str, workflow: Workflow[Any, Out]) -> RunHandle[Out]: ...
    def handle(self, run_id: str, workflow: Workflow[Any, Any] | None = None) -> RunHandle[Any]:
        """Refer to a run. With `workflow` its result is read as the annotated type, else as plain JSON."""
        return RunHandle(self, check_id(run_id), workflow and workflow.output_type)

    def _signal(self, token: str, payload: Any, id: str | None, ttl: Duration | None) -> tuple[Any, ...]:
        token = check_text(token, "a token", MAX_ID)
        life = False if ttl is None else stored_expiry(expiry_ms(ttl, "ttl"))
        return (
            token,
            self._encode(payload, "a signal's payload"),
            id is not None and check_text(id, "id", MAX_ID),
            life,
        )

    async def signal(
        self, token: str, payload: Any = None, id: str | None = None, ttl: Duration | None = None
    ) -> Delivery:
        """Send to the token's longest waiter, or else buffer. A repeated `id` sends nothing."""
        return Delivery(*await self._store().admit.call("signal", *self._signal(token, payload, id, ttl)))

    @overload
    async def signal_with_start(
        self, workflow: Workflow[In, Out], input: In, *, token: str, **options: Unpack[SignalOptions]
    ) -> RunHandle[Out]: ...
    @overload
    async def signal_with_start(
        self, workflow: NeedsNoInput[Out], input: None = ..., *, token: str, **options: Unpack[SignalOptions]
    ) -> RunHandle[Out]: ...
    @overload
    async def signal_with_start(
        self, workflow: str, input: Any = None, *, token: str, **options: Unpack[SignalOptions]
    ) -> RunHandle[Any]: ...
    async def signal_with_start(
        self,
        workflow: Any,
        input: Any = NO_INPUT,
        *,
        token: str,
        payload: Any = None,
        id: str | None = None,
        ttl: Duration | None = None,
        **options: Unpack[RunOptions],
    ) -> RunHandle[Any]:
        """Start the run unless it exists, and send a signal, in one atomic step."""
        spec, text, type = self._prepare(workflow, input, **options)
        created = await self._store().admit.call(
            "signal_with_start", spec, text, *self._signal(token, payload, id, ttl)
        )
        return RunHandle(self, spec["id"], type, created)

    async def publish_event(
        self, event: str, payload: Any = None, id: str | None = None, buffer: bool = True
    ) -> int:
        """Wake every matching wait and start every triggered workflow. Gives how many that was."""
        event, text = (
            check_text(event, "an event's name", MAX_ID),
            self._encode(payload, "an event's payload"),
        )
        op = (
            "publish",
            event,
            text,
            codec.fields(text),
            id is not None and check_text(id, "id", MAX_ID),
            bool(buffer),
        )
        while (reached := await self._store().admit.call(*op)) is False:
            pass  # an earlier publish is still fanning out, and each try does a part of that
        return int(reached)

    def entity(self, cls: type[State] | str, key: str) -> EntityHandle[State]:
        """Refer to an entity, by its class or the class's name."""
        return EntityHandle(self, cls, key)
