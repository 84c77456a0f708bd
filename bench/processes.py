"""Child processes that end with the block that started them."""

import asyncio
import signal
import socket
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
HOST = "127.0.0.1"


class BenchError(Exception):
    """Something could not be set up, or did not behave as its workload requires."""


@contextmanager
def process(
    command: Sequence[object], stop: int = signal.SIGTERM, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    options = {"cwd": ROOT, "stdin": subprocess.DEVNULL} | options
    child = subprocess.Popen([str(part) for part in command], **options)
    try:
        yield child
    finally:
        try:
            child.send_signal(stop)
            child.wait(10)
        except subprocess.TimeoutExpired:
            pass
        finally:
            child.kill()
            child.wait()


def unwind_on_signals() -> None:
    """Treat termination like Ctrl-C, so that every `finally` stops its process."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until_ready(child: subprocess.Popen[bytes], ready: Callable[[], bool], log: Path) -> None:
    deadline = time.monotonic() + 60
    while not ready():
        if child.poll() is not None or time.monotonic() > deadline:
            raise BenchError(f"a server did not start:\n{log.read_text()[-2000:]}")
        time.sleep(0.05)


async def until(condition: Callable[[], Awaitable[object]], every: float = 0.005) -> None:
    while not await condition():
        await asyncio.sleep(every)
