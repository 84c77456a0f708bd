"""Attempts at a step: running the body on the worker's loop or in a thread, and saying how it went."""

import asyncio
import inspect
import logging
import os
import random
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any, Literal, Protocol

from pydantic_core import to_json

from ..model import codec
from ..model.durations import format_duration
from ..model.errors import NestedStepError, NonRetryableError, RDurableError, RetryAfter, describe
from ..model.minted import hide
from ..model.records import StepInfo
from ..protocol.commands import RecordAttempt
from ..protocol.records import Record, Waited
from ..runtime.logs import exc_info
from ..runtime.steps import CURRENT, Step
from ..runtime.streams import SINK
from . import forks
from .chunks import ChunkSender
from .emitter import Emitter, Item, Sizes
from .exits import ON_EXIT
from .gate import ON_AWAITING_RUN, Entrant, Gate
from .middleware import call_inside, entered
from .process_messages import Job
from .processes import RaisedInProcess
from .services import Services

log = logging.getLogger("rdurable.worker")

_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", "~": "%7E"})
_FOLDER = os.path.dirname(__file__) + os.sep
_NOTICEABLE = 0.01  # seconds of waiting
_LONGEST_BACKOFF = 100 * 365 * 86_400_000
_FIRST_CHUNK = threading.Lock()  # what chunks need is made for the first one, which any thread may emit


class AttemptCutShortError(RDurableError):
    """What an `at_most_once` step records for an attempt that its worker did not finish."""


class AttemptOwner(Entrant, Protocol):
    """What an attempt asks of its run."""

    chunks: ChunkSender | None

    def begin_chunks(self) -> ChunkSender: ...

    async def quiet(self) -> None: ...

    async def may_begin(self, attempt: "Attempt") -> None: ...

    def attempt_ended(self, attempt: "Attempt", outcome: RecordAttempt | None) -> None: ...

    def on_fault(self, error: Exception) -> None: ...


class Attempt:
    """One attempt. It ends by reporting to its run, unless it was stopped."""

    __slots__ = (
        "_at_gate", "_emitter", "_exit", "_in_body", "_record", "_redo", "_services", "_silenced", "_task",
        "awaits_runs", "began", "name", "number", "reported", "run", "step", "stopped", "thread", "waited",
    )  # fmt: skip

    def __init__(
        self,
        services: Services,
        run: AttemptOwner,
        record: Record,
        name: str,
        step: Step,
        number: int,
        redo: int,
    ) -> None:
        self._services = services
        self.run = run
        self._record = record
        self._redo = redo  # how often a retry has discarded this step
        self._exit: BaseException | None = None  # what one of the step's tasks or callbacks exited with
        self.thread: asyncio.Future[tuple[Any, BaseException | None]] | None = None
        self._in_body = False
        self._emitter: Emitter | None = None
        self._silenced = False
        self.name = name
        self.step = step
        self.number = number
        self.began = 0.0  # when the body began, on the monotonic clock
        self.reported = False  # Redis has been told that it is running
        self.stopped = False
        self._at_gate: tuple[str, float] | None = None  # what it is waiting for, and since when
        self.waited: Waited | None = None  # until it is reported
        self.awaits_runs = 0

    def start(self) -> None:
        context = self._services.context.copy()
        context.run(self._set_variables)
        name = f"step {self.name!r} of run {self.run.id!r}"
        self._task = asyncio.Task(self._attempt(), loop=self._services.loop, name=name, context=context)

    def _set_variables(self) -> None:
        """Put the body's context variables over the worker's. Those of the pass itself stay behind."""
        if self.step.context:
            for variable, value in self.step.context.items():
                if not variable.name.startswith("rdurable "):
                    variable.set(value)
        CURRENT.set(self._info)
        ON_AWAITING_RUN.set(self._count_awaited)
        SINK.set(self._sink)

    def _sink(self) -> Emitter:
        if self._emitter is None:
            with _FIRST_CHUNK:
                if self._emitter is None:
                    sizes = Sizes.of(self._services.setup.settings)
                    self._emitter = Emitter(self.run.begin_chunks().put, self.name, sizes)
        if self._silenced:  # `silence` takes no lock, so it may have come too early to find the emitter
            self._emitter.closed = True
        return self._emitter

    async def _relay(self, items: list[Item]) -> None:
        with _FIRST_CHUNK:
            sender = self.run.begin_chunks()
        await sender.relay(items)

    def silence(self) -> None:
        """Put the chunks so far ahead of the run's next command, and drop any that come later."""
        self._silenced = True
        if self._emitter:
            self._emitter.closed = True
        if self.run.chunks:
            self.run.chunks.flush()

    def _count_awaited(self, change: int) -> None:
        """The body has begun or ceased to wait for a run. It may be on any thread."""

        def count() -> None:
            self.awaits_runs += change
            self._services.room.watch()

        with suppress(RuntimeError):  # the thread has outlived the loop
            self._services.loop.call_soon_threadsafe(count)

    def _on_exit(self, exc: BaseException) -> None:
        """End the attempt, as `sys.exit` in one of its tasks or callbacks would have ended a program."""
        if self._in_body and self._exit is None:
            self._exit = exc
            self._task.cancel()
        elif exc is not self._exit:
            log.warning(
                "a task or callback that step %r of run %r left behind raised %s", self.name, self.run.id,
                type(exc).__name__, exc_info=exc_info(exc), extra={"run_id": self.run.id, "step": self.name},
            )  # fmt: skip

    def stop(self) -> asyncio.Future[Any]:
        """Cancel the body. Gives what to await to know that it has ended: a thread cannot be stopped."""
        self.stopped = True
        self.silence()
        self._task.cancel()
        if not self._task.done():
            unwinding = self._services.unwinding
            unwinding.add(self._task)
            self._task.add_done_callback(unwinding.discard)
        return self.thread if self.thread and not self.thread.done() else self._task

    def running(self) -> RecordAttempt:
        return self._report("RUNNING")

    def _report(
        self,
        status: Literal["RUNNING", "COMPLETED", "RETRYING", "FAILED"],
        text: str | None = None,
        backoff_ms: int | None = None,
    ) -> RecordAttempt:
        elapsed = int((time.monotonic() - self.began) * 1000) if self.began else 0
        waited, self.waited = self.waited, None
        return RecordAttempt(self.name, status, self.number, elapsed, text, backoff_ms, waited)

    def _info(self) -> StepInfo:
        run, generation = self.run, self._record["generation"]
        suffix = f"~{generation}.{self._redo}" if self._redo else f"~{generation}" if generation > 1 else ""
        if incarnation := self._record.get("incarnation"):
            suffix = f"~r{incarnation}{suffix}"
        key = f"{run.id.translate(_ESCAPES)}{suffix}:{self.name}"
        metadata = dict(self._record.get("metadata", {}))
        return StepInfo(run.id, self.name, self.number, key, self._services.setup.deps, metadata=metadata)

    async def _attempt(self) -> None:
        services, step = self._services, self.step
        outcome = None
        try:
            if step.after_commit:
                await self.run.quiet()
            is_async = not step.executor and _is_async(step.fn)
            if not (is_async and services.step_slots.try_acquire(self)):
                await self._take_places(is_async)
            try:
                result = await (
                    self._call_in_process() if step.executor else self._call(threaded=not is_async)
                )
            except BaseException as exc:
                # A step that cancels its own task has failed. A loop that shuts down cancels all tasks.
                if self.stopped or (isinstance(exc, asyncio.CancelledError) and services.task.cancelling()):
                    raise
                outcome = self.failure(exc)
                if self.thread and outcome.status == "RETRYING":
                    await asyncio.wait([self.thread])  # two attempts never overlap
            else:
                outcome = self._success(result)
            finally:
                services.step_slots.release(self)
        except BaseException as exc:
            if not self.stopped and not self._task.cancelling():
                if not isinstance(exc, Exception):
                    raise
                self.run.on_fault(exc)
        finally:
            self.silence()
            self.run.attempt_ended(self, outcome)
            if not self.stopped:
                del self._task  # its context refers back to this attempt

    async def _take_places(self, is_async: bool) -> None:
        """A thread or a process comes first, so that steps which wait for one take no slot meanwhile."""
        services = self._services
        if self.step.executor:
            pool = services.setup.processes.gate
        elif is_async:
            return await self._pass(services.step_slots, "worker")
        else:
            pool = services.threads.gate
        await self._pass(pool, "process" if self.step.executor else "thread")
        try:
            await self._pass(services.step_slots, "worker")
        except BaseException:
            pool.release(self)
            raise

    async def _pass(self, gate: Gate, what: str) -> None:
        self._at_gate = what, time.monotonic()
        await gate.acquire(self)
        self.waited, self._at_gate = self.waited_so_far(), None

    def waited_so_far(self) -> Waited | None:
        if not self._at_gate:
            return self.waited
        what, since = self._at_gate
        if (seconds := time.monotonic() - since) < _NOTICEABLE:
            return self.waited
        waited = self.waited or {}
        return {**waited, what: waited.get(what, 0) + int(seconds * 1000)}

    async def _call(self, threaded: bool) -> Any:
        step, threads = self.step, self._services.threads
        try:
            await self.run.may_begin(self)
        except BaseException:
            if threaded:
                threads.gate.release(self)
            raise
        ON_EXIT.set(self._on_exit)
        around = self._services.setup.hooks.around_steps
        if threaded:
            body = partial(step.fn, *step.args)
            self.thread = threads.run(
                self, partial(call_inside, around, self._info(), body) if around else body
            )
        self._in_body, pid = True, os.getpid()
        try:
            if threaded:
                result = await self._timed(self._from_thread)
            elif around:
                with entered(around, self._info()):
                    result = await self._timed(partial(step.fn, *step.args))
            elif step.timeout is None:
                result = await step.fn(*step.args)
            else:
                result = await self._within(step.timeout, partial(step.fn, *step.args))
        except BaseException as exc:
            forks.end_if_child(pid, exc)
            if self._exit is None:
                raise
        else:
            forks.end_if_child(pid, None)
        finally:
            self._in_body = False
        if self._exit is not None:
            self._task.uncancel()
            raise self._exit
        return result

    async def _call_in_process(self) -> Any:
        step, processes = self.step, self._services.setup.processes
        around = self._services.setup.hooks.around_steps
        max_bytes = self._services.setup.settings.max_payload_bytes if step.keeps_result else None
        try:
            async with processes.lend() as process:
                info, sizes = replace(self._info(), deps=None), Sizes.of(self._services.setup.settings)
                await process.load(Job(around, step.fn, step.args, info, max_bytes, sizes))
                await self.run.may_begin(self)
                return await self._timed(partial(process.call, self._relay))
        finally:
            processes.gate.release(self)

    def _timed(self, body: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        return body() if self.step.timeout is None else self._within(self.step.timeout, body)

    async def _within(self, timeout: int, body: Callable[[], Awaitable[Any]]) -> Any:
        try:
            async with asyncio.timeout(timeout / 1000) as limit:
                return await body()
        except TimeoutError as exc:
            if limit.expired():
                raise TimeoutError(f"the attempt took longer than {format_duration(timeout)}") from exc
            raise

    async def _from_thread(self) -> Any:
        assert self.thread
        try:
            result, exc = await asyncio.shield(self.thread)
        except asyncio.CancelledError:
            self.thread.add_done_callback(_discard)
            raise
        if exc is not None:
            raise exc
        if not inspect.isawaitable(result):
            return result
        if not (around := self._services.setup.hooks.around_steps):
            return await result
        try:
            with entered(around, self._info()):  # the work begins only now
                return await result
        finally:
            if inspect.iscoroutine(result):  # middleware may have raised before it was awaited
                result.close()

    def _success(self, result: Any) -> RecordAttempt:
        step = self.step
        if not step.keeps_result:
            return self._report("COMPLETED", "null")
        what = f'the result of step "{self.name}"'
        try:
            text = codec.encode_result(
                result, what, self._services.setup.settings.max_payload_bytes, step.type
            )
        except RDurableError as error:
            return self.failure(error, final=True)
        return self._report("COMPLETED", text)

    def failure(self, exc: BaseException, final: bool = False) -> RecordAttempt:
        if isinstance(exc, RaisedInProcess):
            error, final, exc = exc.record, exc.is_final, exc.error
        else:
            error = describe(exc)
        delay = None if final else self._backoff(exc)
        log.log(
            logging.WARNING if delay is None else logging.INFO,
            "step %r of run %r failed on attempt %d%s: %s: %s",
            self.name, self.run.id, self.number,
            "" if delay is None else f", retrying in {format_duration(delay)}",
            error["type"], hide(error["message"]),
            exc_info=exc_info(exc, skip=_FOLDER), extra={"run_id": self.run.id, "step": self.name},
        )  # fmt: skip
        text = to_json(error).decode()
        if delay is None:
            return self._report("FAILED", text)
        return self._report("RETRYING", text, backoff_ms=delay)

    def _backoff(self, exc: BaseException) -> int | None:
        """Milliseconds until the next attempt, or None if there is to be none."""
        step = self.step
        if self.number > step.retries or isinstance(exc, NonRetryableError | NestedStepError):
            return None
        if isinstance(exc, RetryAfter):
            return exc.delay_ms
        try:
            if step.retry_if and not step.retry_if(exc):
                return None
        except BaseException:  # it is a plain call, so even an exit is its own doing
            log.exception("retry_if of step %r raised, so the step is not retried", self.name)
            return None
        most = _LONGEST_BACKOFF if step.max_backoff is None else step.max_backoff
        delay = min(step.backoff << min(self.number - 1, 60), most)
        return min(round(delay * (1 + random.uniform(-step.jitter, step.jitter))), most)


def _is_async(fn: Callable[..., Any]) -> bool:
    is_async_def = type(fn) is FunctionType and fn.__code__.co_flags & inspect.CO_COROUTINE
    return bool(is_async_def) or inspect.iscoroutinefunction(fn)


def _discard(thread: asyncio.Future[tuple[Any, BaseException | None]]) -> None:
    if not thread.cancelled() and inspect.iscoroutine(result := thread.result()[0]):
        result.close()
