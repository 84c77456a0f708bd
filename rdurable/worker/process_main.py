"""What runs in a step's process: it takes jobs from the worker, one at a time, until the worker hangs up."""

import asyncio
import contextvars
import fcntl
import inspect
import io
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from multiprocessing import spawn
from typing import Any

from ..model.errors import LimitExceededError, SerializationError, describe
from ..runtime import importable
from ..runtime.steps import CURRENT
from ..runtime.streams import SINK
from . import forks
from .middleware import call_inside, entered
from .process_chunks import ProcessChunks
from .process_messages import LENGTH, Chunks, Job, Loaded, Raised, Returned, frame

_PICKLE_SLACK = 16  # a pickle can be several times the size of the JSON that the limit is about


class Channel:
    """The connection to the worker. Any thread may send."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._socket.setblocking(True)
        self._reader = self._socket.makefile("rb")
        self._sending = threading.Lock()

    def send(self, message: Loaded | Chunks | Returned | Raised) -> None:
        data = frame(message)
        with self._sending:
            self._socket.sendall(data)

    def receive(self) -> bytes:
        if len(head := self._reader.read(LENGTH.size)) < LENGTH.size:
            raise EOFError
        return self._reader.read(LENGTH.unpack(head)[0])

    def close(self) -> None:
        self._reader.close()
        self._socket.close()


class _MainModule:
    """The worker's `__main__`, which is imported only if a job refers to it."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._failure: BaseException | None = None

    def load(self) -> None:
        if source := self._source:
            self._source, importable.loading_main = "", True
            try:
                spawn.prepare({"init_main_from_path" if os.sep in source else "init_main_from_name": source})
            except BaseException as error:
                self._failure = error  # a second try would repeat what the module did before it failed
            finally:
                importable.loading_main = False
        if self._failure is not None:
            raise self._failure


class _Unpickler(pickle.Unpickler):
    main_module: _MainModule

    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__":
            self.main_module.load()
        return super().find_class(module, name)


def main() -> None:
    descriptor, lifeline = map(int, sys.argv[1].split(","))
    channel, main_module = Channel(descriptor), _MainModule(sys.argv[2])
    del sys.argv[1:]
    _die_with_worker(lifeline)
    # A service manager may signal every process of a worker, whose drain then lets this step finish.
    # A handler, unlike SIG_IGN, is not passed on to the programs that a step starts.
    signal.signal(signal.SIGTERM, lambda *_: None)
    with suppress(EOFError, ConnectionError), forks.kept_apart():
        while True:
            contextvars.copy_context().run(_serve, channel, main_module)
    channel.close()


def _die_with_worker(lifeline: int) -> None:
    """Have this process, and those that it starts, killed once the worker's end of the pipe is closed."""
    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":  # the kernel does it, even while a step holds the GIL
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    else:

        def watch() -> None:
            os.read(lifeline, 1)
            os.killpg(0, signal.SIGKILL)

        threading.Thread(target=watch, daemon=True).start()


def _serve(channel: Channel, main_module: _MainModule) -> None:
    unpickler = _Unpickler(io.BytesIO(channel.receive()))
    unpickler.main_module = main_module
    try:
        job: Job = unpickler.load()
    except BaseException as error:
        return channel.send(Raised.of(error))
    channel.send(Loaded())
    channel.receive()
    pid = os.getpid()
    chunks = ProcessChunks(channel.send, job.info.name, job.chunk_sizes)
    SINK.set(lambda: chunks.emitter)
    reply: Returned | Raised
    try:
        result = _call(job)
    except BaseException as error:
        forks.end_if_child(pid, error)
        reply = Raised.of(error)
    else:
        forks.end_if_child(pid, None)
        reply = _packed(job, result)
    chunks.close()
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # the step may have closed or replaced it
            stream.flush()
    channel.send(reply)


def _call(job: Job) -> Any:
    """The step's body, with all that surrounds it in this process."""
    CURRENT.set(lambda: job.info)
    body = partial(job.fn, *job.args)
    if inspect.iscoroutinefunction(job.fn):
        return asyncio.run(_awaited(job, body))
    result = call_inside(job.middleware, job.info, body)
    return asyncio.run(_awaited(job, lambda: result)) if inspect.isawaitable(result) else result


async def _awaited(job: Job, body: Callable[[], Awaitable[Any]]) -> Any:
    with entered(job.middleware, job.info):
        return await body()


def _packed(job: Job, result: Any) -> Returned | Raised:
    if job.max_payload_bytes is None:
        return Returned(pickle.dumps(None))
    what = f'the result of step "{job.info.name}"'
    problem: Exception
    try:
        data = pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        problem = SerializationError(
            f"{what} cannot be sent from its process: {describe(error)['message']}. "
            "Use plain data, or a class that can be imported."
        )
    else:
        if len(data) <= _PICKLE_SLACK * job.max_payload_bytes:
            return Returned(data)
        problem = LimitExceededError(
            f"{what} is far over {job.max_payload_bytes:,} bytes (the max_payload_bytes setting). "
            "Store it elsewhere and pass a reference."
        )
    return Raised.of(problem, is_final=True)
