"""Stand-ins for step bodies."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import Mock

from ..runtime.definitions import Workflow
from ..runtime.steps import Step, stem
from ..runtime.tasks import Task


class Mocks:
    def __init__(self) -> None:
        self._mocks: list[tuple[Callable[..., Any] | str, Mock]] = []

    def add(self, target: Callable[..., Any] | str, returns: Any, side_effect: Any) -> Mock:
        if isinstance(target, Task):
            target = target.function
        if isinstance(target, Workflow) or not (isinstance(target, str) or callable(target)):
            raise TypeError(f"mock_step needs a step's name or its function, not {target!r}.")
        name = target if isinstance(target, str) else stem(target)
        mock = Mock(name=name, return_value=returns, side_effect=side_effect)
        self._mocks.insert(0, (target, mock))
        return mock

    def stand_in(self, name: str, step: Step) -> Step:
        """The step with the latest matching mock as its body. Its options and result type still apply."""
        fn: Any = step.fn
        args, keywords = step.args, dict[str, Any]()
        while isinstance(fn, partial):
            fn, args, keywords = fn.func, (*fn.args, *args), {**fn.keywords, **keywords}
        for target, mock in self._mocks:
            if target in (fn, step.fn, name, stem(fn)):
                step = copy.copy(step)
                body = partial(_on_the_loop, mock) if inspect.iscoroutinefunction(fn) else mock
                step.fn, step.args = partial(body, **keywords), args
                step.executor = None  # in another process, a mock's calls would be lost to the test
                break
        return step


async def _on_the_loop(mock: Mock, /, *args: Any, **keywords: Any) -> Any:
    result = mock(*args, **keywords)
    return await result if inspect.isawaitable(result) else result
