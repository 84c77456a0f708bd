"""Refuses a method of `ctx` as an undo where it is written, and not once a rollback needs it."""

from functools import partial
from types import MethodType
from typing import Any

from ..protocol.commands import BeginCall
from .passes import Pass

_MODULES = {f"{__package__}.{name}" for name in ("context", "children", "entities", "waits")}


def _spelling(fn: Any) -> str | None:
    """How to name `fn`, if it is a method of `ctx` or of a handle that `ctx` gave."""
    while isinstance(fn, partial):
        fn = fn.func
    if type(fn) is MethodType and fn.__module__ in _MODULES:
        return fn.__qualname__.replace("Context.", "ctx.")
    return None


def refuse_ctx_as_undo(run: Pass, fn: Any, name: str) -> None:
    """Version 0.1.0 took such an undo, so a run that it carried past this point must still replay."""
    if not (method := _spelling(fn)):
        return
    mark = run.reserve(f"{name}:refused")
    if mark not in run.journal:
        if run.is_on_old_ground or run.loop.closed:
            return
        run.send(BeginCall({"name": mark, "kind": "patch"}, {}))
    raise TypeError(
        f"{method} cannot be an undo, since an undo is a step and a step cannot use ctx. Pass a plain "
        f"function, or call {method}(...) in an `except` block of the workflow body."
    )
