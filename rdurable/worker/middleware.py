"""The hooks that are public, and how an attempt is run inside them. hooks.py has the rest."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction, unwrap
from typing import Any

from ..model.records import StepInfo


class Middleware:
    """Code that runs at each start and around each attempt. Override either method."""

    def before_start(self, metadata: dict[str, str]) -> None:
        """Change the metadata of a run that is about to start. It runs in the caller."""

    def around_step(self, step: StepInfo) -> AbstractContextManager[object]:
        """Surround one attempt, in the task, thread or process that makes it."""
        return nullcontext()


def check_middleware(given: Iterable[Middleware]) -> list[Middleware]:
    if not isinstance(given, Iterable) or isinstance(given, str):
        raise TypeError(f"middleware must be a list, like [Tenancy()], not {given!r}.")
    middleware = list(given)
    for each in middleware:
        if not isinstance(each, Middleware):
            raise TypeError(
                f"middleware holds instances of rdurable.Middleware, like [Tenancy()], not {each!r}."
            )
        name, around = type(each).__name__, unwrap(each.around_step)
        if iscoroutinefunction(each.before_start):
            raise TypeError(f"{name}.before_start must be a plain def, not an async def.")
        if isgeneratorfunction(each.around_step) or isasyncgenfunction(around) or iscoroutinefunction(around):
            raise TypeError(f"{name}.around_step must be a plain def under @contextlib.contextmanager.")
    return middleware


def surrounds_steps(middleware: Middleware) -> bool:
    return getattr(middleware.around_step, "__func__", None) is not Middleware.around_step


class _NeverSuppressing:
    """A step whose exception was suppressed would have no result, and yet be recorded as completed."""

    def __init__(self, manager: AbstractContextManager[object]) -> None:
        self._manager = manager

    def __enter__(self) -> None:
        self._manager.__enter__()

    def __exit__(self, *exc_info: Any) -> None:
        self._manager.__exit__(*exc_info)


def entered(middleware: Sequence[Middleware], step: StepInfo) -> AbstractContextManager[object, None]:
    """Enter each `around_step`, the first outermost. Use the result in a `with` statement at once."""
    stack: ExitStack[None] = ExitStack()
    with stack:
        for each in middleware:
            stack.enter_context(_NeverSuppressing(each.around_step(step)))
        return stack.pop_all()


def call_inside(middleware: Sequence[Middleware], step: StepInfo, body: Callable[[], Any]) -> Any:
    with entered(middleware, step):
        return body()
