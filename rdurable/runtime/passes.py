"""One pass over a run's code: journal entries go in, and commands and steps to attempt come out."""

import asyncio
import contextvars
import heapq
import math
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any
from zlib import crc32

from pydantic_core import to_json

from ..model.bounds import MAX_NAME, check_text
from ..model.errors import (
    DuplicateStepError,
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
from .branches import Seen
from .causes import Causes, Failure
from .definitions import Workflow
from .loop import Callback, PrivateLoop, log
from .names import Names

if TYPE_CHECKING:
    from .rollback import Undos
    from .steps import Step

_LONG_JOURNAL = 10_000
_LONGEST_TIMER = 1000 * 365 * 86_400


class Call:
    """A journal entry that the code awaits. Its outcome goes to a future, or to a timer's callback."""

    __slots__ = ("args", "begun", "entry", "kind", "name", "step", "target", "wake")

    def __init__(
        self,
        name: str,
        kind: str,
        entry: Entry | None = None,
        args: dict[str, Any] | None = None,
        step: "Step | None" = None,
    ) -> None:
        self.name = name
        self.kind = kind
        self.entry = entry
        self.args = args
        self.step = step
        self.begun = False
        self.wake = 0  # roughly when a timer that this pass set is due
        self.target: asyncio.Future[Entry] | Callback


class Output:
    """What one `advance` produced. If there is an `ending`, it is also the last of the commands."""

    __slots__ = ("commands", "ending", "to_attempt", "to_stop", "workflows")

    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.to_attempt: list[Call] = []  # steps
        self.to_stop: list[str] = []  # the names of steps that the code has given up
        self.workflows: list[Workflow[Any, Any]] = []  # those of the children and entities that it used
        self.ending: Ending | None = None


class Pass:
    """Once it is `over` it has no more to do, though the run may go on in another pass."""

    __slots__ = (
        "_cancel", "_due", "_ending", "_raised", "_replayed", "_root", "_settled", "_timer", "_unstarted",
        "automatic", "awaited", "cancelled", "causes", "continuing", "journal", "log_room",
        "logs", "loop", "names", "now", "on_log", "output", "over", "position", "record", "replaying",
        "seen", "settings", "undos", "workflow",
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
        self.names: dict[str, int] = {}  # each name taken, with its outcome's number once delivered
        self.now: int = record["began"]
        self.seen: int | None = record.get("seen")
        self.replaying = self.seen is not None
        self.position = 0  # the number of the outcome that the code is acting on
        self.automatic = Names(record, self.journal)
        self.causes = Causes()
        self.undos: Undos | None = None
        self.on_log: Callable[[], None] | None = None  # hears that a step has added to `logs`
        self.cancelled: Failure | None = None  # once delivered
        self.continuing: str | None = None  # the next generation's input, while the code awaits that
        self.output = Output()  # what the next `advance` returns
        self.logs: list[tuple[str, str]] = []
        self.log_room = 0
        self.over = False  # this pass has no more to do; the run may go on in another
        self._due: list[tuple[int, str]] = []
        self._unstarted: dict[str, Call] = {}
        self._cancel = record.get("cancel")
        self._ending: Ending | None = None
        self._settled = False
        self._timer = ""  # the last asyncio timer that fired
        self._replayed = 0  # the last outcome delivered that an earlier pass had also seen
        self._raised: BaseException | None = None  # what a replay was handling when it asked for new work
        self._root: asyncio.Task[None]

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
        if self._ending:
            self._root.cancel()

    def receive(self, entry: Entry) -> None:
        name = entry["name"]
        self.journal[name] = entry
        if call := self.awaited.get(name):
            self._route(call, entry)

    def receive_record(self, record: Record) -> None:
        self._cancel = record.get("cancel")

    @property
    def cancel_is_unnumbered(self) -> bool:
        return self._cancel is not None and "n" not in self._cancel

    @property
    def cancel_is_undelivered(self) -> bool:
        return self._cancel is not None and not self.cancelled

    @property
    def cancel_reason(self) -> str:
        return self._cancel["reason"] if self._cancel else ""

    def advance(self) -> Output:
        """Deliver each outcome that the code awaits, lowest number first, and then begin what is new."""
        seen, self.seen, self.log_room = self.seen, self.seen or 0, 100
        self.causes.outer = sys.exception()
        with self.loop:
            try:
                while not self._ending:
                    self.loop.run_until_blocked()
                    # A cancellation that is on its way goes first, and so arrives at continue_as_new.
                    held_up = self.cancel_is_undelivered or self.loop.generators.are_closing
                    if self.continuing is not None and not held_up:
                        self.end(ContinueAsNew(self.continuing))
                    if self._ending or not self._deliver_next():
                        break
            except LimitExceededError as error:
                self.give_up(error)
        if not self._ending and not self.awaited and not self.cancel_is_undelivered:
            self.give_up(OutsideStepError(
                f"run {self.record['id']} waits for something that rdurable cannot wake, such as a thread, "
                "or a lock or queue that no task will touch. Wait through ctx, or move it into a step."
            ))  # fmt: skip
        if self._raised is not None and self._has_ground_ahead(math.inf):
            self.pause(self._raised)  # new code raised short of the old code's place, and is cleaning up
        self.replaying, self._raised, self.causes.outer = False, None, None
        if self._ending:
            if isinstance(self._ending, PauseForCodeError):
                # Nothing that the faulty code decided is kept.
                self.seen, self.output = seen, Output()
                self._ending = PauseForCodeError(self._ending.error, knew_of_cancel=self._cancel is not None)
            self.send(self._ending)
            self.output.ending = self._ending
            self.over = True
        elif self._settled or not self._abandon_unreached():
            self._begin_new_work()
        output, self.output = self.output, Output()
        return output

    def send(self, command: Command) -> None:
        self.output.commands.append(command)

    def _deliver_next(self) -> bool:
        due = self._due
        while due and due[0][1] not in self.awaited:
            heapq.heappop(due)
        cancel = None if self.cancelled else self._cancel
        if cancel and "n" in cancel and not (due and due[0][0] < cancel["n"]):
            self._move_to(cancel["n"], cancel["at"])
            self.cancelled = self.causes.add(self.loop.branch, None, cancel["n"])
            if not (self.undos and self.undos.final):
                self._root.cancel(cancel["reason"] or None)
            return True
        if not due:
            return False
        number, name = heapq.heappop(due)
        entry, target = self.journal.pop(name), self.awaited.pop(name).target
        self._move_to(number, entry["ended"])
        self.names[name] = number
        if entry["status"] != "COMPLETED":
            self.causes.unsuccessful.append(name)
        if isinstance(target, Callback):
            self._timer = name
            self.loop.schedule(target)
        elif not target.done():
            target.set_result(entry)
        return True

    def _move_to(self, number: int, at: int) -> None:
        self.position, self.now = number, max(self.now, at)
        # What a retry kept can follow newer outcomes, and then it is new ground too.
        kept = number <= self.record.get("taken", 0)
        self.replaying = number <= self.record.get("seen", 0) and (self.replaying or not kept)
        self.seen = max(self.seen or 0, number)
        if self.replaying:
            self._replayed = number

    @property
    def is_on_old_ground(self) -> bool:
        """Tell whether an earlier pass went further, even if new work has come between."""
        return self.replaying or self._has_ground_ahead(self.record.get("seen", 0))

    def _has_ground_ahead(self, up_to: float) -> bool:
        """Tell whether the journal has an entry, past those replayed, that the code has not asked for."""
        return any(
            name not in self.names
            and entry["status"] not in VOID
            and self._replayed < entry.get("n", math.inf) <= up_to
            for name, entry in self.journal.items()
        )

    def _abandon_unreached(self) -> bool:
        """Give up the open waits that changed code no longer asks for. A fresh pass then sees them gone."""
        self._settled = True
        seen = max(self.record.get("seen", 0), self.record.get("taken", 0))
        for name, entry in self.journal.items():
            waits = "open" in entry and entry["status"] != "RUNNING"
            if name not in self.awaited and (waits or ("origin" in entry and entry["n"] > seen)):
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
                call.wake, call.args = self.now + (call.args or {}).get("delay", 0), None

    def only_sleeps_beyond(self, ms: int) -> bool:
        """Tell whether nothing but timers, all over `ms` away, can wake the code."""
        if len(self.awaited) > 32:  # not worth a scan at every wake
            return False
        for call in self.awaited.values():
            entry = self.journal.get(call.name) or call.entry
            wake = entry.get("wake", call.wake) if entry else call.wake
            if call.kind not in TIMED or wake <= self.now + ms:
                return False
        return True

    def has_settled(self, name: str) -> bool:
        entry = self.journal.get(name)
        return entry is not None and entry["status"] in FINAL

    def backs_off(self, name: str, ms: int) -> None:
        if call := self.awaited.get(name):
            call.wake = self.now + ms

    def put_back(self, name: str) -> None:
        """The host stopped this step short; it is attempted again if the code still awaits it."""
        if call := self.awaited.get(name):
            self._unstarted[name] = call

    def close(self) -> None:
        self.loop.close()
        # With the cycles broken, a run is freed without the garbage collector.
        self.on_log = self.loop.context = None
        self.causes.close()
        del self.loop.host

    # The rest is called from workflow code, on the private loop.

    def check_caller(self) -> None:
        if asyncio._get_running_loop() is not self.loop and not self.loop.closed:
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
        return self.reserve(self.automatic.next(branch, branch.scope + stem))

    def reserve(self, name: str) -> str:
        if self.loop.closed:
            return name
        if name in self.names:
            raise DuplicateStepError(
                f'run {self.record["id"]} already has a step named "{name}". '
                f'In a loop, put the item in the name: ctx.step(f"{name}-{{i}}", ...).'
            )
        self.names[name] = 0
        if (handled := self.causes.handled()) is not None:
            self.meet(handled)  # here too, since another task may await the call
            if name not in self.journal:
                self._note_clean_up()
        if len(self.names) > self.settings.max_journal_entries:
            self.give_up(LimitExceededError(
                f"run {self.record['id']} has over {self.settings.max_journal_entries:,} "
                "journal entries (max_journal_entries). Start afresh with ctx.continue_as_new."
            ))  # fmt: skip
        elif len(self.names) == _LONG_JOURNAL and not self.replaying:
            log.warning(
                "run %r has %d journal entries, and each replay reads all. Consider ctx.continue_as_new.",
                self.record["id"], _LONG_JOURNAL,
            )  # fmt: skip
        return name

    @property
    def last_step(self) -> str | None:
        """The latest step, child, map or entity call that the running task knows to have completed."""
        return self.loop.branch.seen.step

    @last_step.setter
    def last_step(self, name: str | None) -> None:
        branch = self.loop.branch
        branch.seen = Seen(branch.seen.failures, self.names.get(name or "", 0), name)

    def blame(self, error: BaseException, *names: str) -> None:
        """Note that `error` is about to be raised for these entries, which a retry must then discard."""
        self.causes.add(self.loop.branch, error, min(self.names[name] for name in names), names)

    def meet(self, error: BaseException) -> list[Failure]:
        return self.causes.meet(self.loop.branch, error, self.position)

    def begin_clean_up(self) -> str | None:
        """Name and record the closing of a generator, unless an earlier pass went on without closing it."""
        name = self.automatic.next(self.loop.branch, "finally")
        self.names[name] = 0
        entry = self.journal.get(name)
        if self._ending or (entry is None and self.is_on_old_ground):
            return None
        if entry is None or entry["status"] in VOID:
            self.send(BeginCall({"name": name, "kind": "patch"}, {}))
        return name

    def _note_clean_up(self) -> None:
        if self.replaying:
            handled = self.causes.handled()
            if isinstance(handled, Exception) and not isinstance(handled, RDurableError):
                self._raised = handled

    async def outcome(self, call: Call) -> Entry:
        """Wait for the call's entry to settle. If cancelled, abandon it."""
        future = call.target = self.loop.create_outcome()
        self._request(call)
        try:
            entry: Entry = await future
        except asyncio.CancelledError as cancelled:
            if self.names.get(self._timer) == self.position and not self.loop.closed:
                self.blame(cancelled, self._timer)  # asyncio raises its TimeoutError from this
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
        if (handled := self.causes.handled()) is not None:
            self.meet(handled)
        self.causes.asked(self.loop.branch, call.name, call.kind)
        entry = self.journal.get(call.name)
        self.awaited[call.name] = call
        if entry is None or entry["status"] in VOID:
            self._unstarted[call.name] = call
            self._note_clean_up()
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
            heapq.heappush(self._due, (entry["n"], call.name))
        elif call.step and ("due" in entry or entry["status"] == "RUNNING"):
            self._unstarted[call.name] = call

    def _withdraw(self, call: Call) -> None:
        if self.loop.closed or self.awaited.pop(call.name, None) is None:
            return
        self._unstarted.pop(call.name, None)
        entry = self.journal.get(call.name)
        if not call.begun or (entry and entry["status"] in FINAL and "origin" not in entry):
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
        if not self._ending and not self.loop.closed:
            self._ending = ending

    def pause(self, error: BaseException) -> None:
        """Stop for a fault that a deploy can mend, in a way that the workflow cannot catch."""
        self.end(PauseForCodeError(to_json(describe(error)).decode()))

    def give_up(self, error: BaseException) -> None:
        """Fail the run with nothing rolled back or cut."""
        self.end(Finish("failed", to_json(describe(error)).decode()))
