"""Tells whether another process could import a function, as `executor="process"` needs."""

import os
import sys
from collections.abc import Callable
from functools import partial, reduce
from types import FunctionType, MethodType
from typing import Any

from .definitions import Workflow

loading_main = False  # true in a step's process, while it imports the worker's main module


def check_importable(fn: Callable[..., Any], is_being_defined: bool = False) -> None:
    """Raise TypeError unless it is. A function that is being defined is not in its module yet."""
    while isinstance(fn, partial):
        fn = fn.func
    code: Any = fn
    if isinstance(fn, MethodType):  # it is pickled as an attribute of its object
        code = fn.__self__
    if not hasattr(code, "__qualname__"):
        code = type(code)
    name, module = code.__qualname__, getattr(code, "__module__", None)
    if "<" in name:
        problem = "is a lambda" if name.endswith("<lambda>") else "is defined inside a function"
    elif module == "__main__" and not main_module():
        problem = "is in a main program that cannot be imported, such as a notebook or a __main__.py"
    elif type(code) is FunctionType and not (is_being_defined or _found(code) is code or behind_task(code)):
        problem = f"is not what {module} has under that name"
    else:
        return
    raise TypeError(
        f'executor="process" needs a function that another process can import, and {name} {problem}. '
        "Define it at the top level of a module, and pass what it needs as arguments."
    )


def behind_task(fn: Callable[..., Any]) -> Workflow[Any, Any] | None:
    """Give the task that has taken the function's name in its module, if one has."""
    found = _found(fn)
    return found if isinstance(found, Workflow) and getattr(found, "function", None) is fn else None


def _found(fn: Callable[..., Any]) -> Any:
    module: Any = sys.modules.get(fn.__module__)
    return reduce(lambda holder, name: getattr(holder, name, None), fn.__qualname__.split("."), module)


def main_module() -> str | None:
    """The name or the absolute path by which the main module can be imported."""
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        # A package's __main__.py seldom has a guard, so multiprocessing never imports one.
        return None if spec.name.rpartition(".")[2] == "__main__" else str(spec.name)
    path: str | None = getattr(main, "__file__", None)
    return path if path and os.path.isabs(path) else None


def refuse_while_loading_main() -> None:
    """A script without a guard would start its runs, and another worker, in each step's process."""
    if loading_main:
        raise RuntimeError(
            'a step with executor="process" has imported the main script, which went on to use the engine. '
            'Put that part of the script under `if __name__ == "__main__":`.'
        )
