"""What a task has seen: the failures and the completed steps that came before its present point.

A set for each call would grow too large, so each point only refers to those just before it.
"""

import heapq
from collections.abc import Iterable
from itertools import count

_orders = count()


class Seen:
    """A failure, a step's completion, a task's start, or the point where a task heard from another."""

    __slots__ = ("order", "sources", "step")

    def __init__(self, sources: tuple["Seen", ...] = (), step: str | None = None) -> None:
        self.sources = sources
        self.step = step  # the step, child, map or entity call that completed here
        self.order = next(_orders)


NOTHING = Seen()


def all_within(points: Iterable[Seen]) -> set[Seen]:
    """These, and all that came before them."""
    found, todo = set(), list(points)
    while todo:
        if (each := todo.pop()) not in found:
            found.add(each)
            todo += each.sources
    return found


class History:
    """All that came before some points, to be followed forwards."""

    def __init__(self, points: Iterable[Seen]) -> None:
        self.points = sorted(all_within(points), key=lambda point: point.order)

    def since(self, starts: Iterable[Seen]) -> set[Seen]:
        """These, and the points that have seen any of them."""
        found = set(starts)
        for point in self.points if found else ():
            if not found.isdisjoint(point.sources):
                found.add(point)
        return found


def last_steps(seen: Seen) -> list[str]:
    """The steps in view that no other step in view came after. After a `gather` there are several."""
    steps = []
    todo, met, uncovered = [(-seen.order, seen)], {seen}, {seen}
    while uncovered:
        _, point = heapq.heappop(todo)  # the latest, so all that came after it have had their turn
        is_last = point in uncovered
        uncovered.discard(point)
        if is_last and point.step:
            steps.append(point.step)
        for source in point.sources:
            if source not in met:
                met.add(source)
                uncovered.add(source)
                heapq.heappush(todo, (-source.order, source))
            if point.step or not is_last:
                uncovered.discard(source)
    return steps
