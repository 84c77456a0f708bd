"""Tells a caller which partitions were left out of the answers that it got."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listeners: ContextVar[tuple[set[int], ...]] = ContextVar("rdurable missing partitions", default=())


@contextmanager
def noting_missing() -> Iterator[set[int]]:
    """Gives a set that gathers the partitions left out in this block, and in the tasks that it starts."""
    missing: set[int] = set()
    token = _listeners.set((*_listeners.get(), missing))
    try:
        yield missing
    finally:
        _listeners.reset(token)


def missing_so_far() -> list[int]:
    """What the innermost `noting_missing` has gathered."""
    listeners = _listeners.get()
    return sorted(listeners[-1]) if listeners else []


def is_noted(partition: int) -> bool:
    """Whether a caller has been told already that this partition is missing."""
    return any(partition in missing for missing in _listeners.get())


def note_missing(partitions: Collection[int]) -> None:
    """Where nothing listens, it goes to the log."""
    for missing in _listeners.get():
        missing.update(partitions)
    if not _listeners.get():
        logging.getLogger("rdurable.store").warning("%s", left_out(partitions))


def named(partitions: Collection[int]) -> str:
    return f"partition{'s' if len(partitions) > 1 else ''} {', '.join(map(str, sorted(partitions)))}"


def left_out(partitions: Collection[int]) -> str:
    return f"Redis did not answer for {named(partitions)}, so what lives there is left out."
