"""What a retry must discard, worked out by the pass that ends the run. lua/ops/retry.lua applies it."""

from collections.abc import Iterable, Iterator

from ..protocol.commands import Command, PinNames, RetryPlan, RetryVerdicts
from .branches import News, all_within
from .causes import Failure
from .names import PINS
from .passes import Pass

_PART_ITEMS, _PART_CHARACTERS = 200, 16_000


def plan_commands(run: Pass, failures: list[Failure], cut: int) -> Iterator[Command]:
    """`failures` are those that ended the run, and `cut` is the first outcome that may be discarded."""
    causes = run.retry.causes
    ending = {failure.news for failure in failures}
    clean_up = _calls_after(ending, causes.after)
    undone = _undone(run)
    again = clean_up | undone | {name for failure in failures for name in failure.entries}
    again |= {part for part, whole in causes.parts.items() if whole in again}

    # A failure stays only if a call that is kept was made because of it.
    dealt_with = all_within(seen for name, seen in causes.after.items() if name not in again)
    loose = [failure for failure in causes.failures if failure.news not in dealt_with]
    keep = set(causes.unsuccessful) - again - {name for failure in loose for name in failure.entries}

    verdicts = dict.fromkeys(sorted(keep), "keep") | dict.fromkeys(sorted(again), "again")
    for part in _parts(verdicts.items()):
        yield RetryVerdicts(part)
    delayed = bool(undone or all_within(run.loop.handed_over) & ending.union(each.news for each in loose))
    pins = list(_parts(_pins(run, again, clean_up, delayed, cut).items()))
    for index, part in enumerate(pins):
        yield PinNames(PINS.format(index), part)
    yield RetryPlan(cut, len(pins))


def _calls_after(failures: set[News], calls: dict[str, News]) -> set[str]:
    """The calls that were made by code which had seen any of these failures."""
    telling = set(failures)
    for news in sorted(all_within(calls.values()), key=lambda news: news.order):
        if not telling.isdisjoint(news.sources):
            telling.add(news)
    return {name for name, seen in calls.items() if seen in telling}


def _undone(run: Pass) -> set[str]:
    """The undos that took effect, what they undid, and the approvals that were given in view of that."""
    if not run.retry.undos:
        return set()
    done, numbers = run.retry.undos.done, run.names.numbers
    targets = {undo.undoes for undo in done if undo.undoes and undo.undoes in numbers}
    items = {name for name in numbers if name.endswith("]") and name.rpartition("[")[0] in targets}
    undone = targets | items
    # An undo that names no step and follows none can only be meant for what came after it.
    if starts := [undo.noted_at for undo in done if not undo.undoes]:
        start = min(starts)
        undone |= {name for name, number in numbers.items() if number >= start}
    if first := min(filter(None, map(numbers.get, undone)), default=0):
        undone |= {name for name, step_number in run.retry.causes.approvals.items() if step_number >= first}
    return undone | {undo.name for undo in done}


def _pins(run: Pass, again: set[str], clean_up: set[str], delayed: bool, cut: int) -> dict[str, str]:
    """Pin each stem of which the retry could give a kept name to another task.

    That can happen if clean-up took a count before it, or if its task will now be `delayed` by new work.
    """
    pins = dict(run.names.pins)
    for stem, names in run.names.by_stem().items():
        if len({run.names.automatic[name].path for name in names}) == 1:
            continue
        shifted = delayed
        for name in names:
            shifted = shifted or name in clean_up
            begun = name in run.awaited or name in run.journal
            if shifted and name not in again and (run.names.numbers[name] >= cut or begun):
                pins.update(run.names.origins(stem, names))
                break
    return pins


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
