"""A run that this worker owns: its pass, its attempts in flight, and what it has yet to commit."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from ..model.errors import RDurableError, StoreFormatError
from ..model.hooks import hide
from ..model.records import FINAL, VOID, Entry, Record
from ..runtime.body import begin_pass
from ..runtime.execution import Call, Execution
from . import observers
from .attempts import Attempt, AttemptCutShortError

if TYPE_CHECKING:
    from .tenure import Tenure

log = logging.getLogger("rdurable.worker")

_COMMIT_COMMANDS = 100
_COMMIT_BYTES = 32 * 1024
_CAN_WAIT = ("take", "log")  # commands that need not go at once while a step is running


class OwnedRun:
    """Only Redis ends the ownership, with a `drop` message. It is also the commit operation of its lane."""

    __slots__ = (
        "_acked", "_answered", "_commits", "_lingering", "_needs", "_numbering", "_outbox",
        "_parking", "_paused", "_pinned", "_proof", "_queued", "_stale", "attempts", "execution", "expecting",
        "generation", "handled", "id", "observer", "tenure", "token", "undriven",
    )  # fmt: skip

    deadline: float | None = None

    def __init__(self, tenure: "Tenure", record: Record) -> None:
        self.tenure = tenure
        self.id: str = record["id"]
        self.token: str = record["token"]
        self.generation: int = record["generation"]
        self.handled: int = record["seq"]  # the last of the run's numbered changes that has arrived
        self.execution: Execution | None = None
        self.observer: observers.Observer | None = None
        self.attempts: dict[str, Attempt] = {}
        self.undriven = True
        self.expecting = False  # a step's result is on its way to Redis and back
        self._paused = False
        self._parking = False
        self._stale = False  # this pass cannot go on, so hand the run back for another
        self._numbering = False
        self._needs = 0
        self._lingering: list[asyncio.Future[Any]] | None = None
        self._outbox: deque[bytes] | None = None
        self._commits: int = record["commits"]
        self._answered = self._commits
        self._proof: Any = False
        self._pinned: asyncio.Future[None] | None = None  # done once Redis has the defaults that code made
        self._queued = False
        self._acked: list[tuple[int, asyncio.Future[None]]] | None = None

    # Messages from Redis

    def on_message(self, message: list[Any]) -> None:
        if message[0] == "snapshot":
            self._on_snapshot(*message[1:])
        elif message[3] > self.handled + (message[0] != "owned"):
            self.tenure.ask_for_snapshot(self.id, self.token)
        elif message[3] > self.handled and self.execution:
            self.handled = message[3]
            if message[0] == "entry":
                self._receive(message[4])
            else:
                self._receive_record(message[4])
            self.tenure.wake(self)

    def _receive(self, entry: Entry) -> None:
        assert self.execution
        if entry["status"] in FINAL:
            self._proof = [entry["name"], entry["n"], entry["ended"]]
        self.execution.receive(entry)
        if self.observer is not None:
            self.observer.received(entry)

    def _receive_record(self, record: Record) -> None:
        assert self.execution
        self._paused = "paused" in record
        self.execution.receive_record(record)

    def _on_snapshot(self, record: Record, input: Any, entries: Any) -> None:
        if self.execution is None:
            workflow = self.tenure.workflows[record["workflow"], record["version"]]
            self.execution = begin_pass(workflow, record, input or "null", entries, self.tenure.settings)
            self.execution.on_workflow = self.tenure.worker._on_workflow
            self.execution.on_log = self._on_log
            if observers.observe is not None:
                self.observer = observers.observe(self, entries)
            if input is False:
                self.execution.pause(
                    StoreFormatError(f"run {self.id} has lost its input. Cancel it with force.")
                )
            # Pages read at different times can show a later outcome and miss an earlier one.
            self._needs = max([entry.get("n", 0) for entry in entries], default=0)
        else:
            missed = [entry for entry in entries if self.handled < entry.get("n", 0) <= record["seq"]]
            for entry in sorted(missed, key=lambda entry: entry["n"]):
                self._receive(entry)
        self.handled = max(self.handled, record["seq"])
        self._receive_record(record)
        self.tenure.wake(self)

    # Executing

    def drive(self) -> None:
        """Run the workflow's code as far as it goes. Call it from a plain callback of the worker's loop."""
        execution, self.expecting = self.execution, False
        if not execution or self.handled < self._needs:
            return
        if self._paused or self._stale or self.tenure.draining or execution.over:
            self.undriven = not self._paused
            self.stop_attempts(lambda attempt: not attempt.began)
            return self.commit_soon()
        self.undriven = self._parking = False
        execution.advance()
        if self.observer is not None:
            self.observer.advanced(self)
        urgent = False
        for command in execution.commands:
            urgent = urgent or command[0] not in _CAN_WAIT
            self._send(command)
            if command[0] == "pin":
                self._pinned = self._committed()
        for name in execution.to_stop:
            if attempt := self.attempts.get(name):
                self._stop(attempt)
        for call in execution.to_attempt:
            urgent = self._attempt(call, execution.journal.get(call.name)) or urgent
        if execution.over:
            self._on_over(execution.commands[-1])
        execution.commands, execution.to_stop, execution.to_attempt = [], [], []
        self._prepare_cancel()
        if urgent or not self.attempts:
            self.commit_soon()
        else:
            self.tenure.commit_later(self)

    def _on_log(self) -> None:
        """A step has logged, perhaps from its thread."""
        with suppress(RuntimeError):  # the thread has outlived the loop
            self.tenure.loop.call_soon_threadsafe(self.tenure.commit_later, self)

    def _on_over(self, command: list[Any]) -> None:
        # After a bad deploy the attempts in flight still count; after an ending nothing can use them.
        ended = command[0] in ("finish", "continue_as_new")
        self.stop_attempts(lambda attempt: ended or not attempt.began)
        if command[0] == "code_error":
            self._log(logging.ERROR, "is paused by an error in its code", command[1])
        elif command[0] == "finish" and command[1] == "failed":
            self._log(logging.WARNING, "failed", command[2])

    def _log(self, level: int, what: str, stored_error: str) -> None:
        error = from_json(hide(stored_error))
        text = f"{error['type']}: {error['message']}\n{error.get('traceback', '')}".rstrip("\n")
        log.log(level, "run %r %s: %s", self.id, what, text, extra={"run_id": self.id})

    def _prepare_cancel(self) -> None:
        """A cancellation is numbered once the attempts in flight have been recorded."""
        if self.execution and self.execution.cancel_is_unnumbered and not self._numbering:
            self.stop_attempts(lambda attempt: attempt.step.interruptible or not attempt.began)
            if not self.attempts and not self.execution.over:
                self._numbering = True
                self._send(["number_cancel"])

    def _attempt(self, call: Call, entry: Entry | None) -> bool:
        """Begin a step's next attempt. Gives True if, instead, Redis must be told something first."""
        step, made = call.step, 0
        assert step
        redo = entry.get("redo", 0) if entry else 0
        if entry and entry["status"] not in VOID:
            made = entry["attempts"]
            if entry["status"] == "RUNNING" and step.at_most_once:
                cut_short = AttemptCutShortError(
                    "the worker stopped during the attempt, which may have had its effect"
                )
                self._send(Attempt(self, call.name, step, made, redo).failure(cut_short))
                return True
            made -= entry["status"] == "RUNNING"
        if step.limit and not (entry and "held" in entry):
            key = f"{len(step.limit.name)}|{step.limit.name}{step.limit_key}"
            self._send(["limit", call.name, made, step.limit.name, key, step.limit._spec])
            return True
        if on_step := self.tenure.worker._on_step:
            step = on_step(call.name, step)
        attempt = self.attempts[call.name] = Attempt(self, call.name, step, made + 1, redo)
        attempt.start()
        return False

    async def may_begin(self, attempt: Attempt) -> None:
        """Hold an attempt back until its body may run."""
        if self._pinned and not self._pinned.done():
            await asyncio.shield(self._pinned)  # or a crash could give the next attempt other arguments
        if attempt.step.at_most_once:
            attempt.marked, attempt.began = True, time.monotonic()
            self._send(attempt.command("RUNNING"))
            await self._committed()
        if time.monotonic() >= self.tenure.lease.valid_until:
            await self.tenure.lease.renewed()  # or another worker may have run this step by now
        attempt.began = time.monotonic()
        self.tenure.commit_later(self)

    async def quiet(self) -> None:
        """Return once Redis has every command so far, and the bodies of abandoned attempts have ended."""
        await self._committed()
        if self._lingering:
            await asyncio.wait(self._lingering)

    def attempt_ended(
        self, attempt: Attempt, command: list[Any] | None, thread: asyncio.Future[Any] | None
    ) -> None:
        del self.attempts[attempt.name]
        if thread and not thread.done():
            self._linger(thread)
        if command:
            self._send(command)
            if command[2] != "RETRYING":
                self.expecting = True
            elif self.execution:
                self.execution.backs_off(attempt.name, command[4] + command[6])
        else:
            self._stale = True  # something other than the worker cancelled its task
        self._prepare_cancel()
        self.commit_soon()
        self.tenure.note_activity(self)

    def stop_attempts(self, which: Callable[[Attempt], bool]) -> None:
        for attempt in [attempt for attempt in self.attempts.values() if which(attempt)]:
            self._stop(attempt)
            self.undriven = self.undriven or self.tenure.draining
            if self.execution:
                self.execution.put_back(attempt.name)
                if attempt.marked and attempt.step.at_most_once:
                    entry = self.execution.journal.get(attempt.name, {"name": attempt.name, "kind": "step"})
                    self.execution.receive({**entry, "status": "RUNNING", "attempts": attempt.number})
        self.tenure.note_activity(self)

    def _stop(self, attempt: Attempt) -> None:
        del self.attempts[attempt.name]
        self._linger(attempt.stop())

    def _linger(self, body: asyncio.Future[Any]) -> None:
        lingering = self._lingering = self._lingering or []
        lingering.append(body)
        body.add_done_callback(lingering.remove)

    def park(self) -> None:
        self._parking = True
        self.commit_soon()

    def hand_back(self) -> None:
        self._stale = True
        self.commit_soon()

    def close(self) -> None:
        """Forget the run. Call it from a plain callback of the worker's loop."""
        for attempt in self.attempts.values():
            attempt.stop()
        self.attempts.clear()
        self._outbox = None
        if execution := self.execution:
            self.execution = None
            execution.close()

    # Committing

    def _send(self, command: list[Any]) -> None:
        if self._outbox is None:
            self._outbox = deque()
        self._outbox.append(to_json(command))

    def commit_soon(self) -> None:
        if not self._queued:
            self._queued = True
            self.tenure.lane.put(self)

    def _committed(self) -> asyncio.Future[None]:
        future = self.tenure.loop.create_future()
        self._acked = [*(self._acked or ()), (0, future)]
        self.commit_soon()
        return future

    def build(self) -> bytes | None:
        self._queued = False
        if self.tenure.runs.get(self.id) is not self:
            return None
        self.tenure.later.discard(self)
        execution, commands, size = self.execution, [], 0
        if execution and execution.logs:
            lines = execution.logs[:]
            del execution.logs[: len(lines)]  # a step's thread may be adding more
            commands.append(to_json(["log", lines[-1000:]]))
        outbox = self._outbox
        while outbox and len(commands) < _COMMIT_COMMANDS and size < _COMMIT_BYTES:
            commands.append(outbox.popleft())
            size += len(commands[-1])
        self._commits += 1
        if outbox:
            # `seen` goes with the last of the commands that it covers.
            state, seen = "busy", None
            self.commit_soon()
        else:
            self._outbox = None
            state, seen = self._state(), execution and execution.seen
            for attempt in self.attempts.values():
                if attempt.began and not attempt.marked:
                    attempt.marked = True
                    commands.append(to_json(attempt.command("RUNNING")))
            if self._acked:
                self._acked = [(count or self._commits, future) for count, future in self._acked]
        head = [
            "commit",
            self.id,
            self.token,
            self._commits,
            self.handled,
            self._proof,
            seen is not None and seen,
            state,
        ]
        self._proof = False
        return b"%b,[%b]]" % (to_json(head)[:-1], b",".join(commands))

    def _state(self) -> str:
        execution, tenure = self.execution, self.tenure
        if self.attempts:
            return "busy"
        if self._stale or (execution and execution.over) or (tenure.draining and self.undriven):
            return "release"
        if self.undriven or self.expecting or not execution:
            return "busy"
        if (
            self._paused
            or self._parking
            or tenure.draining
            or not tenure.keeps_warm
            or execution.only_sleeps_beyond(tenure.settings.keep_warm)
        ):
            return "park"
        tenure.warm.add(self)
        return "idle"

    def done(self, value: Any, error: RDurableError | None) -> None:
        self._answered += 1
        if error:
            self.tenure.on_error(error, self)
        elif value and self._acked:
            for count, future in self._acked:
                if 0 < count <= self._answered and not future.done():
                    future.set_result(None)
            self._acked = [waiter for waiter in self._acked if not waiter[1].done()]
