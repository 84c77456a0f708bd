"""Replays a history against a workflow's code with no server, and says where the two part ways.

Only outcomes that the run's code had already been given are delivered, so `ctx.is_replaying` stays true
throughout: no step runs, and nothing is logged.
"""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from ..model import codec
from ..model.errors import PayloadError, ReplayMismatchError, StoreFormatError
from ..model.minted import hide
from ..model.settings import Settings
from ..protocol.commands import ContinueAsNew, Ending, Finish
from ..protocol.records import FINAL, VOID, Entry, Record
from .body import run_body
from .calls import Call
from .definitions import Workflow
from .passes import Pass

_MOST_GUESSES = 50
_GIVE_NOTHING = ("sleep", "value", "publish")
_INTERNAL = (f"{Path(__file__).parents[1]}/", f"{Path(traceback.__file__).parent}/asyncio/")

_NEW_VERSION = "Or raise version=, and serve the old version too until its runs have ended."
_PATCH = f'Put the change under `if await ctx.patched("some-id"):`. {_NEW_VERSION}'
_RENAME = f"If a call was renamed, give it its old name with name=. {_PATCH}"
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


class _Rehearsal(Pass):
    """A pass that abandons nothing, and keeps its first fault with the line of the workflow behind it."""

    def __init__(self, workflow: Workflow[Any, Any], history: History, settings: Settings) -> None:
        record: Record = {**history.record, "passes": 0}
        seen = record["seen"]
        if "cancel" in record and record["cancel"].get("n", 0) > seen:
            record["cancel"] = {"reason": ""}
        entries = [
            cast(Entry, {**e, "status": "UNSEEN"}) if _is_unseen(e, seen) else e for e in history.entries
        ]
        super().__init__(workflow, record, entries, settings)
        self._abandons_unreached = False
        self.fault: BaseException | None = None
        self.where = ""
        self.begin(run_body(self, history.input))

    def pause(self, error: BaseException) -> None:
        if not self.ending and not self.loop.closed:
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

    def guess(self, call: Call, unreached: list[Entry]) -> bool:
        """Make up a new call's result, and tell whether the real one is sure to be the same."""
        entry: Entry = {"name": call.name, "kind": call.kind, "status": "COMPLETED", "ended": self.now}
        step = call.step
        sure = not step or step.type is type(None) or not step.keeps_result
        if step and not sure:
            # If the step was only renamed, its old result is the next of those that nothing asked for.
            old = next((each for each in unreached if each["kind"] == "step" and "output" in each), None)
            if old and not _misfit(old["output"], step.type):
                entry["output"] = old["output"]
        if step and "output" not in entry:
            step.keeps_result = False
        self.receive({**entry, "n": self.outcomes.position})
        self.advance()
        return sure


def _misfit(text: str, type: Any) -> PayloadError | None:
    try:
        codec.decode(text, type)
    except PayloadError as misfit:
        return misfit
    return None


def _is_unseen(entry: Entry, seen: int) -> bool:
    return entry["status"] in FINAL and entry["n"] > seen


def compare(workflow: Workflow[Any, Any], history: History, settings: Settings) -> list[Difference]:
    """Give what this code would do differently. Call it from a thread with no running task."""
    record = history.record
    recorded_error = codec.decode(history.error)["type"] if "ended" in record and history.error else None
    try:
        workflow.arguments(history.input)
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
    unreached = [e for e in history.entries if e["status"] not in VOID and e["name"] not in run.names.numbers]
    unreached.sort(key=lambda entry: (entry.get("n", float("inf")), entry["name"]))
    # A new call ahead of recorded ones hides what follows it, so guess its result and look further.
    guessed: list[str] = []
    inserted: list[str] = []
    sure = True
    while unreached and not run.over and len(guessed) < _MOST_GUESSES and (call := _guessable(run)):
        sure = run.guess(call, unreached) and sure
        guessed.append(call.name)
        if len(left := [entry for entry in unreached if entry["name"] not in run.names.numbers]) < len(
            unreached
        ):
            unreached, inserted = left, guessed[:]
    ending = run.ending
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
            f"{_listed(entry['name'] for entry in unreached)} could not be checked.",
            _RENAME,
        )
    else:
        stops = [call.name for call in run.new_calls() if not call.step]
        yield from _unreached(unreached, inserted or guessed[:1], stops)
        if inserted and not unreached:
            message = f"it would go back to run the new {_listed(inserted)}, though it is past that point."
            yield _shifted(Difference("warning", message, _PATCH), inserted)


def _guessable(run: _Rehearsal) -> Call | None:
    for call in run.new_calls():
        # A sleep beside other waits may be their timeout.
        if call.step or (call.kind in _GIVE_NOTHING and (call.kind != "sleep" or len(run.awaited) == 1)):
            return call
    return None


def _fault(run: _Rehearsal, fault: BaseException) -> Difference:
    text = _anonymous(run, str(fault))
    message = f"{text.rstrip('.')}{run.where}"
    if isinstance(fault, StoreFormatError):
        return Difference("breaks", message, "The stored history is damaged, whatever the code.", fault)
    if isinstance(fault, ReplayMismatchError):
        message, _, fix = text.rpartition(". ")
        return Difference("breaks", f"{message}{run.where}", f"{fix} {_NEW_VERSION}", fault)
    if isinstance(fault, PayloadError) and not fault.__traceback__:
        return Difference("breaks", message, _REFIT, fault)
    return Difference("breaks", f"replaying it raises {type(fault).__name__}: {message}", _PATCH, fault)


def _anonymous(run: _Rehearsal, text: str) -> str:
    """Without the run's id, one mistake reads the same for every run that it hits."""
    named = f"run {run.record['id']} "
    return text.replace(f" of {named}", " ").replace(named, "it ")


def _other_ending(
    run: _Rehearsal, history: History, ending: Ending | None, recorded_error: str | None
) -> Difference | None:
    ended = history.record.get("ended")
    if ending is None:
        if ended == "completed":
            message = f"it had completed here, but would now go on to {_listed(run.awaited)}."
            return Difference("warning", message, _PATCH)
        return None
    if isinstance(ending, Finish):
        outcome, text = str(ending.status), ending.text
    else:
        outcome, text = "continue as new" if isinstance(ending, ContinueAsNew) else ending.error, ""
    if outcome == "failed":
        error = codec.decode(text)
        if error["type"] == recorded_error:
            return None
        message = f"it would fail with {error['type']}: {_anonymous(run, error['message'])}"
        return Difference("breaks", message, _PATCH)
    if not ended:
        verb = {"completed": "complete", "cancelled": "end as cancelled"}.get(outcome, outcome)
        return Difference("warning", f"it would {verb} as soon as it wakes.", _PATCH)
    if ended == "completed" and not (outcome == ended and _same(run, text, history.output or "null")):
        now = f"give {text[:200]}" if outcome == ended else outcome
        return Difference("warning", f"it gave {(history.output or '')[:200]}, but would now {now}.", _PATCH)
    return None


def _same(run: _Rehearsal, new: str, old: str) -> bool:
    with suppress(PayloadError):  # read as its type, a set is equal in any order
        kind = run.workflow.output_type
        return new == old or bool(codec.decode(new, kind) == codec.decode(old, kind))
    return False


def _open_calls(run: _Rehearsal, history: History) -> Iterator[Difference]:
    """Look at the calls that the code is left waiting for."""
    for entry in history.entries:
        if not (call := run.awaited.get(name := entry["name"])) or entry["status"] in VOID:
            continue
        if call.step and call.step.keeps_result and entry["status"] == "COMPLETED":
            if misfit := _misfit(entry["output"], call.step.type):
                message = f'the recorded result of step "{name}" no longer fits its type: {misfit}'
                yield Difference("breaks", message, _REFIT, misfit)
        elif call.entry and call.kind in ("signal", "event", "update", "request") and "open" in entry:
            if (old := _awaits(entry)) != (new := _awaits(call.entry)):
                yield Difference(
                    "warning",
                    f'its open wait "{name}" would go on waiting for {old}, not for {new}.',
                    "Give the wait a new name= to have such runs open it afresh.",
                )


def _awaits(entry: Entry) -> str:
    match = dict(sorted(codec.decode(entry.get("match", "{}")).items()))
    return f"{entry['kind']} {entry['about']}" + (f" matching {match}" if match else "")


def _unreached(entries: list[Entry], does: list[str], stops: list[str]) -> Iterator[Difference]:
    """`does` names the new calls that the code would make on its way, and `stops` the new waits."""
    waits = [entry["name"] for entry in entries if "open" in entry and entry["kind"] != "step"]
    done = [entry["name"] for entry in entries if "open" not in entry or entry["kind"] == "step"]
    without = f"without asking for the recorded {_listed(done)}."
    if done and does:
        message = f"it would run the new {_listed(does)} {without} If that is a rename, it is done again."
        yield _shifted(Difference("warning", message, _RENAME), does)
    elif done and stops:
        yield Difference("warning", f"it would stop at the new wait {_listed(stops)} {without}", _RENAME)
    elif done:
        harmless = f"That is harmless if you meant to remove it. {_PATCH}"
        yield _shifted(Difference("warning", f"it would go on {without}", harmless), done)
    if waits:
        message = f"the code does not reach its open wait {_listed(waits)}, which would be abandoned"
        instead = f" for {_listed(does or stops)}" if (does or stops) and not done else ""
        yield Difference("warning", f"{message}{instead}.", _PATCH if done or not instead else _RENAME)


def _shifted(difference: Difference, names: list[str]) -> Difference:
    """The name that is new or left over is the last of its count, wherever the edit was."""
    for name in names:
        stem, _, count = name.rpartition("#")
        if stem and count.isdecimal() and count != "1":
            return difference._replace(
                message=f'{difference.message} "{stem}" is counted, so adding or removing an earlier one '
                "gives each later call another's record, and one may be done twice.",
                fix=f"Give an added call a name= of its own. {_PATCH}",
            )
    return difference


def _listed(names: Iterable[str]) -> str:
    quoted = [f'"{name}"' for name in names]
    return ", ".join(quoted[:5]) + (f" and {len(quoted) - 5:,} more" if len(quoted) > 5 else "")
