"""What a retry must discard, worked out by the pass that ends the run. lua/ops/retry.lua applies it."""

from collections import Counter
from collections.abc import Iterable, Iterator

from ..protocol.commands import Command, PinNames, RetryPlan, RetryVerdicts
from .causes import Failure
from .loop import log
from .names import PINS
from .passes import Pass
from .seen import History, Seen, all_within

_PART_ITEMS, _PART_CHARACTERS = 200, 16_000


def plan_commands(run: Pass, failures: list[Failure], cut: int) -> Iterator[Command]:
    """`failures` are those that ended the run, and `cut` is the first outcome that may be discarded."""
    causes = run.retry.causes
    history = History(
        [*causes.after.values(), *run.loop.handed_over, *(s.seen for s in run.retry.draws.spells)]
    )
    clean_up = history.since(failure.news for failure in failures)
    undone = _undone(run, history)
    void = clean_up | history.since(_results(run, history, undone))  # the retry will not come by these points
    again = undone | _entries(failures) | {name for name, seen in causes.after.items() if seen in void}
    reported = [] if _entries(failures) or run.retry.cancelled else _reported(run, failures, again, void)
    again |= _entries(reported)
    again |= {part for part, whole in causes.parts.items() if whole in again}
    first = min([cut, *(failure.number for failure in reported)])

    # A failure stays only if a call that is kept was made because of it.
    dealt_with = all_within(seen for name, seen in causes.after.items() if name not in again)
    loose = [each for each in causes.failures if each.news not in dealt_with and not each.defaulted]
    keep = causes.unsuccessful.keys() - again - _entries(loose)
    verdicts = dict.fromkeys(sorted(keep), "keep") | dict.fromkeys(sorted(again), "again")
    for part in _parts(verdicts.items()):
        yield RetryVerdicts(part)

    # A task that must do new work before it makes room, as at a lock, holds up those that are kept.
    blocked = not run.loop.handed_over.isdisjoint(
        void | history.since(each.news for each in loose + reported)
    )
    pins = list(_parts(_name_pins(run, again, clean_up, first, blocked, bool(undone)).items()))
    if _draws_may_shift(run, void, first, blocked):
        pins += _parts(
            run.retry.draws.pins(leaving_out=clean_up)
        )  # apart, so that they count only once retried
    for index, part in enumerate(pins):
        yield PinNames(PINS.format(index), part)
    yield RetryPlan(cut, len(pins), first)


def _entries(failures: list[Failure]) -> set[str]:
    return {name for failure in failures for name in failure.entries}


def _undone(run: Pass, history: History) -> set[str]:
    """The undos that took effect, and what they undid."""
    if not (undos := run.retry.undos):
        return set()
    numbers, after = run.names.numbers, run.retry.causes.after
    undone: set[str] = set()
    early, unnamed = [], Counter(undo.follows for undo in undos.done if not undo.named)
    for undo in undos.done:
        steps = undos.steps_of(undo)
        undone.update(step for step in steps if step in numbers)
        if not steps:
            early.append(undo)
        elif not undo.named and len(steps) > unnamed[undo.follows]:
            log.warning(
                "run %r: %s follows %d steps that ran side by side, and a retry will repeat them all. "
                "If it undoes only some, note it with step=.", run.record["id"], undo.name, len(steps),
            )  # fmt: skip
    undone |= {name for name in numbers if name.endswith("]") and name.rpartition("[")[0] in undone}
    # An undo that names no step and follows none can only be meant for what its task went on to do.
    if early:
        start, theirs = min(undo.noted_at for undo in early), history.since(undo.task_start for undo in early)
        undone |= {name for name, seen in after.items() if seen in theirs and numbers[name] >= start}
    return undone | {undo.name for undo in undos.done}


def _results(run: Pass, history: History, names: set[str]) -> Iterator[Seen]:
    """The points where tasks were given the outcomes of these steps."""
    yield from (point for point in history.points if point.step in names)
    yield from (each.news for each in run.retry.causes.failures if not names.isdisjoint(each.entries))


def _reported(run: Pass, ending: list[Failure], again: set[str], void: set[Seen]) -> list[Failure]:
    """The failures that the code is taken to have reported, when it raised an error that has no cause.

    A failure is left out if its success could repeat an effect: if its handler ran a fallback, or if the new
    work could take an automatic name or a draw from what is kept.
    """
    causes, deliberate = run.retry.causes, any(failure.deliberate for failure in ending)
    failed = {name for name, status in causes.unsuccessful.items() if status == "FAILED"}
    kept = {name: seen for name, seen in causes.after.items() if name not in again and name not in failed}
    followed = all_within(kept.values())
    fixed = all_within(
        [seen for name, seen in kept.items() if name in run.names.automatic or _is_automatic_part(run, name)]
        + [spell.seen for spell in run.retry.draws.spells if spell.seen not in void]
    )
    fixed.update(
        each.news for name, handled in causes.in_handlers.items() if name in kept for each in handled
    )

    def may_run_again(failure: Failure) -> bool:
        is_error = not failed.isdisjoint(failure.entries)  # and not a timeout
        if failure.news in fixed:
            return False
        return (deliberate and is_error) if failure.news in followed else (deliberate or is_error)

    # Several failures may stand for one entry, as do a map's and its item's.
    staying = _entries([failure for failure in causes.failures if not may_run_again(failure)])
    return [each for each in causes.failures if each.entries and staying.isdisjoint(each.entries)]


def _is_automatic_part(run: Pass, name: str) -> bool:
    return name.endswith("]") and name.rpartition("[")[0] in run.names.automatic


def _name_pins(
    run: Pass, again: set[str], clean_up: set[Seen], cut: int, blocked: bool, undid: bool
) -> dict[str, str]:
    """Pin each stem of which the retry could give a kept name to another task.

    That can happen if clean-up took a count before it, or if its task will now be delayed by new work.
    """
    pins, after = dict(run.names.pins), run.retry.causes.after
    for stem, names in run.names.by_stem().items():
        shared = len({run.names.automatic[name].path for name in names}) > 1
        shifted = blocked or (shared and undid)  # the task that blocks may not have come to this stem yet
        for name in names:
            shifted = shifted or (shared and after.get(name) in clean_up)
            begun = shared and (name in run.awaited or name in run.journal)
            if shifted and name not in again and (run.names.numbers[name] >= cut or begun):
                pins.update(run.names.origins(stem, names))
                break
    return pins


def _draws_may_shift(run: Pass, void: set[Seen], cut: int, blocked: bool) -> bool:
    """Tell whether the retry could come to a kept draw at another place in the sequence."""
    shifted = False
    for spell in run.retry.draws.spells:
        if spell.seen in void:
            shifted = True
        elif shifted or (blocked and spell.position >= cut):
            return True
    return False


def _parts(pairs: Iterable[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    part: list[tuple[str, str]] = []
    size = 0
    for pair in pairs:
        part.append(pair)
        size += len(pair[0]) + len(pair[1])
        if len(part) == _PART_ITEMS or size >= _PART_CHARACTERS:
            yield part
            part, size = [], 0
    if part:
        yield part
