"""The failures that a pass has met, the exceptions that stand for them, and the calls that followed them.

Nothing is written into an exception: it may be the user's, and may outlive the pass.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .branches import Branch, News, Seen


class Failure(NamedTuple):
    news: News
    number: int  # of the first outcome that a retry must discard to get past it
    entries: tuple[str, ...]  # none if the code raised by itself
    spare: tuple[str, int] | None = None  # a map's prefix, and the number of its last outcome


class Causes:
    __slots__ = ("_raised", "after", "approvals", "failures", "outer", "parts", "unsuccessful")

    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.after: dict[str, News] = {}  # for each call made after a failure, the failures seen
        self.approvals: dict[str, int] = {}  # for each, the number of the last step seen before it
        self.unsuccessful: list[str] = []  # the entries delivered that had failed or timed out
        self.parts: dict[str, str] = {}  # entries that go with another: a result with its child's start
        self.outer: BaseException | None = None  # what the worker's own caller is handling
        self._raised: dict[int, tuple[Callable[[], BaseException | None], Failure]] = {}

    def add(
        self,
        branch: Branch,
        error: BaseException | None,
        number: int,
        entries: tuple[str, ...] = (),
        spare: tuple[str, int] | None = None,
    ) -> Failure:
        """Note a failure that `branch` has just met."""
        failure = Failure(News(), number, entries, spare)
        self.failures.append(failure)
        branch.learn(Seen(failure.news))
        if error is not None:
            self._raised[id(error)] = _reference(error), failure
        return failure

    def behind(self, error: BaseException) -> list[Failure]:
        """The failures that led to an exception."""
        found = [(each, *self._raised[id(each)]) for each in _chain(error, set()) if id(each) in self._raised]
        return [failure for each, reference, failure in found if reference() is each]

    def meet(self, branch: Branch, error: BaseException, position: int) -> list[Failure]:
        """`branch` has this exception in hand. One that no entry led to is a failure of its own."""
        failures = self.behind(error) or [self.add(branch, error, position + 1)]
        for failure in failures:
            branch.learn(Seen(failure.news))
        return failures

    def handled(self) -> BaseException | None:
        """The exception that workflow code is handling."""
        error = sys.exception()
        return None if error is self.outer else error

    def asked(self, branch: Branch, name: str, kind: str) -> None:
        if branch.seen.failures:
            self.after[name] = branch.seen.failures
        if kind == "approval":
            self.approvals[name] = branch.seen.step_number

    def close(self) -> None:
        self._raised.clear()


def _reference(error: BaseException) -> Callable[[], BaseException | None]:
    """Weak where the class allows, since a traceback holds on to its frames' values."""
    return weakref.ref(error) if type(error).__weakrefoffset__ else lambda: error


def _chain(error: BaseException | None, visited: set[int]) -> Iterator[BaseException]:
    while error is not None and id(error) not in visited:
        visited.add(id(error))
        yield error
        for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            yield from _chain(member, visited)
        error = error.__context__ if error.__cause__ is None else error.__cause__
