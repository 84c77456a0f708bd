"""The processes in which steps with `executor="process"` run. process_main.py is their side.

Each is an asyncio subprocess that makes one attempt at a time. `ProcessPoolExecutor` would not do: it cannot
kill one call, and when one of its processes dies it fails every call.
"""

import asyncio
import contextvars
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any

from ..model.errors import RDurableError, SerializationError, describe
from ..runtime.importable import main_module
from .emitter import Item
from .gate import Gate
from .process_messages import LENGTH, Begin, Chunks, Job, Loaded, Raised, Returned, frame

# The path comes first, since it may be the only way to rdurable itself.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[3:]; from {__package__}.process_main import main; main()"
_SECONDS_TO_EXIT = 1

Relay = Callable[[list[Item]], Awaitable[None]]

_lifelines: set[int] = set()  # the worker's end of a pipe to each process, which dies when that is closed


class ProcessDiedError(RDurableError):
    """What a step records for an attempt whose process ended before it did."""


class RaisedInProcess(Exception):
    """Carries a copy of what a step raised, and the record that its process made of the original."""

    def __init__(self, raised: Raised) -> None:
        self.record = raised.record
        self.error = raised.rebuild()
        self.is_final = raised.is_final


class StepProcess:
    """One process, which is started when this is made."""

    def __init__(self) -> None:
        self.is_idle = True  # it owes no reply, and expects a job
        self._status: int | None = None
        self._streams: asyncio.Future[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = asyncio.Future()
        self._ending = asyncio.Event()
        # In a context of its own, or it would keep its first attempt's values alive.
        self.life = asyncio.create_task(self._live(), name="rdurable process", context=contextvars.Context())

    @property
    def is_ending(self) -> bool:
        return self._ending.is_set()

    async def load(self, job: Job) -> None:
        """Have the process import what the job needs, which is not to count against the step's timeout."""
        try:
            data = frame(job)
        except Exception as error:  # `__reduce__` may raise anything
            _check_sendable(job)
            raise _unsendable(
                f'the function or an argument of step "{job.info.name}" cannot be sent to its process: '
                f"{describe(error)['message']}. Pass only values that can be pickled."
            ) from None
        await self._ask(data)

    async def call(self, relay: Relay) -> Any:
        """Run the job that was loaded, and hand `relay` what it emits."""
        return await self._ask(frame(Begin()), relay)

    def kill(self) -> None:
        self._ending.set()

    async def let_exit(self) -> None:
        """Give an idle process a moment to run its `atexit` functions, and then kill it."""
        if self.is_idle and self._streams.done() and not self.is_ending:
            self._streams.result()[1].close()
            await asyncio.wait([self.life], timeout=_SECONDS_TO_EXIT)
        self.kill()
        await asyncio.wait([self.life])

    async def _ask(self, data: bytes, relay: Relay | None = None) -> Any:
        self.is_idle = False
        reader, writer = await asyncio.shield(self._streams)
        if not self.is_ending:
            writer.write(data)
        while isinstance(reply := await self._reply(reader), Chunks):
            assert relay
            await relay(reply.items)
        match reply:
            case Loaded():
                return None
            case Returned(pickled):
                self.is_idle = True
                return _unpickled(pickled)
            case Raised() as raised:
                self.is_idle = True
                raise RaisedInProcess(raised)

    async def _reply(self, reader: asyncio.StreamReader) -> Loaded | Chunks | Returned | Raised:
        try:
            [size] = LENGTH.unpack(await reader.readexactly(LENGTH.size))
            reply: Loaded | Chunks | Returned | Raised = pickle.loads(await reader.readexactly(size))
        except (asyncio.IncompleteReadError, ConnectionError):
            await asyncio.wait([self.life], timeout=_SECONDS_TO_EXIT)
            raise ProcessDiedError(f"the step's process {_how_it_ended(self._status)}") from None
        return reply

    async def _live(self) -> None:
        try:
            with ExitStack() as stack:
                ours, theirs = map(stack.enter_context, socket.socketpair())
                process = await _spawn(theirs, stack)
                exited = asyncio.ensure_future(process.wait())
                exited.add_done_callback(lambda _: self.kill())
                try:
                    reader, writer = await asyncio.open_unix_connection(sock=ours)
                    stack.callback(writer.transport.abort)
                    self._streams.set_result((reader, writer))
                    await self._ending.wait()
                finally:
                    with suppress(ProcessLookupError, PermissionError):  # macOS, for a group of zombies
                        os.killpg(process.pid, signal.SIGKILL)  # with whatever the step started
                    self._status = await process.wait()
        except Exception as error:  # it could not be started, as when no memory or descriptors are left
            self._streams.set_exception(error)
        finally:
            self.kill()


async def _spawn(channel: socket.socket, stack: ExitStack) -> asyncio.subprocess.Process:
    watched, held = os.pipe()
    _lifelines.add(held)
    stack.callback(os.close, held)
    stack.callback(_lifelines.discard, held)
    with channel, open(watched, "rb"):
        # Its own session keeps the terminal's Ctrl-C from it, so that a draining worker's steps can finish.
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", _PROGRAM, f"{channel.fileno()},{watched}", main_module() or ""),
            *map(str, sys.path),
            stdin=subprocess.DEVNULL,
            stdout=None,
            stderr=None,
            pass_fds=(channel.fileno(), watched),
            start_new_session=True,
        )


def _drop_lifelines() -> None:
    """A fork of the worker would otherwise keep the processes alive after it."""
    while _lifelines:
        os.close(_lifelines.pop())


os.register_at_fork(after_in_child=_drop_lifelines)


def _unsendable(message: str) -> RaisedInProcess:
    return RaisedInProcess(Raised.of(SerializationError(message), is_final=True))


def _check_sendable(job: Job) -> None:
    for each in job.middleware:
        try:
            pickle.dumps(each)
        except Exception as error:
            raise _unsendable(
                f'middleware {type(each).__name__} cannot be sent to the process of step "{job.info.name}": '
                f"{describe(error)['message']}. Define its class at the top level of a module, and keep "
                "locks and connections in that module too."
            ) from None


def _unpickled(result: bytes) -> Any:
    try:
        return pickle.loads(result)
    except Exception as error:
        raise _unsendable(
            f"the step's result cannot be read from its process: {describe(error)['message']}."
        ) from None


def _how_it_ended(status: int | None) -> str:
    if status is None:
        return "closed its connection to the worker"
    if status >= 0:
        return f"exited with status {status}"
    hint = ". It may have run out of memory" if status == -signal.SIGKILL else ""
    return f"was killed by signal {-status} ({signal.strsignal(-status)}){hint}"


class Processes:
    """A pool that starts a process only when an attempt needs one and none is idle."""

    def __init__(self, count: int) -> None:
        self.gate = Gate(count, "p", "processes")
        self._idle: list[StepProcess] = []
        self._all: set[StepProcess] = set()

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[StepProcess]:
        """Give a process, to a holder at the gate. If it is left in the middle of a job, it is killed."""
        process = self._take()
        try:
            yield process
        finally:
            if process.is_idle:
                self._idle.append(process)
            else:
                process.kill()
                await asyncio.wait([process.life])  # so that no retry or undo overlaps it

    def _take(self) -> StepProcess:
        while self._idle:
            if not (process := self._idle.pop()).is_ending:
                return process
        process = StepProcess()
        self._all.add(process)
        process.life.add_done_callback(lambda _: self._all.discard(process))
        return process

    async def close(self) -> None:
        await asyncio.gather(*(process.let_exit() for process in self._all))
