"""The `workflow` decorator, and how a type checker reads it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack, overload

from .context import Context
from .definitions import In, Out, Result, Workflow, WorkflowOptions

Given = TypeVar("Given", contravariant=True)


class _HasDefault(Protocol[Given, Result]):
    def __call__(self, ctx: Context, input: Given = ..., /) -> Awaitable[Result]: ...


if TYPE_CHECKING:

    class WorkflowWithDefault(Workflow[In, Out]):
        def _signature(self, input: In | None, /) -> Out: ...


class _Decorator(Protocol):
    @overload
    def __call__(self, fn: _HasDefault[In, Out], /) -> "WorkflowWithDefault[In, Out]": ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, fn: Callable[[Context, In], Awaitable[Out]], /) -> Workflow[In, Out]: ...
    @overload
    def __call__(self, fn: Callable[[Context], Awaitable[Out]], /) -> Workflow[None, Out]: ...


@overload
def workflow(  # type: ignore[overload-overlap]
    fn: _HasDefault[In, Out], /, **options: Unpack[WorkflowOptions]
) -> "WorkflowWithDefault[In, Out]": ...
@overload
def workflow(
    fn: Callable[[Context, In], Awaitable[Out]], /, **options: Unpack[WorkflowOptions]
) -> Workflow[In, Out]: ...
@overload
def workflow(
    fn: Callable[[Context], Awaitable[Out]], /, **options: Unpack[WorkflowOptions]
) -> Workflow[None, Out]: ...
@overload
def workflow(**options: Unpack[WorkflowOptions]) -> _Decorator: ...
def workflow(fn: Any = None, /, **options: Unpack[WorkflowOptions]) -> Any:
    """Mark `async def flow(ctx)` or `async def flow(ctx, input)` as a workflow, with or without options."""
    return Workflow(fn, **options) if fn is not None else lambda fn: Workflow(fn, **options)
