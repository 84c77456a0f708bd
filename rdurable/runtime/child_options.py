"""The keyword arguments of `ctx.child`, `ctx.start_child` and `ctx.map`."""

from typing import Any, TypedDict

from ..model.durations import Timeout
from ..model.options import StartOptions
from .steps import StepOptions


class ChildOptions(StartOptions, total=False):
    """Options of `ctx.child`, and of an undo that is a child."""

    run_id: str | None
    timeout: Timeout | None
    label: str | None
    name: str | None


class StartChildOptions(StartOptions, total=False):
    """Options of `ctx.start_child`."""

    run_id: str | None
    detached: bool
    name: str | None


class _MapOptions(TypedDict, total=False):
    concurrency: int | None
    fail_fast: bool
    type: Any


class MapStepOptions(_MapOptions, StepOptions, total=False):
    """Options of `ctx.map` over a function."""


class MapChildOptions(_MapOptions, ChildOptions, total=False):
    """Options of `ctx.map` over a workflow or a task."""

    default: Any
