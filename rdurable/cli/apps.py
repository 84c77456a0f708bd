"""Finds the workflows that APP names."""

import inspect
import os
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ..client.core import internals
from ..client.engine import Engine, engine_like
from ..runtime.definitions import Workflow
from ..runtime.tasks import Task
from .base import blame


def load(app: str, url: str | None = None, namespace: str | None = None) -> Engine:
    """Give APP's own engine, with these settings in place of its own, or else one for its workflows."""
    source, _, name = app.partition(":")
    if not source:
        raise ValueError(f"{app!r} names no code. APP is a file, a module, or module:engine.")
    members = vars(_import(source))
    # By type, since isinstance would make a lazy proxy, such as Django's settings, load itself.
    engines = {value: key for key, value in members.items() if issubclass(type(value), Engine)}
    if name and name not in engines.values() and not isinstance(members.get(name), Engine):
        hint = " or ".join(f"{source}:{key}" for key in engines.values()) or f"just {source}"
        raise ValueError(f"{source} has no Engine named {name!r}. Pass {hint}.")
    serving = [members[name]] if name else [engine for engine in engines if internals(engine).workflows]
    if len(serving) > 1:
        raise ValueError(f"{source} has several engines. Name one, as in {source}:{engines[serving[0]]}.")
    found = [
        value
        for value in members.values()
        if issubclass(type(value), Workflow)
        or (issubclass(type(value), type) and "__rdurable_workflow__" in vars(value))
    ]
    engine = variant(serving[0], url, namespace) if serving else Engine(url, found, namespace=namespace)
    if not internals(engine).workflows:
        fix = (
            "Pass them to it: Engine(workflows=[...])"
            if name
            else "Define or import a @rdurable.workflow or a @rdurable.task there"
        )
        raise ValueError(f"{app} has no workflows. {fix}.")
    return engine


def variant(engine: Engine, url: str | None = None, namespace: str | None = None) -> Engine:
    """The same workflows, lifespan and other settings, on connections of its own."""
    return engine_like(engine, internals(engine).moved(url, namespace))


def _import(source: str) -> ModuleType:
    name, path, roots = source, None, [os.getcwd()]
    if source.endswith(".py") or os.sep in source:
        path = Path(os.path.abspath(os.path.expanduser(source)))
        if not path.exists():
            raise ValueError(f"there is no file {source}. APP is a file, a module, or module:engine.")
        path = path.parent if path.name == "__init__.py" else path
        # A file in a package gets its full name, so that its relative imports work.
        root = next((up for up in path.parents if not (up / "__init__.py").exists()), path.parent)
        name = ".".join(path.relative_to(root).with_suffix("").parts)
        roots.insert(0, str(root))
    sys.path[:0] = roots
    try:
        module = import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ValueError(
                f"there is no module {name}. APP is a file, a module, or module:engine."
            ) from None
        raise ValueError(f"cannot import {source}: {blame(error)}") from None
    if path and path.is_file() and not path.samefile(getattr(module, "__file__", None) or os.curdir):
        raise ValueError(f"{source} has the name of another module, {name}. Rename the file.")
    return module


def sources(engine: Engine) -> list[Path]:
    """The files that define the engine's workflows and entities."""
    code = [
        each.entity or inspect.unwrap(each.function if isinstance(each, Task) else each.fn)
        for each in internals(engine).workflows.values()
    ]
    # A task can be made from any callable, and only these have a file.
    files = (
        inspect.getsourcefile(each) for each in code if inspect.isclass(each) or hasattr(each, "__code__")
    )
    return sorted({Path(file) for file in files if file})
