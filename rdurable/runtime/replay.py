"""Replays a history against a workflow's code with no server, and says where the two part ways.

Only outcomes that the run's code had already been given are delivered, so `ctx.is_replaying` stays true
throughout: no step runs, and nothing is logged.
"""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..model import codec
from ..model.errors import PayloadError, ReplayMismatchError, StoreFormatError
from ..model.hooks import hide
from ..model.records import FINAL, VOID, Entry, Record
from ..model.settings import Settings
from .body import _main
from .definitions import Workflow
from .execution import Call, Execution

_MOST_GUESSES = 50
_GIVE_NOTHING = ("sleep", "value", "publish")
_INTERNAL = (f"{Path(__file__).parents[1]}/", f"{Path(traceback.__file__).parent}/asyncio/")

_NEW_VERSION = "Or make the change as a new version=, and serve the old one until its runs have ended."
_PATCH = f'Keep the old path for such runs with `if await ctx.patched("some-id")`. {_NEW_VERSION}'
_REFIT = f"Let the type read the old value, for instance by giving a new field a default. {_NEW_VERSION}"


class History(NamedTuple):
    """One generation of a run. Input, output and error are JSON text."""

    record: Record
    input: str
    entries: list[Entry]
    output: str | None = None
    error: str | None = None


class Difference(NamedTuple):
    severity: Literal["breaks", "warning"]
    message: str
    fix: str
    cause: BaseException | None = None


class _Rehearsal(Execution):
    """A pass that abandons nothing, and keeps its first fault with the line of the workflow behind it."""

    def __init__(self, workflow: Workflow[Any, Any], history: History, settings: Settings) -> None:
        record = {**history.record, "passes": 0}
        seen = record["seen"]
        if record.get("cancel", {}).get("n", 0) > seen:
            record["cancel"] = {"reason": ""}
        entries = [{**e, "status": "UNSEEN"} if _is_unseen(e, seen) else e for e in history.entries]
        super().__init__(workflow, record, entries, settings)
        self._settled = True
        self.fault: BaseException | None = None
        self.where = ""
        self.begin(_main(self, history.input))

    def pause(self, error: BaseException) -> None:
        if not self._ending and not self.loop.closed:
            self.fault = error
            if error.__traceback__:
                frames = traceback.extract_tb(error.__traceback__)
            else:  # what lies below the loop's callback is the caller's own stack
                frames = traceback.extract_stack()
                names = [frame.name for frame in frames]
                del frames[: names.index("run_until_blocked") if "run_until_blocked" in names else None]
            if theirs := [frame for frame in frames if not frame.filename.startswith(_INTERNAL)]:
                # A line of the workflow's own file says more than one deep in a library.
                frame = [each for each in theirs if each.filename == theirs[0].filename][-1]
                self.where = f" ({frame.filename}:{frame.lineno})"
        super().pause(error)

    def new_calls(self) -> list[Call]:
        """What the code awaits and the journal knows nothing of."""
        return [call for name, call in self.awaited.items() if name not in self.journal]

    def guess(self, call: Call) -> bool:
        """Pretend that a new call gave None. Tells whether the real one is sure to."""
        sure = not call.step or call.step.type is type(None) or not call.step.keeps_result
        if call.step:
            call.step.keeps_result = False
        entry = {"name": call.name, "kind": call.kind, "status": "COMPLETED", "ended": self.now}
        self.receive({**entry, "n": self.position})
        self.advance()
        return sure


def _is_unseen(entry: Entry, seen: int) -> bool:
    return entry["status"] in FINAL and entry["n"] > seen


def compare(workflow: Workflow[Any, Any], history: History, settings: Settings) -> list[Difference]:
    """Give what this code would do differently. Call it from a thread with no running task."""
    record = history.record
    recorded_error = codec.decode(history.error)["type"] if "ended" in record and history.error else None
    try:
        workflow._arguments(history.input)
    except PayloadError as misfit:
        if recorded_error == "PayloadError" and not history.entries:
            return []
        return [Difference("breaks", f"its input no longer fits: {misfit}", _REFIT, misfit)]
    if record.get("seen") is None:
        return []
    run = _Rehearsal(workflow, history, settings)
    try:
        found = list(_differences(run, history, recorded_error))
    finally:
        run.close()
    if run.fault and type(run.fault).__name__ == recorded_error and "failing" not in record:
        # The run failed in just this way, so go again and let the exception take its course.
        return compare(workflow, history._replace(record={**record, "failing": True}), settings)
    return [each._replace(message=hide(each.message)) for each in found]


def _differences(run: _Rehearsal, history: History, recorded_error: str | None) -> Iterator[Difference]:
    run.advance()
    unreached = [e for e in history.entries if e["status"] not in VOID and e["name"] not in run.names]
    # A new call ahead of recorded ones hides what follows it, so guess its result and look further.
    first_new = [call.name for call in run.new_calls()]
    guessed: list[str] = []
    inserted: list[str] = []
    sure = True
    while unreached and not run.over and len(guessed) < _MOST_GUESSES and (call := _guessable(run)):
        sure = run.guess(call) and sure
        guessed.append(call.name)
        if len(left := [entry for entry in unreached if entry["name"] not in run.names]) < len(unreached):
            unreached, inserted = left, guessed[:]
    ending = run.commands[-1] if run.over else None
    if run.fault and (sure or not run.fault.__traceback__):
        yield _fault(run, run.fault)
        return
    if not guessed and (other := _other_ending(run, history, ending, recorded_error)):
        yield other
        if other.severity == "breaks":
            return
    yield from _open_calls(run, history)
    if unreached and run.fault:
        yield Difference(
            "warning",
            f"it would first run the new {_listed(guessed)}, and what follows needs that result, so "
            f"{_listed(_in_order(unreached))} could not be checked. A step that was renamed runs again.",
            f"Give a renamed step its old name with name=. {_PATCH}",
        )
    else:
        yield from _unreached(unreached, inserted or first_new)
        if inserted and not unreached:
            message = f"it would go back to run the new {_listed(inserted)}, though it is past that point."
            yield Difference("warning", message, _PATCH)


def _guessable(run: _Rehearsal) -> Call | None:
    for call in run.new_calls():
        # A sleep beside other waits may be their timeout.
        if call.step or (call.kind in _GIVE_NOTHING and (call.kind != "sleep" or len(run.awaited) == 1)):
            return call
    return None


def _fault(run: _Rehearsal, fault: BaseException) -> Difference:
    message = f"{str(fault).rstrip('.')}{run.where}"
    if isinstance(fault, StoreFormatError):
        return Difference("breaks", message, "The stored history is damaged, whatever the code.", fault)
    if isinstance(fault, ReplayMismatchError):
        message, _, fix = str(fault).rpartition(". ")
        return Difference("breaks", f"{message}{run.where}", f"{fix} {_NEW_VERSION}", fault)
    if isinstance(fault, PayloadError) and not fault.__traceback__:
        return Difference("breaks", message, _REFIT, fault)
    return Difference("breaks", f"replaying it raises {type(fault).__name__}: {message}", _PATCH, fault)


def _other_ending(
    run: _Rehearsal, history: History, ending: list[Any] | None, recorded_error: str | None
) -> Difference | None:
    ended = history.record.get("ended")
    if ending is None:
        if ended == "completed":
            message = f"it had completed here, but would now go on to {_listed(run.awaited)}."
            return Difference("warning", message, _PATCH)
        return None
    outcome = "continue as new" if ending[0] == "continue_as_new" else ending[1]
    if outcome == "failed":
        error = codec.decode(ending[2])
        if error["type"] == recorded_error:
            return None
        return Difference("breaks", f"it would fail with {error['type']}: {error['message']}", _PATCH)
    if not ended:
        verb = {"completed": "complete", "cancelled": "end as cancelled"}.get(outcome, outcome)
        return Difference("warning", f"it would {verb} at once when it next wakes.", _PATCH)
    if ended == "completed" and not (outcome == ended and _same(run, ending[2], history.output or "null")):
        now = f"give {ending[2][:200]}" if outcome == ended else outcome
        return Difference("warning", f"it gave {(history.output or '')[:200]}, but would now {now}.", _PATCH)
    return None


def _same(run: _Rehearsal, new: str, old: str) -> bool:
    with suppress(PayloadError):  # read as its type, a set is equal in any order
        kind = run.workflow._output_type
        return new == old or bool(codec.decode(new, kind) == codec.decode(old, kind))
    return False


def _open_calls(run: _Rehearsal, history: History) -> Iterator[Difference]:
    """Look at the calls that the code is left waiting for."""
    for entry in history.entries:
        if not (call := run.awaited.get(name := entry["name"])) or entry["status"] in VOID:
            continue
        if call.step and call.step.keeps_result and entry["status"] == "COMPLETED":
            try:
                codec.decode(entry["output"], call.step.type)
            except PayloadError as misfit:
                message = f'the recorded result of step "{name}" no longer fits its type: {misfit}'
                yield Difference("breaks", message, _REFIT, misfit)
        elif call.entry and call.kind in ("signal", "event", "update") and "open" in entry:
            if (old := _awaits(entry)) != (new := _awaits(call.entry)):
                yield Difference(
                    "warning",
                    f'its open wait "{name}" would go on waiting for {old}, not for {new}.',
                    "Give the wait a new name= to have such runs open it afresh.",
                )


def _awaits(entry: Entry) -> str:
    match = dict(sorted(codec.decode(entry.get("match", "{}")).items()))
    return f"{entry['kind']} {entry['about']}" + (f" matching {match}" if match else "")


def _unreached(entries: list[Entry], new: list[str]) -> Iterator[Difference]:
    waits = [entry for entry in entries if "open" in entry and entry["kind"] != "step"]
    done = [entry for entry in entries if "open" not in entry or entry["kind"] == "step"]
    if done:
        message = f"the code no longer asks for the recorded {_listed(_in_order(done))}"
        if new:
            message += f", and asks for the new {_listed(new)}. If that is a rename, the work is done again."
            yield Difference("warning", message, f"Give a renamed call its old name with name=. {_PATCH}")
        else:
            yield Difference(
                "warning", f"{message}.", f"That is harmless if you meant to remove it. {_PATCH}"
            )
    if waits:
        instead = f" It goes on to {_listed(new)}." if new else ""
        message = f"the code no longer asks for its open wait {_listed(_in_order(waits))}"
        yield Difference("warning", f"{message}, which would be abandoned.{instead}", _PATCH)


def _in_order(entries: list[Entry]) -> list[str]:
    return [e["name"] for e in sorted(entries, key=lambda e: (e.get("n", float("inf")), e["name"]))]


def _listed(names: Iterable[str]) -> str:
    quoted = [f'"{name}"' for name in names]
    return ", ".join(quoted[:5]) + (f" and {len(quoted) - 5:,} more" if len(quoted) > 5 else "")
