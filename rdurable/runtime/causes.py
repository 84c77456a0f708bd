"""The failures that a pass has met, the exceptions that stand for them, and the calls that followed them.

Nothing is written into an exception: it may be the user's, and may outlive the pass.
"""

import sys
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .branches import Branch
from .handlers import comes_from_raise, cuts_short_clean_up
from .seen import Seen


class Failure(NamedTuple):
    news: Seen  # whoever knows of it has seen this
    number: int  # of the first outcome that a retry must discard to get past it
    entries: tuple[str, ...]  # none if the code raised by itself
    spare: tuple[str, int] | None = None  # a map's prefix, and the number of its last outcome
    defaulted: bool = False  # a timeout for which the code got a default, and no exception
    deliberate: bool = False  # the code raised by itself, with a `raise` or an `assert`


class Causes:
    __slots__ = ("_raised", "after", "failures", "in_handlers", "outer", "parts", "unsuccessful")

    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.after: dict[str, Seen] = {}  # for each call, what its task had seen
        self.in_handlers: dict[str, list[Failure]] = {}  # the calls made while handling these failures
        self.unsuccessful: dict[str, str] = {}  # the status of each entry delivered that had not completed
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
        defaulted: bool = False,
    ) -> Failure:
        """Note a failure that `branch` has just met."""
        deliberate = not entries and error is not None and comes_from_raise(error)
        failure = Failure(Seen(), number, entries, spare, defaulted, deliberate)
        self.failures.append(failure)
        branch.learn(failure.news)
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
            branch.learn(failure.news)
        return failures

    def handled(self) -> BaseException | None:
        """The exception that workflow code is handling."""
        error = sys.exception()
        return None if error is self.outer else error

    def close(self) -> None:
        self._raised.clear()


def _reference(error: BaseException) -> Callable[[], BaseException | None]:
    """Weak where the class allows, since a traceback holds on to its frames' values."""
    return weakref.ref(error) if type(error).__weakrefoffset__ else lambda: error


def _chain(error: BaseException | None, visited: set[int]) -> Iterator[BaseException]:
    """An exception and those that led to it, but not one that the code was dealing with when it came."""
    counts = True
    while error is not None and id(error) not in visited:
        visited.add(id(error))
        if counts:
            yield error
            for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
                yield from _chain(member, visited)
        if error.__cause__ is not None:
            error = error.__cause__
        else:
            counts = error.__context__ is not None and cuts_short_clean_up(error, error.__context__)
            error = error.__context__
