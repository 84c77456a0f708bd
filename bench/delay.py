"""A loopback proxy that holds bytes for 0.5 ms each way: `python -m bench.delay FD PORT`.

It uses threads because an event loop's timers count in whole milliseconds. Sleeping overshoots
and the extra hop costs too, so the round trip that results is measured, not assumed.
"""

import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import Thread
from urllib.parse import urlsplit

from bench.processes import HOST, process

ONE_WAY = 0.0005


@contextmanager
def delayed(url: str) -> Iterator[str]:
    """Give a URL that reaches the same local Redis by way of the proxy."""
    with socket.create_server((HOST, 0)) as listener:
        command = [sys.executable, "-m", "bench.delay", listener.fileno(), urlsplit(url).port]
        with process(command, pass_fds=[listener.fileno()]):
            yield f"redis://{HOST}:{listener.getsockname()[1]}"


def _forward(source: socket.socket, sink: socket.socket) -> None:
    # Reading goes on while bytes are held, so the delay does not add up along a pipeline.
    held: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def read() -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                held.put((time.monotonic() + ONE_WAY, data))
        held.put((0, b""))

    def write() -> None:
        with suppress(OSError):
            for due, data in iter(held.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for job in (read, write):
        Thread(target=job, daemon=True).start()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt), socket.socket(fileno=int(sys.argv[1])) as server:
        while True:
            near, _ = server.accept()
            far = socket.create_connection((HOST, int(sys.argv[2])))
            _forward(near, far)
            _forward(far, near)
