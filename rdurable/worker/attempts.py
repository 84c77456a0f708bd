"""Attempts at a step: running the body on the worker's loop or in a thread, and saying how it went."""

import asyncio
import contextvars
import inspect
import logging
import os
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from ..model import codec
from ..model.durations import format_duration
from ..model.errors import NestedStepError, NonRetryableError, RDurableError, RetryAfter, describe
from ..model.hooks import hide
from ..model.records import StepInfo
from ..runtime.logs import exc_info
from ..runtime.steps import CURRENT, Step
from . import forks
from .exits import ON_EXIT

if TYPE_CHECKING:
    from .owned import OwnedRun

log = logging.getLogger("rdurable.worker")

_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", "~": "%7E"})
_LONGEST_BACKOFF = 100 * 365 * 86_400_000


class AttemptCutShortError(RDurableError):
    """What an `at_most_once` step records for an attempt that its worker did not finish."""


class Threads:
    """A pool that gives out a thread only when one is free, so that no timeout is spent in its queue."""

    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="rdurable-step")
        self.free = asyncio.Semaphore(count)

    def run(self, fn: Callable[[], Any]) -> asyncio.Future[tuple[Any, BaseException | None]]:
        """Call `fn`, having acquired `free`. Gives its result and its exception."""
        future = asyncio.wrap_future(self._pool.submit(contextvars.copy_context().run, _catching, fn))
        future.add_done_callback(lambda _: self.free.release())
        return future

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def _catching(fn: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    """A future cannot carry StopIteration or a falsy exception, nor safely SystemExit."""
    pid = os.getpid()
    try:
        result = fn()
    except BaseException as exc:
        forks.end_if_child(pid, exc)
        return None, exc
    forks.end_if_child(pid, None)
    return result, None


class Attempt:
    """One attempt. It ends by reporting to its run, unless it was stopped."""

    __slots__ = (
        "_exit",
        "_in_body",
        "_incarnation",
        "_redo",
        "_run",
        "_task",
        "_thread",
        "began",
        "marked",
        "name",
        "number",
        "step",
        "stopped",
    )

    def __init__(self, run: "OwnedRun", name: str, step: Step, number: int, redo: int) -> None:
        self._run = run
        self._redo = redo
        self._incarnation: int | None = run.execution.record.get("incarnation") if run.execution else None
        self._exit: BaseException | None = None  # what one of the step's tasks or callbacks exited with
        self._thread: asyncio.Future[tuple[Any, BaseException | None]] | None = None
        self._in_body = False
        self.name = name
        self.step = step
        self.number = number
        self.began = 0.0  # when the body began, on the monotonic clock
        self.marked = False  # Redis has been told that it is running
        self.stopped = False

    def start(self) -> None:
        context = self._run.tenure.context.copy()
        context.run(self._set_variables)
        name = f"step {self.name!r} of run {self._run.id!r}"
        self._task = asyncio.Task(self._attempt(), loop=self._run.tenure.loop, name=name, context=context)

    def _set_variables(self) -> None:
        """Put the body's context variables over the worker's. Those of the pass itself stay behind."""
        for variable, value in self.step.context.items():
            if not variable.name.startswith("rdurable "):
                variable.set(value)
        CURRENT.set(self._info)

    def _on_exit(self, exc: BaseException) -> None:
        """End the attempt, as `sys.exit` in one of its tasks or callbacks would have ended a program."""
        if self._in_body and self._exit is None:
            self._exit = exc
            self._task.cancel()
        elif exc is not self._exit:
            log.warning(
                "a task or callback that step %r of run %r left behind raised %s", self.name, self._run.id,
                type(exc).__name__, exc_info=exc_info(exc), extra={"run_id": self._run.id, "step": self.name},
            )  # fmt: skip

    def stop(self) -> asyncio.Future[Any]:
        """Cancel the body. Gives what to await to know that it has ended: a thread cannot be stopped."""
        self.stopped = True
        self._task.cancel()
        if not self._task.done():
            unwinding = self._run.tenure.unwinding
            unwinding.add(self._task)
            self._task.add_done_callback(unwinding.discard)
        return self._thread if self._thread and not self._thread.done() else self._task

    def command(self, status: str, text: str | None = None, delay: int | None = None) -> list[Any]:
        elapsed = int((time.monotonic() - self.began) * 1000) if self.began else 0
        return ["step", self.name, status, self.number, elapsed, text or False, delay is not None and delay]

    def _info(self) -> StepInfo:
        run, generation = self._run, self._run.generation
        suffix = f"~{generation}.{self._redo}" if self._redo else f"~{generation}" if generation > 1 else ""
        if self._incarnation:
            suffix = f"~r{self._incarnation}{suffix}"
        key = f"{run.id.translate(_ESCAPES)}{suffix}:{self.name}"
        return StepInfo(run.id, self.name, self.number, key, run.tenure.worker._deps)

    async def _attempt(self) -> None:
        tenure, step = self._run.tenure, self.step
        command = None
        try:
            if step.after_commit:
                await self._run.quiet()
            await tenure.step_places.acquire()
            try:
                result = await self._call()
            except BaseException as exc:
                # A step that cancels its own task has failed. A loop that shuts down cancels all tasks.
                if self.stopped or (isinstance(exc, asyncio.CancelledError) and tenure.task.cancelling()):
                    raise
                command = self.failure(exc)
                if self._thread and command[2] == "RETRYING":
                    await asyncio.wait([self._thread])  # two attempts never overlap
            else:
                command = self._success(result)
            finally:
                tenure.step_places.release()
        except BaseException:
            if not self.stopped and not self._task.cancelling():
                raise
        finally:
            if self._run.observer is not None:
                self._run.observer.attempt_ended(self, None if self.stopped else command)
            if not self.stopped:
                self._run.attempt_ended(self, command, self._thread)
                del self._task  # its context refers back to this attempt

    async def _call(self) -> Any:
        step, threads = self.step, self._run.tenure.threads
        threaded = not inspect.iscoroutinefunction(step.fn)
        if threaded:
            await threads.free.acquire()
        try:
            await self._run.may_begin(self)
        except BaseException:
            if threaded:
                threads.free.release()
            raise
        if self._run.observer is not None:
            self._run.observer.attempt_began(self)
        ON_EXIT.set(self._on_exit)
        if threaded:
            self._thread = threads.run(partial(step.fn, *step.args))
        self._in_body, pid = True, os.getpid()
        try:
            result = await self._body(threaded)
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

    async def _body(self, threaded: bool) -> Any:
        step = self.step
        if step.timeout is None:
            return await (self._from_thread() if threaded else step.fn(*step.args))
        try:
            async with asyncio.timeout(step.timeout / 1000) as limit:
                return await (self._from_thread() if threaded else step.fn(*step.args))
        except TimeoutError as exc:
            if limit.expired():
                raise TimeoutError(f"the attempt took longer than {format_duration(step.timeout)}") from exc
            raise

    async def _from_thread(self) -> Any:
        assert self._thread
        try:
            result, exc = await asyncio.shield(self._thread)
        except asyncio.CancelledError:
            self._thread.add_done_callback(_discard)
            raise
        if exc is not None:
            raise exc
        return await result if inspect.isawaitable(result) else result

    def _success(self, result: Any) -> list[Any]:
        step = self.step
        if not step.keeps_result:
            return self.command("COMPLETED", "null")
        what = f'the result of step "{self.name}"'
        try:
            text = codec.encode_result(result, what, self._run.tenure.settings.max_payload_bytes, step.type)
        except RDurableError as error:
            return self.failure(error, final=True)
        return self.command("COMPLETED", text)

    def failure(self, exc: BaseException, final: bool = False) -> list[Any]:
        error = describe(exc)
        delay = None if final else self._backoff(exc)
        log.log(
            logging.WARNING if delay is None else logging.INFO,
            "step %r of run %r failed on attempt %d%s: %s: %s",
            self.name, self._run.id, self.number,
            "" if delay is None else f", retrying in {format_duration(delay)}",
            error["type"], hide(error["message"]),
            exc_info=exc_info(exc, skip=__file__), extra={"run_id": self._run.id, "step": self.name},
        )  # fmt: skip
        return self.command("FAILED" if delay is None else "RETRYING", to_json(error).decode(), delay)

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
        except Exception:
            log.exception("retry_if of step %r raised, so the step is not retried", self.name)
            return None
        most = _LONGEST_BACKOFF if step.max_backoff is None else step.max_backoff
        delay = min(step.backoff << min(self.number - 1, 60), most)
        return min(round(delay * (1 + random.uniform(-step.jitter, step.jitter))), most)


def _discard(thread: asyncio.Future[tuple[Any, BaseException | None]]) -> None:
    if not thread.cancelled() and inspect.iscoroutine(result := thread.result()[0]):
        result.close()
