"""The journal names that a pass has taken. An automatic one is a stem and a count, which all tasks share.

After a retry the tasks may ask in another order, and one would be given another's result. So the pass that
fails pins the names at risk, each to its origin: a task, and which of that task's calls of the stem it was.
"""

from collections import Counter
from collections.abc import Container, Iterator

from ..model.errors import DuplicateStepError
from ..protocol.records import Entry, Record
from .branches import Branch

PINS = "rdurable.names#{}"  # the journal entries that hold them


class Names:
    __slots__ = ("_calls", "_counts", "_pinned", "_run_id", "automatic", "numbers", "pins")

    def __init__(self, record: Record, journal: dict[str, Entry]) -> None:
        self._run_id = record["id"]
        self.numbers: dict[str, int] = {}  # every name taken, with its outcome's number, or 0 until delivered
        self.automatic: dict[str, Branch] = {}  # the automatic names, each with the task that took it
        self.pins: dict[str, str] = {}  # by origin
        self._pinned: Container[str] = ()
        if "pinned" in record:
            for part in range(record["pinned"]):
                if entry := journal.get(PINS.format(part)):
                    self.pins.update(entry.get("pins", ()))
            self._pinned = frozenset(self.pins.values())
        self._counts: dict[str, int] = {}
        self._calls: dict[tuple[str, str], int] = {}

    def take(self, name: str) -> None:
        if name in self.numbers:
            raise DuplicateStepError(
                f'run {self._run_id} already has a step named "{name}". '
                f'In a loop, put the item in the name: ctx.step(f"{name}-{{i}}", ...).'
            )
        self.numbers[name] = 0

    def next(self, branch: Branch, stem: str) -> str:
        """Give the stem's next automatic name, for the caller to take."""
        name = None
        if self.pins:
            call = self._calls[branch.path, stem] = self._calls.get((branch.path, stem), 0) + 1
            name = self.pins.get(origin(branch, stem, call))
        while name is None:
            count = self._counts[stem] = self._counts.get(stem, 0) + 1
            if (name := f"{stem}#{count}") in self._pinned:
                name = None
        self.automatic[name] = branch
        return name

    def by_stem(self) -> dict[str, list[str]]:
        stems: dict[str, list[str]] = {}
        for name in self.automatic:
            stems.setdefault(name.rpartition("#")[0], []).append(name)
        return stems

    def origins(self, stem: str, names: list[str]) -> Iterator[tuple[str, str]]:
        """Pair each name of a stem, in the order given, with its origin."""
        calls: Counter[str] = Counter()
        for name in names:
            branch = self.automatic[name]
            calls[branch.path] += 1
            yield origin(branch, stem, calls[branch.path]), name


def origin(branch: Branch, stem: str, call: int) -> str:
    return f"{branch.path}|{call}|{stem}"
