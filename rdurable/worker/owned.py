"""A run that this worker owns: its pass, its attempts in flight, and what is to become of it."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json

from ..model.errors import PayloadUnavailableError, describe
from ..model.minted import hide
from ..protocol import commands
from ..protocol.commands import Ending, RecordAttempt
from ..protocol.commit import Standing
from ..protocol.records import VOID, Need, Record
from ..runtime.calls import Call
from ..runtime.limits import stored_key
from ..runtime.passes import Pass
from .ahead import Ahead, may_go_ahead
from .attempts import Attempt, AttemptCutShortError
from .chunks import ChunkSender
from .committer import Committer
from .phases import AWAITING_RESULT, BLOCKED, DROPPED, LOADING, PARKING, SPENT, WOKEN, Phase
from .receiver import Receiver
from .services import Services

log = logging.getLogger("rdurable.worker")

_MOST_LOG_LINES = 1000
_REPLAY_SECONDS = 30e-6  # roughly, for each entry
_LAST_COMMANDS = commands.Finish, commands.ContinueAsNew  # of a generation
_MAY_TAKE_NUMBERS = commands.BeginCall, commands.Abandon  # they, or what they leave behind


class OwnedRun(Receiver):
    """Only Redis ends the ownership, with a `Dropped` message."""

    __slots__ = (
        "_cancel_is_being_numbered", "_committer", "_defaults_stored", "_lingering", "_only_stepped",
        "_result", "attempts", "chunks", "generation", "partition", "phase", "priority", "queued_for",
    )  # fmt: skip

    def __init__(self, services: Services, record: Record) -> None:
        super().__init__(services, record)
        self.generation: int = record["generation"]
        self.partition = services.store.partition
        self.priority = record.get("priority", 0)
        self.queued_for = record.get("gave_way")
        self.phase: Phase = LOADING
        self.attempts: dict[str, Attempt] = {}
        self.chunks: ChunkSender | None = None  # once a step has emitted
        self._committer = Committer(self, services, record["commits"])
        self._result: RecordAttempt | None = None  # its code is to be given this in its turn, if still unsent
        self._only_stepped = False  # its code's last turn began and abandoned nothing but steps
        self._cancel_is_being_numbered = False
        self._defaults_stored: asyncio.Future[None] | None = None
        self._lingering: list[asyncio.Future[Any]] | None = None  # the bodies of abandoned attempts

    def _move_to(self, phase: Phase) -> None:
        if self.phase is not SPENT and self.phase is not DROPPED:
            self.phase = phase

    def _wake(self) -> None:
        self._move_to(WOKEN)
        self._services.warm.discard(self)
        self._services.turns.wake(self)

    # Running its code

    def take_turn(self) -> None:
        current = self.current_pass
        if current and self._result:
            self._go_ahead(current, self._result)
        if not current or self.phase not in (WOKEN, SPENT) or self.arrived < self._needs:
            return
        try:
            if self._paused or self.phase is SPENT or self._services.draining:
                self._wind_down()
            else:
                self._advance(current)
        except Exception as error:
            self.on_fault(error)
        self._update_slot()

    def _go_ahead(self, current: Pass, result: RecordAttempt) -> None:
        """Have the code given this result in this turn, unless something has come between."""
        self._result, estimate = None, self._services.clock.estimate()
        is_unsent = self._committer.newest is result
        if self.phase is AWAITING_RESULT and is_unsent and estimate and not self._services.draining:
            self._ahead = Ahead(current, result, self.arrived + 1, estimate)
            self._committer.on_confirmed = self._on_confirmed
            self.phase = WOKEN
        self._committer.commit_soon()

    def _on_confirmed(self, ended: int) -> None:
        """Redis has the result that the code went ahead with, so what followed may take effect."""
        ahead, current, self._ahead = self._ahead, self.current_pass, None
        assert ahead
        ahead.confirm(ended)
        self.proof, self.arrived = ahead.entry, ahead.entry["n"]
        if self._hook is not None:
            self._hook.received(ahead.entry)
        if not current or self.phase is DROPPED:
            return
        if not ahead.unstored.used_estimate:
            self._services.clock.note(ended)
        if self.phase is AWAITING_RESULT and not ahead.messages and not self._services.draining:
            self.phase = BLOCKED
            for call in ahead.calls:
                self._attempt(current, call)
        elif ahead.calls or ahead.messages:
            for call in ahead.calls:
                current.put_back(call.name)
            for message in ahead.messages:
                self.on_message(message)
            self._wake()
            self._services.turns.take_soon()

    def _wind_down(self) -> None:
        """Run no code, and let the attempts that have begun end."""
        if self._paused:
            self._move_to(BLOCKED)
        self.stop_attempts(lambda attempt: not attempt.began)
        self._committer.commit_soon()

    def _advance(self, current: Pass) -> None:
        self.phase = BLOCKED
        output = self._ahead.advance(self._committer) if self._ahead else current.advance()
        if current.over:
            self.phase = SPENT
        if self._hook is not None:
            self._hook.advanced(output)
        for name in self.attempts if type(output.ending) in _LAST_COMMANDS else output.to_stop:
            if attempt := self.attempts.get(name):
                attempt.silence()
        urgent, self._only_stepped = False, True
        for command in output.commands:
            kind = type(command)
            self._only_stepped &= kind not in _MAY_TAKE_NUMBERS
            urgent = urgent or kind is not commands.Take
            self._committer.add(command)
            if kind is commands.StoreDefaults:
                self._defaults_stored = self._committer.committed()
        for name in output.to_stop:
            if attempt := self.attempts.get(name):
                self._stop(attempt)
        for call in output.to_attempt:
            urgent = self._attempt(current, call) or urgent
        self._waited = None
        if current.over:
            self._on_pass_over(output.ending)
        if current.outcomes.cancel:
            self._prepare_cancel(current)
        if urgent or not self.attempts:
            self._committer.commit_soon()
        else:
            self._services.write_behind.add(self._committer)

    def _on_pass_over(self, ending: Ending | None) -> None:
        if isinstance(ending, _LAST_COMMANDS):
            if self.attempts:
                self.stop_attempts(lambda attempt: True)
            if (hook := self._hook) is not None:
                # If this worker dies or has lost the run, another reaches the same ending and reports it.
                self._committer.committed().add_done_callback(lambda _: hook.ended(ending))
        else:
            self.stop_attempts(lambda attempt: not attempt.began)  # a later pass can use their results
        if type(ending) is commands.PauseForCodeError:
            self._log(logging.ERROR, "is paused by an error in its code", ending.error)
        elif isinstance(ending, commands.Finish) and ending.status == "failed":
            self._log(logging.WARNING, "failed", ending.text)

    def _log(self, level: int, what: str, stored_error: str) -> None:
        error = from_json(hide(stored_error))
        text = f"{error['type']}: {error['message']}\n{error.get('traceback', '')}".rstrip("\n")
        write = partial(log.log, level, "run %r %s: %s", self.id, what, text, extra={"run_id": self.id})
        if self._ahead:
            self._ahead.unstored.effects.append(write)
        else:
            write()

    def _prepare_cancel(self, current: Pass) -> None:
        """A cancellation is numbered once the attempts in flight have been recorded."""
        if current.cancel_is_unnumbered and not self._cancel_is_being_numbered:
            self.stop_attempts(lambda attempt: attempt.step.interruptible or not attempt.began)
            if not self.attempts and not current.over:
                self._cancel_is_being_numbered = True
                self._committer.add(commands.NumberCancel())

    def _update_slot(self) -> None:
        """A run takes one of the worker's slots until it waits for something other than its steps."""
        if self.attempts or self.phase is AWAITING_RESULT:
            self._services.turns.holding_slots.add(self)
        elif self.phase is not WOKEN:
            self._services.turns.free_slot(self)

    # Its attempts

    def _attempt(self, current: Pass, call: Call) -> bool:
        """Begin a step's next attempt. Gives True if, instead, Redis must be told something first."""
        step, entry, made, waited = call.step, current.journal.get(call.name), 0, self._waited
        assert step
        redo = entry.get("redo", 0) if entry else 0
        if entry and entry["status"] not in VOID:
            made = entry["attempts"]
            if entry["status"] == "RUNNING" and step.at_most_once:
                cause = AttemptCutShortError(
                    "the worker stopped during the attempt, which may have had its effect"
                )
                cut_short = Attempt(self._services, self, current.record, call.name, step, made, redo)
                self._committer.add(cut_short.failure(cause))
                return True
            if entry["status"] == "RUNNING":
                made -= 1  # an attempt that its worker did not finish is made again
                waited = waited or {}
        if step.limits and not (entry and "held" in entry):
            label = ", ".join(dict.fromkeys(limit.name for limit in step.limits))
            wanted = [(stored_key(limit), limit.spec) for limit in step.limits]
            self._committer.add(commands.QueueForLimit(call.name, made, label, wanted, waited))
            return True
        if self._ahead:
            self._ahead.calls.append(call)
            self.phase = AWAITING_RESULT
            return True
        if self._hook is not None:
            step = self._hook.choose_step(call.name, step)
        attempt = Attempt(self._services, self, current.record, call.name, step, made + 1, redo)
        self.attempts[call.name], attempt.waited = attempt, waited
        attempt.start()
        return False

    async def may_begin(self, attempt: Attempt) -> None:
        """Hold an attempt back until its body may run."""
        if self._defaults_stored and not self._defaults_stored.done():
            await asyncio.shield(self._defaults_stored)  # or a crash could change the step's arguments
        if attempt.step.at_most_once:
            attempt.reported, attempt.began = True, time.monotonic()
            self._committer.add(attempt.running())
            await self._committer.committed()
        if (now := time.monotonic()) >= self._services.lease.valid_until:
            await self._services.lease.renewed()  # or another worker may have run this step by now
            now = time.monotonic()
        attempt.began = now
        if self.chunks or (self.current_pass and "streams" in self.current_pass.record):
            # Only Redis knows whether an earlier attempt's chunks reached it.
            self._committer.add(
                commands.ResetStep(attempt.name, self._services.setup.settings.max_stream_bytes)
            )
        self._services.write_behind.add(self._committer)
        if self._hook is not None:
            self._hook.attempt_began(attempt)

    def begin_chunks(self) -> ChunkSender:
        if self.chunks is None:
            most = self._services.setup.settings.max_stream_bytes
            self.chunks = ChunkSender(self._committer, most, self._services.loop)
        return self.chunks

    async def quiet(self) -> None:
        """Return once Redis has every command so far, and the bodies of abandoned attempts have ended."""
        await self._committer.committed()
        if self._lingering:
            await asyncio.wait(self._lingering)

    def attempt_ended(self, attempt: Attempt, outcome: RecordAttempt | None) -> None:
        if self._hook is not None:
            self._hook.attempt_ended(attempt, None if attempt.stopped else outcome)
        if attempt.stopped:
            return
        del self.attempts[attempt.name]
        if attempt.thread and not attempt.thread.done():
            self._linger(attempt.thread)
        if outcome is None:
            self._move_to(SPENT)  # something other than the worker cancelled its task
        else:
            self._committer.add(outcome)
            if outcome.backoff_ms is None and self.phase is not WOKEN:
                self._move_to(AWAITING_RESULT)
            elif outcome.backoff_ms is not None and self.current_pass:
                self.current_pass.backs_off(attempt.name, outcome.elapsed_ms + outcome.backoff_ms)
        if (current := self.current_pass) and current.outcomes.cancel:
            self._prepare_cancel(current)
        is_quiet = self._only_stepped and not (self._paused or self._lingering or self.attempts)
        if outcome and current and is_quiet and may_go_ahead(current, attempt.step, outcome):
            self._result = outcome
            self._services.turns.wake(self)
            self._services.turns.take_soon()
        else:
            self._committer.commit_soon()
        self._update_slot()

    def stop_attempts(self, which: Callable[[Attempt], bool]) -> None:
        for attempt in [attempt for attempt in self.attempts.values() if which(attempt)]:
            self._stop(attempt)
            if self._services.draining:
                self._move_to(WOKEN)  # the step is left for another worker
            if current := self.current_pass:
                current.put_back(attempt.name)
                if attempt.reported and attempt.step.at_most_once:
                    entry = current.journal.get(attempt.name, {"name": attempt.name, "kind": "step"})
                    current.receive({**entry, "status": "RUNNING", "attempts": attempt.number})
        self._update_slot()

    def _stop(self, attempt: Attempt) -> None:
        del self.attempts[attempt.name]
        self._linger(attempt.stop())

    def _linger(self, body: asyncio.Future[Any]) -> None:
        lingering = self._lingering = self._lingering or []
        lingering.append(body)
        body.add_done_callback(lingering.remove)

    # Leaving

    def park(self) -> None:
        if self.phase is BLOCKED:
            self.phase = PARKING
        self._committer.commit_soon()

    def hand_back(self) -> None:
        self._move_to(SPENT)
        self._committer.commit_soon()

    def on_unreadable(self, error: PayloadUnavailableError) -> None:
        if self.phase is not SPENT and self.phase is not DROPPED:
            self._pause(error, "a value that cannot be read")

    def on_fault(self, error: Exception) -> None:
        """The worker's own code has raised. A replay would do the same, and might repeat a step each time."""
        if self._ahead or self.phase is SPENT or self.phase is DROPPED:
            self.on_error(error)  # a command might be discarded, or follow the run's last
        elif self._services.report(error):
            self._pause(error, "an error in its worker")

    def _pause(self, error: Exception, cause: str) -> None:
        """Its code cannot go on, even to clean up after a cancellation."""
        self.phase = SPENT
        pause = commands.PauseForCodeError(to_json(describe(error)).decode(), knew_of_cancel=True)
        self._committer.add(pause)
        self._services.warm.discard(self)
        self.stop_attempts(lambda attempt: not attempt.began)
        self._log(logging.ERROR, f"is paused by {cause}", pause.error)
        self._committer.commit_soon()

    @property
    def is_between_steps(self) -> bool:
        if self.phase is BLOCKED:  # a new attempt's task may have yet to start
            return bool(self.attempts) and not next(reversed(self.attempts.values())).began
        return self.phase in (LOADING, WOKEN, AWAITING_RESULT)

    @property
    def replay_seconds(self) -> float:
        return len(self.current_pass.journal) * _REPLAY_SECONDS if self.current_pass else 0

    def give_way(self, need: Need) -> bool:
        """Go back to Redis to wait there, unless that would waste an attempt or a place under a limit."""
        if self.phase not in (BLOCKED, WOKEN) or self._paused or self._lingering:
            return False
        if any(attempt.began or attempt.step.limits for attempt in self.attempts.values()):
            return False
        waited = next(reversed(self.attempts.values())).waited_so_far() if self.attempts else self._waited
        self.stop_attempts(lambda attempt: True)
        self.phase = SPENT
        self._committer.add(commands.GiveWay(need, waited or None))
        self._committer.commit_soon()
        return True

    def on_error(self, error: Exception) -> None:
        if self._services.report(error):
            self._services.loop.call_later(1, self.hand_back)

    def drop(self) -> None:
        """The claim has ended, so write no more."""
        self.phase = DROPPED
        self._committer.close()
        self._services.warm.discard(self)
        self._services.write_behind.discard(self._committer)
        self._services.turns.drop(self)

    def close(self) -> None:
        for attempt in self.attempts.values():
            attempt.stop()
        self.attempts.clear()
        if current := self.current_pass:
            self.current_pass = None
            current.close()

    # What its committer sends

    def commit_soon(self) -> None:
        self._committer.commit_soon()

    def _on_log(self) -> None:
        with suppress(RuntimeError):  # the thread has outlived the loop
            self._services.loop.call_soon_threadsafe(self._services.write_behind.add, self._committer)

    def take_log_lines(self) -> commands.Log | None:
        if not self.current_pass or not (logs := self.current_pass.logs):
            return None
        lines = logs[:]
        del logs[: len(lines)]  # a step's thread may be adding more
        return commands.Log(lines[-_MOST_LOG_LINES:])

    def take_unreported_attempts(self) -> list[RecordAttempt]:
        self._services.write_behind.discard(self._committer)
        if not self.attempts:
            return []
        unreported = [attempt for attempt in self.attempts.values() if attempt.began and not attempt.reported]
        for attempt in unreported:
            attempt.reported = True
        return [attempt.running() for attempt in unreported]

    def standing(self) -> Standing:
        if self.attempts or self.phase is AWAITING_RESULT:
            return "busy"
        if self.phase is SPENT:
            return "release"
        if self.phase is WOKEN or self.phase is LOADING:
            return "release" if self._services.draining else "busy"
        if self.phase is PARKING or not self._is_worth_keeping():
            return "park"
        self._services.warm.add(self)
        return "idle"

    def _is_worth_keeping(self) -> bool:
        services = self._services
        if self._paused or services.draining or not services.keeps_warm or not self.current_pass:
            return False
        return not self.current_pass.only_sleeps_beyond(services.setup.settings.keep_warm)
