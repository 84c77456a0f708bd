"""The `task` decorator. A task is a workflow of one step, whose input is a function's arguments by name."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import cached_property, partial, update_wrapper
from inspect import Parameter
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    NotRequired,
    ParamSpec,
    Protocol,
    TypeVar,
    Unpack,
    overload,
)

import typing_extensions  # pydantic requires it, and takes no other TypedDict before Python 3.12

from ..model import codec
from ..model.codec.notes import GIVEN_NONE
from ..model.errors import PayloadError
from ..model.forms import NO_INPUT
from ..model.options import Batch, did_you_mean
from .definitions import BoundCall, Workflow, WorkflowOptions
from .importable import check_importable
from .steps import Step, StepOptions, stem

Params = ParamSpec("Params")
Out = TypeVar("Out")
First = TypeVar("First", contravariant=True)
Item = TypeVar("Item")

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class TaskOptions(WorkflowOptions, StepOptions, total=False):
    """Options of `@rdurable.task`."""

    type: Any


class Task(Workflow[Mapping[str, Any] | None, Out], Generic[Params, Out]):
    """A function that can also be started as a run. Calling it calls the function."""

    def __init__(self, function: Callable[Params, Any], **options: Unpack[TaskOptions]) -> None:
        if isinstance(function, str):
            raise TypeError(f'give a task its name by keyword: @rdurable.task(name="{function}").')
        if isinstance(function, Workflow) or not callable(function):
            raise TypeError(f"a task is made from a function, not from {function!r}.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"task {stem(function)} must return its result, and not yield it.")
        self.function = function
        workflow_options, self.step_options = _split(options)
        if self.step_options.get("executor"):
            check_importable(function, is_being_defined=True)
        self._call_signature = codec.signature_of(function)
        parameters = self._call_signature.parameters
        # `**rest` has no key of its own: it takes the keys that no other parameter has.
        self._named = {name: each for name, each in parameters.items() if each.kind is not each.VAR_KEYWORD}
        self._rest = next((name for name in parameters if name not in self._named), None)
        self._needs_positions = any(
            each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in self._named.values()
        )
        # Most calls give every argument of a plain function, and so need none of inspect's slow binding.
        is_plain = all(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters.values())
        self._plain_names = tuple(parameters) if is_plain else None

        async def body(ctx: Any, arguments: dict[str, Any] = {}) -> Any:  # noqa: B006
            args, keywords = self._spread(arguments)
            fn = partial(function, **keywords) if keywords else function
            return await ctx.step(self.name, fn, *args, **self.step_options)

        body.__name__ = stem(function)
        super().__init__(body, **workflow_options)
        if options.get("schedule") and any(map(_is_required, self._named.values())):
            raise TypeError(f"a schedule gives no arguments, so give those of task {self.name} defaults.")
        if isinstance(options.get("event_batch"), Batch):
            raise TypeError(
                f"a Batch gives a list, and task {self.name} takes an object of arguments. Use a workflow."
            )
        update_wrapper(self, function, updated=())

    def __call__(self, /, *args: Params.args, **keywords: Params.kwargs) -> Out:
        result: Out = self.function(*args, **keywords)
        return result

    def bind(self, /, *args: Params.args, **keywords: Params.kwargs) -> BoundCall[Out]:  # type: ignore[override]
        """Give the call with these arguments, to be started. Raises if they do not fit the function."""
        if self._plain_names is not None and len(args) == len(self._plain_names) and not keywords:
            return BoundCall(self, dict(zip(self._plain_names, args, strict=True)))
        try:
            arguments = self._call_signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{self.name}.bind(): {error}.") from None
        for name, value in list(arguments.items()):
            if name == self._rest:
                if taken := value.keys() & self._named:
                    raise TypeError(f"{self.name}.bind(): two arguments would be stored as {min(taken)!r}.")
                arguments.update(arguments.pop(name))
            elif self._named[name].kind is Parameter.VAR_POSITIONAL:
                arguments[name] = list(value)
        return BoundCall(self, arguments)

    def bind_item(self, item: Any) -> BoundCall[Out]:
        """Give the call for one input of a map, which is a first argument unless it is a call already."""
        bind: Callable[[Any], BoundCall[Out]] = self.bind
        return item if isinstance(item, BoundCall) else bind(item)

    def _spread(self, arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Turn arguments by name into those of a call."""
        if self._plain_names is not None and len(arguments) == len(self._plain_names):
            return tuple([arguments[name] for name in self._plain_names]), {}
        rest = {name: value for name, value in arguments.items() if name not in self._named}
        call = inspect.BoundArguments(self._call_signature, arguments)
        if self._rest:
            call.arguments = {**arguments, self._rest: rest}
        if self._needs_positions:
            call.apply_defaults()
        return call.args, call.kwargs

    @cached_property
    def input_type(self) -> Any:
        """Arguments that were left out stay out, so that the function applies its own defaults."""
        fields = {}
        for name, parameter in self._named.items():
            type = self._type_of(name)
            type = list[type] if parameter.kind is parameter.VAR_POSITIONAL else type  # type: ignore[valid-type]
            fields[name] = type if _is_required(parameter) else NotRequired[type]
        others = {"extra_items": self._type_of(self._rest)} if self._rest else {"closed": True}
        title = f"{self.name}({', '.join(self._named)})"  # errors give it, and so say what the task takes
        return typing_extensions.TypedDict(title, fields, **others)  # type: ignore[operator]

    def _type_of(self, parameter: str) -> Any:
        return codec.named_parameter_type(self.function, parameter) or Any

    @cached_property
    def output_type(self) -> Any:
        return self.step_options.get("type") or codec.return_type(self.function)

    def read_input(self, text: str, max_bytes: int) -> tuple[tuple[Any, ...], str]:
        if text == "null" or text == GIVEN_NONE:
            return super().read_input("{}", max_bytes)[0], text
        return super().read_input(text, max_bytes)

    def encode(self, value: Any, max_bytes: int) -> str:
        if value is None or value is NO_INPUT:
            value = {}
        if not isinstance(value, Mapping):
            raise PayloadError(
                f"the input of task {self.name} is the object of its arguments by name, and not a "
                f"{type(value).__name__}. To pass them as in a call, write {self.name}.bind(...)."
            )
        return super().encode(value if isinstance(value, dict) else dict(value), max_bytes)

    def __reduce__(self) -> str:
        return self.function.__qualname__  # by its name in the module, as the function would be

    def __repr__(self) -> str:
        return f"<Task {self.name} v{self.version}>"


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind not in _VARIADIC


def _split(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give a workflow's options, and a step's, which are checked."""
    known = TaskOptions.__annotations__
    for option in options.keys() - known:
        raise TypeError(
            f"unknown task option {option!r}.{did_you_mean(option, known)} "
            f"The options are {', '.join(known)}."
        )
    of_workflow = {name: value for name, value in options.items() if name in WorkflowOptions.__annotations__}
    of_step = {name: value for name, value in options.items() if name not in of_workflow}
    Step.check(of_step)
    return of_workflow, of_step


class TakesFirst(Protocol[First, Item]):
    """To a type checker, a task that can be given just a first argument."""

    @property
    def function(self) -> object: ...

    def bind(self, first: First, /) -> BoundCall[Item]: ...


if TYPE_CHECKING:

    class AsyncTask(Task[Params, Out]):
        def __call__(self, /, *args: Params.args, **keywords: Params.kwargs) -> Coroutine[Any, Any, Out]: ...  # type: ignore[override]


class _Decorator(Protocol):
    @overload
    def __call__(self, fn: Callable[Params, Awaitable[Out]], /) -> "AsyncTask[Params, Out]": ...
    @overload
    def __call__(self, fn: Callable[Params, Out], /) -> Task[Params, Out]: ...


@overload
def task(
    fn: Callable[Params, Awaitable[Out]], /, **options: Unpack[TaskOptions]
) -> "AsyncTask[Params, Out]": ...
@overload
def task(fn: Callable[Params, Out], /, **options: Unpack[TaskOptions]) -> Task[Params, Out]: ...
@overload
def task(**options: Unpack[TaskOptions]) -> _Decorator: ...
def task(fn: Any = None, /, **options: Unpack[TaskOptions]) -> Any:
    """Mark a function as a task. It takes the options of `workflow` and those of a step."""
    return Task(fn, **options) if fn is not None else lambda fn: Task(fn, **options)
