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


@dataclass(frozen=True)
class Target:
    """A bound on a figure or, with `base`, on its ratio to the figure of that name."""

    relation: str
    bound: float
    base: str | None = None
    base_label: str = ""

    def cells(self, value: float | None, results: Results) -> list[str]:
        """The target in words, the ratio, and the verdict."""
        words = f"{self.relation} {self.bound:,g}"
        ratio = ""
        if self.base:
            words += f" \N{MULTIPLICATION SIGN} {self.base_label}"
            base = results.median(self.base)
            value = value / base if value is not None and base and base > 0 else None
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
