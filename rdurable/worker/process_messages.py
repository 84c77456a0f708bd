"""What a worker and a step's process say to each other.

The worker sends a Job, and gets Loaded or Raised. After Loaded it sends Begin, and gets any number of
Chunks, and then Returned or Raised.
"""

import io
import pickle
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from types import FunctionType
from typing import Any, NamedTuple

from ..model.errors import describe
from ..model.records import StepInfo
from ..runtime.importable import behind_task
from .emitter import Item, Sizes
from .middleware import Middleware

LENGTH = struct.Struct("!Q")  # precedes each message
_MAX_ERROR_BYTES = 2**20
_MAX_CAUSES = 5


class Job(NamedTuple):
    middleware: tuple[Middleware, ...]  # first, since loading it may set up what the step's module needs
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    info: StepInfo
    max_payload_bytes: int | None  # None if the result is not wanted
    chunk_sizes: Sizes


class Loaded(NamedTuple):
    """The job's modules are imported."""


class Begin(NamedTuple):
    """Call the job's function."""


class Chunks(NamedTuple):
    items: list[Item]


class Returned(NamedTuple):
    pickled: bytes


class Raised(NamedTuple):
    record: dict[str, Any]  # what is stored
    copies: list[bytes]  # the exception and then its causes, each pickled, for `retry_if` and the log
    is_final: bool  # a value could not be sent, which no retry would mend

    @classmethod
    def of(cls, error: BaseException, is_final: bool = False) -> "Raised":
        copies: list[bytes] = []
        link: BaseException | None = error
        while link is not None and len(copies) <= _MAX_CAUSES:
            copies.append(_copy(link))
            link = link.__cause__
        return cls(describe(error), copies, is_final)

    def rebuild(self) -> BaseException:
        chain: list[BaseException] = []
        with suppress(Exception):  # the worker may be unable to import its class
            for copy in self.copies:
                chain.append(pickle.loads(copy))
        for effect, cause in pairwise(chain):
            BaseException.__setattr__(effect, "__cause__", cause)
        error = chain[0] if chain else _like(self.record["type"], Exception, self.record["message"], {})
        with suppress(Exception):  # it may be frozen
            error.__notes__ = [f"In the step's process:\n{self.record['traceback']}"]
        return error


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A task has taken its function's name in the module.
        if type(value) is FunctionType and (task := behind_task(value)):
            return getattr, (task, "function")
        return NotImplemented


def frame(message: Job | Loaded | Begin | Chunks | Returned | Raised) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(message)
    return LENGTH.pack(buffer.tell()) + buffer.getbuffer()


class _Call(NamedTuple):
    """Is unpickled as the result of the call."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]

    def __reduce_ex__(self, _: Any) -> tuple[Any, ...]:
        return self.fn, self.args


def _copy(error: BaseException) -> bytes:
    """Pickle an exception in the most faithful way that works."""
    message = describe(error)["message"]
    for candidate in _candidates(error, message):
        if (data := _pickled(candidate)) and describe(pickle.loads(data))["message"] == message:
            return data
    return pickle.dumps(_Call(_like, (type(error).__name__, Exception, message, {})))


def _candidates(error: BaseException, message: str) -> Iterator[Any]:
    yield error
    # Pickle calls the constructor with `args`, which many classes do not take. Others hold a socket.
    state = {name: value for name, value in vars(error).items() if _pickled(value)}
    yield _Call(_bare, (type(error), error.args, state))
    for base in type(error).__mro__:
        if issubclass(base, BaseException):
            yield _Call(_like, (type(error).__name__, base, message, state))


def _pickled(value: Any) -> bytes | None:
    """Give None for a value that is large, or that would not come back."""
    with suppress(Exception):
        if len(data := pickle.dumps(value)) <= _MAX_ERROR_BYTES:
            pickle.loads(data)
            return data
    return None


def _bare(cls: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]) -> BaseException:
    error = cls.__new__(cls)
    BaseException.__setattr__(error, "args", args)
    vars(error).update(state)
    return error


def _like(name: str, base: type[BaseException], message: str, state: dict[str, Any]) -> BaseException:
    """An exception with the name, the message and a base class of one that cannot be copied."""
    return _bare(type(name, (base,), {"__str__": lambda _: message}), (message,), state)


# A process has the worker's main module under this name, as with multiprocessing.
sys.modules.setdefault("__mp_main__", sys.modules["__main__"])
