"""How a type checker works out a result from `type=` and `default=`."""

from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

if TYPE_CHECKING:
    import typing_extensions

    # Without either option, the result is Any.
    T = typing_extensions.TypeVar("T", default=Any)
    D = typing_extensions.TypeVar("D", default=NoReturn)
    Absent = typing_extensions.TypeVar("Absent", default=None)
    Form: TypeAlias = typing_extensions.TypeForm[T] | None
    # Pyright solves a type variable from a parameter's default, so the defaults must add nothing.
    NO_DEFAULT: NoReturn
else:
    NO_DEFAULT = object()

NO_TYPE: Any = None
NO_INPUT: Any = object()  # None is an input like any other
