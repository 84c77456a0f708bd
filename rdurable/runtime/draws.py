"""The values of `ctx.random()` and `ctx.uuid4()`.

All tasks draw from one sequence, so a value depends on the order in which they run. If a retry could change
that, the pass that fails pins each value to its origin, as it does names. From then on a new value is made
from its origin alone.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from hashlib import blake2b
from random import Random
from typing import NamedTuple

from ..protocol.records import Record
from .branches import Branch, TrackingLoop
from .names import origin
from .outcomes import Outcomes
from .seen import Seen

_PINNED = "draws"  # the pin that says that draws are pinned. Any other has an origin as its key.
_FRACTION_BITS, _UUID_BITS = 53, 128


class Spell(NamedTuple):
    """Draws of one size that one task made in a row."""

    branch: Branch
    seen: Seen
    position: int
    size: int
    values: list[int]


class Draws:
    __slots__ = ("_counts", "_loop", "_outcomes", "_pins", "_record", "_sequence", "spells")

    def __init__(self, record: Record, loop: TrackingLoop, outcomes: Outcomes, pins: dict[str, str]) -> None:
        self._record, self._loop, self._outcomes, self._pins = record, loop, outcomes, pins
        self._sequence: Random | None = None
        self._counts: dict[tuple[str, int], int] = {}
        self.spells: list[Spell] = []  # of the draws from the shared sequence

    def fraction(self) -> float:
        scale = 1 << _FRACTION_BITS
        return self._draw(_FRACTION_BITS, lambda sequence: int(sequence.random() * scale)) / scale

    def bits(self) -> int:
        return self._draw(_UUID_BITS, lambda sequence: sequence.getrandbits(_UUID_BITS))

    def _seed(self) -> str:
        return f"{self._record['stamp']}|{self._record['generation']}|{self._record['id']}"

    def _draw(self, size: int, take: Callable[[Random], int]) -> int:
        branch = self._loop.branch
        if _PINNED in self._pins:
            return self._by_origin(branch, size)
        self._sequence = self._sequence or Random(self._seed())
        spell = Spell(branch, branch.seen, self._outcomes.position, size, [])
        if not self.spells or self.spells[-1][:-1] != spell[:-1]:
            self.spells.append(spell)
        value = take(self._sequence)
        self.spells[-1].values.append(value)
        return value

    def _by_origin(self, branch: Branch, size: int) -> int:
        count = self._counts[branch.path, size] = self._counts.get((branch.path, size), 0) + 1
        key = origin(branch, _stem(size), count)
        if pinned := self._pins.get(key):
            return int(pinned, 16)
        digest = blake2b(f"{self._seed()}|{key}".encode(), digest_size=_UUID_BITS // 8).digest()
        return int.from_bytes(digest) >> (_UUID_BITS - size)

    def pins(self, leaving_out: set[Seen]) -> Iterator[tuple[str, str]]:
        """Pair each draw's origin with its value, apart from the draws that were made at these points."""
        yield _PINNED, "by origin"
        counts: Counter[tuple[str, int]] = Counter()
        for branch, seen, _, size, values in self.spells:
            for value in values:
                counts[branch.path, size] += 1
                if seen not in leaving_out:
                    yield origin(branch, _stem(size), counts[branch.path, size]), f"{value:x}"


def _stem(size: int) -> str:
    return f"<{size} bits>"  # no step's stem begins with a bracket
