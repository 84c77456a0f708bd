"""One pass over a run's code: journal entries go in, and commands and steps to attempt come out."""

import asyncio
import contextvars
import sys
from asyncio import _get_running_loop
from collections.abc import Callable
from functools import partial
from typing import Any
from zlib import crc32

from pydantic_core import to_json

from ..model.bounds import MAX_NAME, check_text
from ..model.errors import (
    LimitExceededError,
    NestedStepError,
    OutsideStepError,
    RDurableError,
    ReplayMismatchError,
    StoreFormatError,
    describe,
)
from ..model.settings import Settings
from ..protocol.commands import Abandon, BeginCall, Command, ContinueAsNew, Ending, Finish, PauseForCodeError
from ..protocol.records import FINAL, VOID, Entry, Record
from ..protocol.waits import TIMED
from .calls import Call, Output
from .chunks import BodyChunks
from .definitions import Workflow
from .loop import Callback, PrivateLoop, log
from .messages import Messages
from .names import Names
from .outcomes import Outcomes
from .retry_point import RetryPoint
from .unstored import Unstored

_LOG_LINES_PER_ADVANCE = 100
_LONG_JOURNAL = 10_000
_LONGEST_TIMER = 1000 * 365 * 86_400


class Pass:
    """Joins the code's calls to their entries. Once it is `over`, the run may yet go on in another pass."""

    __slots__ = (
        "_abandons_unreached", "_raised", "_root", "_timer", "_unstarted", "awaited", "body_chunks",
        "continuing", "ending", "journal", "log_room", "logs", "loop", "messages", "names", "on_log",
        "outcomes", "output", "over", "record", "retry", "settings", "unstored", "workflow",
    )  # fmt: skip

    def __init__(
        self, workflow: Workflow[Any, Any], record: Record, entries: list[Entry], settings: Settings
    ) -> None:
        self.workflow = workflow
        self.record = record
        self.settings = settings
        self.loop = PrivateLoop(self, crc32(record["id"].encode()))  # type: ignore[abstract]
        self.journal = {entry["name"]: entry for entry in entries}  # those not delivered yet
        self.awaited: dict[str, Call] = {}
        self.names = Names(record, self.journal)
        self.outcomes = Outcomes(record)
        self.retry = RetryPoint(record, self.loop, self.names, self.outcomes)
        self.messages: Messages | None = None
        self.continuing: str | None = None  # the next generation's input, while the code awaits that
        self.output = Output()  # what the next `advance` returns
        self.ending: Ending | None = None
        self.over = False
        self.logs: list[tuple[str, str]] = []
        self.log_room = 0
        self.on_log: Callable[[], None] | None = None  # hears that a step has added to `logs`
        self.body_chunks: BodyChunks | None = None  # once the body has emitted
        self.unstored: Unstored | None = None  # while the code acts on a result that Redis lacks
        self._unstarted: dict[str, Call] = {}
        self._abandons_unreached = True  # until the first `advance` has done so
        self._timer = ""  # the last asyncio timer that fired
        self._raised: BaseException | None = None  # what a replay was handling when it asked for new work
        self._root: asyncio.Task[None]

    @property
    def now(self) -> int:
        """The time as the code is told it, which every replay must be told too."""
        if unstored := self.unstored:
            unstored.used_estimate = True
            self.outcomes.now = max(self.outcomes.now, unstored.estimate)
        return self.outcomes.now

    @property
    def seen(self) -> int | None:
        return self.outcomes.seen

    @property
    def replaying(self) -> bool:
        return self.outcomes.replaying

    def begin(self, main: Any) -> None:
        """Take the coroutine that runs the workflow and ends the run."""
        record, settings = self.record, self.settings
        self._root = self.loop.create_task(main, context=contextvars.Context())
        if len(self.journal) < record["entries"]:
            lost = record["entries"] - len(self.journal)
            self.pause(StoreFormatError(
                f"the journal of run {record['id']} has lost {lost} of {record['entries']} entries. "
                "Restore it from a backup, or cancel the run with force."
            ))  # fmt: skip
        elif record["passes"] > settings.max_passes:
            self.give_up(LimitExceededError(
                f"run {record['id']} has been replayed {settings.max_passes:,} times (max_passes). "
                "Start afresh now and then with ctx.continue_as_new, or raise keep_warm."
            ))  # fmt: skip
        if self.ending:
            self._root.cancel()

    def receive(self, entry: Entry) -> None:
        name = entry["name"]
        self.journal[name] = entry
        if call := self.awaited.get(name):
            self._route(call, entry)

    def receive_record(self, record: Record) -> None:
        self.outcomes.cancel = record.get("cancel")

    @property
    def cancel_is_unnumbered(self) -> bool:
        return self.outcomes.cancel is not None and "n" not in self.outcomes.cancel

    @property
    def cancel_is_undelivered(self) -> bool:
        return self.outcomes.cancel is not None and not self.retry.cancelled

    @property
    def cancel_reason(self) -> str:
        return self.outcomes.cancel["reason"] if self.outcomes.cancel else ""

    def advance(self) -> Output:
        """Deliver each outcome that the code awaits, lowest number first, and then begin what is new."""
        outcomes = self.outcomes
        seen_before, outcomes.seen = outcomes.seen, outcomes.seen or 0
        self.log_room = _LOG_LINES_PER_ADVANCE
        self.retry.causes.outer = sys.exception()
        with self.loop:
            try:
                while not self.ending:
                    self.loop.run_until_blocked()
                    # A cancellation that is on its way goes first, and so arrives at continue_as_new.
                    if self.continuing is not None and not (
                        self.cancel_is_undelivered
                        or (self.loop.generators and self.loop.generators.are_closing)
                    ):
                        self.end(ContinueAsNew(self.continuing))
                    if self.ending or not self._deliver_next():
                        break
            except LimitExceededError as error:
                self.give_up(error)
        if not self.ending and not self.awaited and not self.cancel_is_undelivered:
            self.give_up(OutsideStepError(
                f"run {self.record['id']} waits for something that rdurable cannot wake, such as a thread, "
                "or a lock or queue that no task will touch. Wait through ctx, or move it into a step."
            ))  # fmt: skip
        if self._raised is not None and outcomes.has_unreached(
            self.journal, self.names.numbers, only_seen=False
        ):
            self.pause(self._raised)  # new code raised before it got as far as the old code did
        outcomes.replaying, self._raised, self.retry.causes.outer = False, None, None
        if self.ending:
            if type(self.ending) is PauseForCodeError:
                # Nothing that the faulty code decided is kept.
                outcomes.seen, self.output = seen_before, Output()
                self.ending = PauseForCodeError(
                    self.ending.error, knew_of_cancel=self.outcomes.cancel is not None
                )
            self.send(self.ending)
            self.output.ending = self.ending
            self.over = True
        elif not (self._abandons_unreached and self._abandon_unreached()):
            self._begin_new_work()
        output, self.output = self.output, Output()
        return output

    def send(self, command: Command) -> None:
        self.output.commands.append(command)

    def _deliver_next(self) -> bool:
        outcomes, retry = self.outcomes, self.retry
        due = outcomes.pop(self.awaited, None if retry.cancelled else outcomes.cancel)
        if due is None:
            return False
        if isinstance(due, str):
            self._deliver(due)
        else:
            outcomes.move_to(due["n"], due["at"])
            retry.cancelled = retry.causes.add(self.loop.branch, None, due["n"])
            if not (retry.undos and retry.undos.final):
                self._root.cancel(due["reason"] or None)
        return True

    def _deliver(self, name: str) -> None:
        entry, target = self.journal.pop(name), self.awaited.pop(name).target
        number = self.names.numbers[name] = entry["n"]
        self.outcomes.move_to(number, entry["ended"])
        if entry["status"] != "COMPLETED":
            self.retry.causes.unsuccessful[name] = entry["status"]
        if type(target) is Callback:
            self._timer = name
            self.loop.schedule(target)
        elif not target.done():
            target.set_result(entry)

    @property
    def is_on_old_ground(self) -> bool:
        """Tell whether an earlier pass went further, even if new work has come between."""
        return self.replaying or self.outcomes.has_unreached(self.journal, self.names.numbers, only_seen=True)

    def _abandon_unreached(self) -> bool:
        """Give up the open waits that changed code no longer asks for. A fresh pass then sees them gone."""
        self._abandons_unreached = False
        for name, entry in self.journal.items():
            waits = "open" in entry and entry["status"] != "RUNNING"
            holds_unread = "origin" in entry and not self.outcomes.was_read_before(entry)
            if name not in self.awaited and (waits or holds_unread):
                self.send(Abandon(name, cancel_child=False))
                self.over = True
        return self.over

    def _begin_new_work(self) -> None:
        if not self._unstarted or self.cancel_is_undelivered:
            return
        calls, self._unstarted = self._unstarted, {}
        for call in calls.values():
            call.begun = True
            if call.step:
                self.output.to_attempt.append(call)
            else:
                assert call.entry
                self.send(BeginCall(call.entry, call.args or {}))
                call.wake, call.args = self.outcomes.now + (call.args or {}).get("delay", 0), None

    def only_sleeps_beyond(self, ms: int) -> bool:
        """Tell whether nothing but timers, all over `ms` away, can wake the code."""
        if len(self.awaited) > 32:  # not worth a scan at every wake
            return False
        for call in self.awaited.values():
            entry = self.journal.get(call.name) or call.entry
            wake = entry.get("wake", call.wake) if entry else call.wake
            if call.kind not in TIMED or wake <= self.outcomes.now + ms:
                return False
        return True

    def has_settled(self, name: str) -> bool:
        entry = self.journal.get(name)
        return entry is not None and entry["status"] in FINAL

    def backs_off(self, name: str, ms: int) -> None:
        if call := self.awaited.get(name):
            call.wake = self.outcomes.now + ms

    def put_back(self, name: str) -> None:
        """The host stopped this step short; it is attempted again if the code still awaits it."""
        if call := self.awaited.get(name):
            self._unstarted[name] = call

    def close(self) -> None:
        self.loop.close()
        # With the cycles broken, a run is freed without the garbage collector.
        self.on_log = self.loop.context = None
        self.retry.causes.close()
        del self.loop.host

    # The rest is called from workflow code, on the private loop.

    def check_caller(self) -> None:
        if _get_running_loop() is not self.loop and not self.loop.closed:
            raise NestedStepError(
                f"a step of run {self.record['id']} used ctx, and steps do not nest. Return from the step, "
                "and make the call from the workflow body."
            )

    def take_name(self, stem: str, given: str | None = None) -> str:
        """Give the next journal name: the caller's own, or the stem with a count."""
        if self.loop.closed:
            return stem
        self.check_caller()
        if given is not None:
            return self.reserve(check_text(given, "a step's name", MAX_NAME))
        branch = self.loop.branch
        return self.reserve(self.names.next(branch, branch.scope + stem))

    def reserve(self, name: str) -> str:
        if self.loop.closed:
            return name
        self.names.take(name)
        if (handled := self.retry.causes.handled()) is not None:
            self.retry.causes.in_handlers[name] = self.retry.meet(handled)  # another task may await the call
            if name not in self.journal:
                self._note_clean_up(handled)
        count = len(self.names.numbers)
        if count > self.settings.max_journal_entries:
            self.give_up(LimitExceededError(
                f"run {self.record['id']} has over {self.settings.max_journal_entries:,} "
                "journal entries (max_journal_entries). Start afresh with ctx.continue_as_new."
            ))  # fmt: skip
        elif count == _LONG_JOURNAL and not self.replaying:
            log.warning(
                "run %r has %d journal entries, and each replay reads all. Consider ctx.continue_as_new.",
                self.record["id"], _LONG_JOURNAL,
            )  # fmt: skip
        return name

    def meet(self, error: BaseException) -> object:
        return self.retry.meet(error)

    def begin_clean_up(self) -> str | None:
        """Name and record the closing of a generator, unless an earlier pass went on without closing it."""
        name = self.names.next(self.loop.branch, "finally")
        self.names.numbers[name] = 0
        entry = self.journal.get(name)
        if self.ending or (entry is None and self.is_on_old_ground):
            return None
        if entry is None or entry["status"] in VOID:
            self.send(BeginCall({"name": name, "kind": "patch"}, {}))
        return name

    def _note_clean_up(self, handled: BaseException) -> None:
        if self.replaying and isinstance(handled, Exception) and not isinstance(handled, RDurableError):
            self._raised = handled

    async def outcome(self, call: Call) -> Entry:
        """Wait for the call's entry to settle. If cancelled, abandon it."""
        future = call.target = self.loop.create_outcome()
        self._request(call)
        try:
            entry: Entry = await future
        except asyncio.CancelledError as cancelled:
            if self.names.numbers.get(self._timer) == self.outcomes.position and not self.loop.closed:
                self.retry.blame(cancelled, self._timer)  # asyncio raises its TimeoutError from this
            self._withdraw(call)
            raise
        return entry

    async def never(self) -> Any:
        await self.loop.create_future()

    def add_timer(self, delay: float, callback: Callback) -> None:
        name = self.take_name("timer")
        delay_ms = max(0, round(min(delay, _LONGEST_TIMER) * 1000))
        call = Call(name, "sleep", {"name": name, "kind": "sleep", "status": "SLEEPING"}, {"delay": delay_ms})
        call.target, callback.on_cancel = callback, partial(self._withdraw, call)
        self._request(call)

    def _request(self, call: Call) -> None:
        if self.loop.closed:
            return
        self.check_caller()
        causes = self.retry.causes
        if (handled := causes.handled()) is not None:
            self.retry.meet(handled)
        causes.after[call.name] = self.loop.branch.seen
        entry = self.journal.get(call.name)
        self.awaited[call.name] = call
        if entry is None or entry["status"] in VOID:
            self._unstarted[call.name] = call
            if handled is not None:
                self._note_clean_up(handled)
        elif entry["kind"] != call.kind:
            self.pause(ReplayMismatchError(
                f'run {self.record["id"]} recorded "{call.name}" as a {entry["kind"]}, but the code now '
                f"asks for a {call.kind} of that name. Give the new call another name, or restore the code."
            ))  # fmt: skip
        else:
            call.begun = True
            self._route(call, entry)

    def _route(self, call: Call, entry: Entry) -> None:
        if entry["status"] in FINAL:
            self._unstarted.pop(call.name, None)
            self.outcomes.add(entry["n"], call.name)
        elif call.step and ("due" in entry or entry["status"] == "RUNNING"):
            self._unstarted[call.name] = call

    def _withdraw(self, call: Call) -> None:
        if self.loop.closed or self.awaited.pop(call.name, None) is None:
            return
        self._unstarted.pop(call.name, None)
        if call.step:
            self.retry.left_a_step = True
        entry = self.journal.get(call.name)
        if (
            call.outlasts_wait
            or not call.begun
            or (entry and entry["status"] in FINAL and "origin" not in entry)
        ):
            return
        if call.step and self.replaying:
            return  # an earlier pass abandoned it, so an open entry is an undo that was taken up again
        self.send(Abandon(call.name, cancel_child=call.kind == "child" and "own" in (call.entry or ())))
        if entry:
            self.journal[call.name] = {
                "name": call.name,
                "kind": call.kind,
                "status": "CANCELLED",
                "redo": entry.get("redo", 0),
            }
        if call.step:
            self.output.to_stop.append(call.name)

    def end(self, ending: Ending) -> None:
        """The first ending holds."""
        if not self.ending and not self.loop.closed:
            self.ending = ending

    def pause(self, error: BaseException) -> None:
        """Stop for a fault that a deploy can mend, in a way that the workflow cannot catch."""
        self.end(PauseForCodeError(to_json(describe(error)).decode()))

    def give_up(self, error: BaseException) -> None:
        """Fail the run with nothing rolled back or cut."""
        text = to_json(describe(error)).decode()
        self.end(Finish("failed", text, failure={"cause_type": type(error).__name__}))


def current_pass() -> Pass:
    """Give the pass whose workflow code calls this."""
    loop = _get_running_loop()
    assert isinstance(loop, PrivateLoop) and isinstance(loop.host, Pass)
    return loop.host
