"""Automatic names: a stem and a count, which all of a pass's tasks share.

After a retry the tasks may ask in another order, and one would be given another's result. So the pass that
fails pins the names at risk, each to its origin: a task, and which of that task's calls of the stem it was.
"""

from collections import Counter
from collections.abc import Iterator

from ..protocol.records import Entry, Record
from .branches import Branch

PINS = "rdurable.names#{}"  # the journal entries that hold them


class Names:
    __slots__ = ("_calls", "_counts", "_pinned", "given", "pins")

    def __init__(self, record: Record, journal: dict[str, Entry]) -> None:
        self.given: dict[str, Branch] = {}
        self.pins: dict[str, str] = {}  # by origin
        for part in range(record.get("pinned", 0)):
            if entry := journal.get(PINS.format(part)):
                self.pins.update(entry.get("pins", ()))
        self._pinned = frozenset(self.pins.values())
        self._counts: dict[str, int] = {}
        self._calls: dict[tuple[str, str], int] = {}

    def next(self, branch: Branch, stem: str) -> str:
        name = None
        if self.pins:
            call = self._calls[branch.path, stem] = self._calls.get((branch.path, stem), 0) + 1
            name = self.pins.get(_origin(branch, stem, call))
        while name is None:
            count = self._counts[stem] = self._counts.get(stem, 0) + 1
            if (name := f"{stem}#{count}") in self._pinned:
                name = None
        self.given[name] = branch
        return name

    def by_stem(self) -> dict[str, list[str]]:
        stems: dict[str, list[str]] = {}
        for name in self.given:
            stems.setdefault(name.rpartition("#")[0], []).append(name)
        return stems

    def origins(self, stem: str, names: list[str]) -> Iterator[tuple[str, str]]:
        """Pair each name of a stem, in the order given, with its origin."""
        calls: Counter[str] = Counter()
        for name in names:
            branch = self.given[name]
            calls[branch.path] += 1
            yield _origin(branch, stem, calls[branch.path]), name


def _origin(branch: Branch, stem: str, call: int) -> str:
    return f"{branch.path}|{call}|{stem}"
