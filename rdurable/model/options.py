"""The small value objects that configure a workflow, a run or a step."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, TypedDict

from .bounds import MAX_ID, MAX_NAME, check_text
from .durations import Duration, Moment, to_ms

_RATE = re.compile(r"\s*([0-9][0-9,_]*)\s*/\s*(.+)")


def check_count(value: object, what: str, least: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{what} must be a whole number, not {value!r}.")
    if not least <= value <= 10**9:
        raise ValueError(f"{what} must be from {least} to 1,000,000,000, not {value}.")
    return value


def did_you_mean(name: str, known: Iterable[str]) -> str:
    near = get_close_matches(name, known, 2)
    return f" Did you mean {' or '.join(map(repr, sorted(near)))}?" if near else ""


def present(**values: Any) -> dict[str, Any]:
    """Leave out what is None, since Lua would read JSON's null as true."""
    return {key: value for key, value in values.items() if value is not None}


@dataclass(frozen=True)
class Budget:
    """Bounds on a run: time since its creation, children started, and levels of descendants."""

    wall: Duration | None = None
    children: int | None = None
    depth: int | None = None
    spec: dict[str, int] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        spec = present(
            wall=None if self.wall is None else to_ms(self.wall, "wall"),
            max_children=None if self.children is None else check_count(self.children, "children", 0),
            depth=None if self.depth is None else check_count(self.depth, "depth", 0),
        )
        object.__setattr__(self, "spec", spec)


@dataclass(frozen=True)
class Limit:
    """How many attempts may run at once, or begin per period, across all workers."""

    name: str
    concurrency: int | None = None
    rate: str | None = None
    for_key: str | None = field(default=None, kw_only=True)  # set by `key`
    spec: dict[str, int] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_text(self.name, "a limit's name", MAX_NAME)
        if self.for_key is not None:
            check_text(self.for_key, "a limit's key", MAX_ID)
        spec = {}
        if self.concurrency is not None:
            spec["concurrency"] = check_count(self.concurrency, "concurrency", 1)
        if self.rate is not None:
            match = _RATE.fullmatch(self.rate) if isinstance(self.rate, str) else None
            if not match:
                raise ValueError(f'invalid rate: {self.rate!r}. Write a count and a period, like "100/1m".')
            count, period = match.groups()
            spec["count"] = check_count(int(count.replace(",", "")), "a rate's count", 1)
            spec["period"] = to_ms(f"1{period}" if period[0].isalpha() else period, "rate")
            if not spec["period"]:
                raise ValueError(f"invalid rate: {self.rate!r}. The period must be longer than 0.")
        if not spec:
            raise ValueError(f'Limit("{self.name}") limits nothing. Give it concurrency=, rate= or both.')
        object.__setattr__(self, "spec", spec)

    def key(self, key: str) -> "Limit":
        """Give the limit that this key, such as a tenant, has all to itself."""
        if self.for_key is not None:
            raise TypeError(f'limit "{self.name}" already has the key {self.for_key!r}. Give it only one.')
        return replace(self, for_key=check_text(key, "a limit's key", MAX_ID))


@dataclass(frozen=True)
class Debounce:
    """Start one run, with the last payload, once an event has been quiet for `wait`."""

    wait: Duration
    spec: dict[str, int] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "spec", {"wait": to_ms(self.wait, "Debounce")})


@dataclass(frozen=True)
class Batch:
    """Start one run with a list of payloads: `size` of them, or those that came in `wait`."""

    size: int
    wait: Duration
    spec: dict[str, int] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        spec = {"size": check_count(self.size, "a batch's size", 1), "wait": to_ms(self.wait, "Batch")}
        object.__setattr__(self, "spec", spec)


class StartOptions(TypedDict, total=False):
    """Options of a start. An engine also takes `run_id` and `if_exists`, and a child `run_id`."""

    start_at: Moment | None
    delay: Duration | None
    tags: Iterable[str] | None
    inherit_tags: bool
    priority: int
    fair_key: str | None
    metadata: Mapping[str, str] | None
    budget: Budget | None


def budget_spec(budget: Budget | None) -> dict[str, int]:
    if budget is not None and not isinstance(budget, Budget):
        raise TypeError(f'budget must be a Budget, like Budget(wall="1h"), not {type(budget).__name__}.')
    return budget.spec if budget else {}
