"""The side of an owned run that takes in Redis's messages: each change once, and in order."""

from abc import ABC, abstractmethod

from ..model.errors import StoreFormatError
from ..protocol.messages import EntryChanged, RecordChanged, Snapshot, StillOwned
from ..protocol.records import FINAL, Entry, Record, Waited
from ..runtime.body import begin_pass
from ..runtime.passes import Pass
from .ahead import Ahead
from .hooks import PassHook, PassStart
from .services import Services


class Receiver(ABC):
    """Begins a claim's pass and keeps it up to date. `OwnedRun` adds what is done about the news."""

    __slots__ = (
        "_ahead", "_hook", "_needs", "_paused", "_services", "_waited", "arrived", "claim", "current_pass",
        "id", "proof",
    )  # fmt: skip

    def __init__(self, services: Services, record: Record) -> None:
        self.id: str = record["id"]
        self.claim: str = record["token"]
        self.arrived: int = record["seq"]  # the number of the last change that has reached this worker
        self.proof: Entry | None = None  # the latest outcome, until a commit has cited it
        self.current_pass: Pass | None = None
        self._services = services
        self._hook: PassHook | None = None
        self._ahead: Ahead | None = None  # while there is one, messages wait in it
        self._paused = False
        self._waited: Waited | None = None  # its time in Redis's queue, for the steps that it begins next
        self._needs = 0  # the code may not run until this change has arrived

    @abstractmethod
    def _wake(self) -> None:
        """The code may have something to act on."""

    @abstractmethod
    def _on_log(self) -> None:
        """A step has logged, perhaps from its thread."""

    @property
    def seen(self) -> int | None:
        return self.current_pass.outcomes.seen if self.current_pass else None

    def on_message(self, message: Snapshot | EntryChanged | RecordChanged | StillOwned) -> None:
        if self._ahead:
            return self._ahead.messages.append(message)
        if type(message) is Snapshot:
            return self._on_snapshot(message)
        if type(message) is StillOwned and message.waited:
            self._waited = message.waited
        expected = self.arrived if type(message) is StillOwned else self.arrived + 1
        if message.number > expected:
            self._services.ask_for_snapshot(self.id, self.claim)
        elif message.number > self.arrived and self.current_pass:
            self.arrived = message.number
            if type(message) is EntryChanged:
                self._receive(self.current_pass, message.entry)
            elif type(message) is RecordChanged:
                self._receive_record(self.current_pass, message.record)
            self._wake()

    def _on_snapshot(self, snapshot: Snapshot) -> None:
        record, entries = snapshot.record, snapshot.entries or []
        if self.current_pass is None:
            self._services.clock.note(record["updated"])
            self.current_pass = self._begin_pass(record, snapshot.input, entries)
            # Pages read at different times can show a later outcome and miss an earlier one.
            self._needs = max([entry.get("n", 0) for entry in entries]) if entries else 0
        else:
            missed = [entry for entry in entries if self.arrived < entry.get("n", 0) <= record["seq"]]
            for entry in sorted(missed, key=lambda entry: entry["n"]):
                self._receive(self.current_pass, entry)
        self.arrived = max(self.arrived, record["seq"])
        self._receive_record(self.current_pass, record)
        self._wake()

    def _begin_pass(self, record: Record, input: str | bool, entries: list[Entry]) -> Pass:
        setup = self._services.setup
        workflow = setup.workflows[record["workflow"], record["version"]]
        text = input if isinstance(input, str) else "null"
        current = begin_pass(workflow, record, text, entries, setup.settings)
        current.on_log = self._on_log
        if setup.hooks:
            self._hook = setup.hooks.follow(
                PassStart(current, entries, setup.settings, self._services.worker_id)
            )
        if input is False:
            current.pause(StoreFormatError(f"run {self.id} has lost its input. Cancel it with force."))
        return current

    def _receive(self, current: Pass, entry: Entry) -> None:
        if entry["status"] in FINAL:
            self.proof = entry
        if stored_at := entry.get("ended") or entry.get("ready"):
            self._services.clock.note(stored_at)
        current.receive(entry)
        if self._hook is not None:
            self._hook.received(entry)

    def _receive_record(self, current: Pass, record: Record) -> None:
        self._paused = "paused" in record
        current.receive_record(record)
