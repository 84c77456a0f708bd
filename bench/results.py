"""The figures of every round, their medians, and the targets held against them."""

import operator
import statistics
import sys
import time
from dataclasses import dataclass, field

from bench.workloads import Figures

_RELATIONS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge, ">": operator.gt}


@dataclass
class Results:
    """Figures are named `subject.workload.figure`, such as `restate.warm.p50`."""

    rounds: dict[str, list[float]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic)

    def add(self, name: str, figures: Figures) -> None:
        for figure, value in figures.items():
            self.rounds.setdefault(f"{name}.{figure}", []).append(value)
        self.say(f"{name}: " + ", ".join(f"{k} {number(v)}" for k, v in figures.items()))

    def fail(self, name: str) -> None:
        self.failures.append(name)
        self.say(f"{name}: FAILED")

    def say(self, text: str) -> None:
        print(f"[{time.monotonic() - self.began:4.0f} s] {text}", file=sys.stderr)

    def median(self, name: str) -> float | None:
        return statistics.median(self.rounds[name]) if name in self.rounds else None

    def paired_ratio(self, name: str, base: str) -> float | None:
        """The median of the rounds' ratios. There is none if a round lacks one of the two."""
        ours, theirs = self.rounds.get(name, []), self.rounds.get(base, [])
        if not ours or len(ours) != len(theirs) or min(theirs) <= 0:
            return None
        return statistics.median(one / other for one, other in zip(ours, theirs, strict=True))


@dataclass(frozen=True)
class Target:
    """A bound on a figure or, with `base`, on its ratio to the figure of that name."""

    relation: str
    bound: float
    base: str | None = None
    base_label: str = ""

    def cells(self, value: float | None, results: Results) -> list[str]:
        """The target in words, the ratio, and the verdict."""
        if self.base:
            base = results.median(self.base)
            value = value / base if value is not None and base and base > 0 else None
        return self._judge(value)

    def paired_cells(self, name: str, results: Results) -> list[str]:
        """The same for the figure of this name, with the ratio taken in each round."""
        return self._judge(results.paired_ratio(name, self.base) if self.base else results.median(name))

    def _judge(self, value: float | None) -> list[str]:
        words = f"{self.relation} {self.bound:,g}"
        ratio = ""
        if self.base:
            words += f" \N{MULTIPLICATION SIGN} {self.base_label}"
            ratio = "" if value is None else f"{value:.2f}"
        if value is None:
            return [words, ratio, "not measured"]
        met = _RELATIONS[self.relation](value, self.bound)
        return [words, ratio, "met" if met else "**missed**"]


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
