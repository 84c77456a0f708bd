"""The keyword arguments of `ctx.child`, `ctx.start_child` and `ctx.map`."""

from typing import Any, TypedDict

from ..model.durations import Timeout
from ..model.options import StartOptions
from .steps import StepOptions


class ChildOptions(StartOptions, total=False):
    run_id: str | None
    timeout: Timeout | None
    label: str | None
    name: str | None


class StartChildOptions(StartOptions, total=False):
    run_id: str | None
    detached: bool
    name: str | None


class _MapOptions(TypedDict, total=False):
    concurrency: int | None
    fail_fast: bool
    type: Any


class MapStepOptions(_MapOptions, StepOptions, total=False):
    pass


class MapChildOptions(_MapOptions, ChildOptions, total=False):
    default: Any
