"""The public client, `Engine`, and its blocking twin. Each names the other, so they share a file."""

from collections.abc import AsyncGenerator, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from ..model import codec
from ..model.bounds import MAX_ID, MAX_NAME, check_text
from ..model.durations import Duration, Moment
from ..model.forms import NO_INPUT, NO_TYPE
from ..model.options import check_count
from ..model.records import Delivery, FailureGroup, RunPage, Stats
from ..model.settings import SettingOptions, load_settings, redact
from ..runtime.definitions import NeedsNoInput, Workflow
from ..runtime.entities import workflow_of
from ..store.connect import Credentials, check_url
from ..store.requests import SignalWithStart
from ..worker.gate import awaiting_run
from ..worker.hooks import Hooks
from ..worker.middleware import Middleware
from ..worker.worker import Lifespan, Worker
from . import answers, arguments, exports, listing, requests, views
from .arguments import RunFilters, RunOptions, SignalOptions, check_id, check_step
from .blocking import BlockingEntityHandle, BlockingRunHandle, background, blocking
from .core import Client, internals
from .handles import EntityHandle, RunHandle
from .stats import add_up

if TYPE_CHECKING:
    from ..model.forms import Absent, Form, T

In = TypeVar("In")
Out = TypeVar("Out")
State = TypeVar("State")


class Engine:
    """A client of one namespace, which starts and steers runs and makes workers.

    It connects to the Redis at `url` when first used. Its workers serve `workflows`, and each enters
    `lifespan` once. The other keyword arguments are settings.
    """

    def __init__(
        self,
        url: str | None = None,
        workflows: Iterable[Workflow[Any, Any] | type[Any]] = (),
        lifespan: Lifespan | None = None,
        *,
        middleware: Iterable[Middleware] = (),
        credentials: Credentials | None = None,
        **settings: Unpack[SettingOptions],
    ) -> None:
        loaded = load_settings(url=url, **settings)
        check_url(loaded.url, credentials)
        loaded.use_credentials(credentials)
        served = map(workflow_of, [workflows] if isinstance(workflows, Workflow) else workflows)
        self._internals = Client(loaded, served, lifespan, Hooks(middleware))

    def __repr__(self) -> str:
        settings = self._internals.settings
        return f"<Engine {redact(settings.url)} namespace={settings.namespace!r}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close this event loop's connections. The engine connects again if it is used again."""
        await self._internals.disconnect()

    @cached_property
    def sync(self) -> "BlockingEngine":
        """The same operations, blocking. Safe across threads and forks."""
        return BlockingEngine(self)

    def worker(
        self,
        concurrency: int = 1000,
        threads: int | None = None,
        queues: Iterable[str] | None = None,
        *,
        interval: Duration = "1s",
        drain_timeout: Duration = "30s",
        process_pool: int | None = None,
    ) -> Worker:
        """Make a worker for this engine's workflows, or for those of them on `queues`."""
        client = self._internals
        return Worker(
            client.settings,
            client.workflows.values(),
            client.lifespan,
            client.hooks,
            concurrency=concurrency,
            threads=threads,
            queues=queues,
            interval=interval,
            drain_timeout=drain_timeout,
            process_pool=process_pool,
        )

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
        """Start a run, and give its handle.

        If `run_id` is taken, then by default nothing starts and `handle.created` is false. See `if_exists`.
        """
        start, type = arguments.start(self._internals, workflow, input, **options)
        return RunHandle(self, start.key, type, await self._internals.store().sending.start(start))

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
        start, type = arguments.start(self._internals, workflow, input, **options)
        with awaiting_run():
            return views.result_of(await self._internals.store().sending.run(start), type)

    @overload
    def handle(self, run_id: str) -> RunHandle[Any]: ...
    @overload
    def handle(self, run_id: str, workflow: Workflow[Any, Out]) -> RunHandle[Out]: ...
    def handle(self, run_id: str, workflow: Workflow[Any, Any] | None = None) -> RunHandle[Any]:
        """Refer to a run. With `workflow` its result is read as the annotated type, else as plain JSON."""
        return RunHandle(self, check_id(run_id), workflow and workflow.output_type)

    async def signal(
        self, token: str, payload: Any = None, id: str | None = None, ttl: Duration | None = None
    ) -> Delivery:
        """Send to the run that has waited longest for the token, or keep the signal until one waits.

        A signal whose `id` was sent before is dropped.
        """
        signal = arguments.signal(self._internals, token, payload, id, ttl)
        return await self._internals.store().sending.signal(signal)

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
        start, type = arguments.start(self._internals, workflow, input, **options)
        signal = arguments.signal(self._internals, token, payload, id, ttl)
        created = await self._internals.store().sending.start(SignalWithStart(start, signal))
        return RunHandle(self, start.key, type, created)

    async def publish_event(
        self, event: str, payload: Any = None, id: str | None = None, buffer: bool = True
    ) -> int:
        """Wake every matching wait and start every triggered workflow. Gives how many that was."""
        request = arguments.event(self._internals, event, payload, id, buffer)
        return await self._internals.store().sending.publish(request)

    def entity(self, cls: type[State] | str, key: str) -> EntityHandle[State]:
        """Refer to an entity, by its class or the class's name."""
        return EntityHandle(self, cls, key)

    async def get_event(
        self,
        run_id: str,
        key: str,
        wait: Duration | None = None,
        default: "Absent" = None,  # type: ignore[assignment]
        type: "Form[T]" = NO_TYPE,
    ) -> "T | Absent":
        """Read what the run published with `ctx.set_event`, waiting up to `wait` for it to be set."""
        runs, run_id, key = self._internals.store().runs, check_id(run_id), check_text(key, "a key", MAX_NAME)
        if limit := arguments.seconds(wait, "wait"):
            text = await runs.wait_for_value(run_id, key, limit)
        else:
            text = await runs.value(run_id, key)
        return codec.decode(text, type) if text else default

    async def update(self, run_id: str, update: str, value: Any = None) -> None:
        """Have a worker validate a value for the run's `ctx.on_update`. Raises UpdateRejectedError."""
        run_id, update = check_id(run_id), check_text(update, "an update's name", MAX_NAME)
        await answers.update(self._internals, run_id, update, value)

    async def request(
        self,
        run_id: str,
        name: str,
        value: Any = None,
        *,
        timeout: Duration | None = None,
        type: "Form[T]" = NO_TYPE,
        id: str | None = None,
    ) -> "T":
        """Call the run's `ctx.on_request` and give its reply. A repeated `id` gets the first reply.

        Raises RequestFailedError, RunClosedError, or TimeoutError, which does not withdraw the request.
        """
        reply: T = await requests.request(self._internals, run_id, name, value, timeout, type, id)
        return reply

    async def approve(self, run_id: str, name: str, by: str | None = None, note: str | None = None) -> None:
        """Approve an open `ctx.wait_for_approval`. `name` is its name, or its `Wait.id`."""
        await answers.decide(self._internals, run_id, name, {"approved": True, "by": by, "note": note})

    async def reject(self, run_id: str, name: str, by: str | None = None, note: str | None = None) -> None:
        """Reject an open `ctx.wait_for_approval`. `name` is its name, or its `Wait.id`."""
        await answers.decide(self._internals, run_id, name, {"approved": False, "by": by, "note": note})

    async def answer(self, run_id: str, payload: Any = None, wait: str | None = None) -> None:
        """End one open wait by hand. `wait` is its `id`, its name or its `answer_with`."""
        await answers.answer(self._internals, check_id(run_id), payload, wait)

    async def cancel(self, run_id: str, reason: str | None = None, force: bool = False) -> None:
        """Cancel a run, which may clean up first. `force` ends it at once and runs none of its code."""
        reason = check_text(reason, "reason", 8 * MAX_ID) if reason else ""
        await self._internals.store().control.cancel(check_id(run_id), reason, bool(force))

    async def pause(self, run_id: str) -> None:
        """Have a run start nothing new. Attempts in flight finish, and what arrives is kept."""
        await self._internals.store().control.pause(check_id(run_id))

    async def resume(self, run_id: str) -> None:
        """Lift a pause. After a `budget-pause` the run has no wall budget any more."""
        await self._internals.store().control.resume(check_id(run_id))

    async def retry(
        self, run_id: str, from_step: str | None = None, *, to_version: int | None = None
    ) -> None:
        """Reopen a failed or cancelled run, keeping the results from before the failure or `from_step`."""
        version = None if to_version is None else check_count(to_version, "to_version", 1)
        await self._internals.store().control.retry(check_id(run_id), check_step(from_step), version)

    async def preview_retry(self, run_id: str, from_step: str | None = None) -> list[str]:
        """Name the completed steps that `retry` would run again, oldest first. Changes nothing."""
        return await self._internals.store().control.preview_retry(check_id(run_id), check_step(from_step))

    async def delete(self, run_id: str) -> None:
        """Remove an ended run, also from the archive."""
        await self._internals.store().control.delete(check_id(run_id))

    async def list_runs(
        self,
        status: str | Iterable[str] | None = None,
        workflow: Workflow[Any, Any] | str | None = None,
        version: int | None = None,
        tag: str | Iterable[str] | None = None,
        parent: str | None = None,
        since: Moment | None = None,
        limit: int = 50,
        cursor: str | None = None,
        *,
        ended_since: Moment | None = None,
        cause_type: str | None = None,
        failed_step: str | None = None,
        archived: bool = False,
    ) -> RunPage:
        """A page of the runs that match every filter and tag, newest first. `since` is a time of creation.

        Costs Redis one range read per workflow and status, or one in all with `tag` or `parent`.
        It then reads each run that those leave, to apply the other filters.
        With `archived` it lists the archive instead.
        """
        wanted = arguments.run_filter(
            status,
            workflow,
            version,
            tag,
            parent,
            since,
            ended_since=ended_since,
            cause_type=cause_type,
            failed_step=failed_step,
        )
        return await listing.list_runs(
            self._internals, wanted, limit, cursor, payloads=True, archived=archived
        )

    async def failures(
        self, workflow: Workflow[Any, Any] | str | None = None, ended_since: Moment | None = None
    ) -> list[FailureGroup]:
        """Failed runs by workflow, step and root cause, largest group first. Costs Redis a read of each."""
        wanted = arguments.run_filter(workflow=workflow, ended_since=ended_since)
        failures = self._internals.store().failures
        return await failures.groups(wanted.get("workflow"), wanted.get("ended_since", 0))

    def export_runs(
        self, *, archived: bool = False, **filters: Unpack[RunFilters]
    ) -> AsyncGenerator[dict[str, Any], None]:
        """The `export()` of every run that matches these filters of `list_runs`, newest first."""
        ids = listing.run_ids(self._internals, arguments.run_filter(**filters), archived)
        return exports.histories(ids, lambda run_id: exports.history_of(self._internals, run_id))

    async def stats(self) -> Stats:
        """Counts of runs, queues, timers, buffers and workers. Costs Redis seven counts per workflow."""
        return add_up(await self._internals.store().counting.stats())


def engine_like(model: Engine, client: Client) -> Engine:
    """An engine on `client`, with the class and attributes of `model`, so that a subclass's overrides hold.

    A subclass's constructor may take anything, so it is not called.
    """
    engine = object.__new__(type(model))
    vars(engine).update(vars(model), _internals=client)
    vars(engine).pop("sync", None)  # cached, and bound to `model`
    return engine


class BlockingEngine:
    """An `Engine` that blocks, for Django, Flask and scripts."""

    def __init__(self, target: Engine) -> None:
        self._target = target

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @overload
    def start(
        self, workflow: Workflow[In, Out], input: In, **options: Unpack[RunOptions]
    ) -> BlockingRunHandle[Out]: ...
    @overload
    def start(
        self, workflow: NeedsNoInput[Out], input: None = ..., **options: Unpack[RunOptions]
    ) -> BlockingRunHandle[Out]: ...
    @overload
    def start(
        self, workflow: str, input: Any = None, **options: Unpack[RunOptions]
    ) -> BlockingRunHandle[Any]: ...
    def start(
        self, workflow: Any, input: Any = NO_INPUT, **options: Unpack[RunOptions]
    ) -> BlockingRunHandle[Any]:
        options = arguments.with_metadata(internals(self._target), options)
        return BlockingRunHandle(background.run(self._target.start(workflow, input, **options)))

    @overload
    def run(self, workflow: Workflow[In, Out], input: In, **options: Unpack[RunOptions]) -> Out: ...
    @overload
    def run(self, workflow: NeedsNoInput[Out], input: None = ..., **options: Unpack[RunOptions]) -> Out: ...
    @overload
    def run(self, workflow: str, input: Any = None, **options: Unpack[RunOptions]) -> Any: ...
    def run(self, workflow: Any, input: Any = NO_INPUT, **options: Unpack[RunOptions]) -> Any:
        options = arguments.with_metadata(internals(self._target), options)
        return background.run(self._target.run(workflow, input, **options))

    @overload
    def signal_with_start(
        self, workflow: Workflow[In, Out], input: In, *, token: str, **options: Unpack[SignalOptions]
    ) -> BlockingRunHandle[Out]: ...
    @overload
    def signal_with_start(
        self, workflow: NeedsNoInput[Out], input: None = ..., *, token: str, **options: Unpack[SignalOptions]
    ) -> BlockingRunHandle[Out]: ...
    @overload
    def signal_with_start(
        self, workflow: str, input: Any = None, *, token: str, **options: Unpack[SignalOptions]
    ) -> BlockingRunHandle[Any]: ...
    def signal_with_start(
        self, workflow: Any, input: Any = NO_INPUT, **options: Any
    ) -> BlockingRunHandle[Any]:
        options = arguments.with_metadata(internals(self._target), options)
        return BlockingRunHandle(background.run(self._target.signal_with_start(workflow, input, **options)))

    @overload
    def handle(self, run_id: str) -> BlockingRunHandle[Any]: ...
    @overload
    def handle(self, run_id: str, workflow: Workflow[Any, Out]) -> BlockingRunHandle[Out]: ...
    def handle(self, run_id: str, workflow: Any = None) -> BlockingRunHandle[Any]:
        return BlockingRunHandle(self._target.handle(run_id, workflow))

    def entity(self, cls: type[State] | str, key: str) -> BlockingEntityHandle[State]:
        return BlockingEntityHandle(self._target.entity(cls, key))

    def export_runs(
        self, *, archived: bool = False, **filters: Unpack[RunFilters]
    ) -> Iterator[dict[str, Any]]:
        histories = self._target.export_runs(archived=archived, **filters)

        async def step() -> dict[str, Any] | None:
            return await anext(histories, None)

        return iter(lambda: background.run(step()), None)

    signal = blocking(Engine.signal)
    publish_event = blocking(Engine.publish_event)
    get_event = blocking(Engine.get_event)
    update = blocking(Engine.update)
    request = blocking(Engine.request)
    approve = blocking(Engine.approve)
    reject = blocking(Engine.reject)
    answer = blocking(Engine.answer)
    cancel = blocking(Engine.cancel)
    pause = blocking(Engine.pause)
    resume = blocking(Engine.resume)
    retry = blocking(Engine.retry)
    preview_retry = blocking(Engine.preview_retry)
    delete = blocking(Engine.delete)
    list_runs = blocking(Engine.list_runs)
    failures = blocking(Engine.failures)
    stats = blocking(Engine.stats)
    close = blocking(Engine.close)
