"""A private Redis server in a child process."""

import fcntl
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Self

from rdurable.model.errors import RDurableError

_INSTALL_HINT = """\
Neither redis-server nor valkey-server is on PATH. Install one of them:
  Debian, Ubuntu   sudo apt-get install redis-server
  macOS            brew install redis
  conda            conda install -c conda-forge redis-server"""
_START_TIMEOUT = 120  # Seconds. Loading a large append-only file takes a while.


class LocalRedis:
    """Runs the `redis-server` or `valkey-server` on PATH for the length of a `with` block.

    The server listens on a free loopback port, syncs every write to disk and never evicts. Its data
    stays in `dir`, or without one goes into a temporary directory that is removed at the end.
    """

    _READY = re.compile("ready to accept connections", re.IGNORECASE)

    def __init__(
        self, dir: str | os.PathLike[str] | None = None, *, _port: int = 0, _args: Sequence[str] = ()
    ) -> None:
        self._kept_dir = None if dir is None else Path(dir).expanduser().absolute()
        self._fixed_port = _port
        self._args = _args
        self._port = 0
        self._cleanup = ExitStack()
        self._processes = ExitStack()

    @property
    def url(self) -> str:
        """The running server's address, to give to an `Engine`."""
        if not self._port:
            raise RDurableError("This LocalRedis is not running. Use it as `with LocalRedis() as server:`.")
        return f"redis://127.0.0.1:{self._port}"

    def __enter__(self) -> Self:
        if self._port:
            raise RDurableError("This LocalRedis is running already. Make another for a second server.")
        with ExitStack() as cleanup:
            self._dir = self._kept_dir or Path(
                cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rdurable-"))
            )
            cleanup.callback(setattr, self, "_port", 0)
            cleanup.callback(self._kill)
            # Another process can take a free port before the server binds it.
            for tries_left in (2, 1, 0):
                self._port = self._fixed_port or _free_port()
                try:
                    self._start()
                    break
                except RDurableError as error:
                    if self._fixed_port or not tries_left or "Address already in use" not in str(error):
                        raise
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def _arguments(self) -> list[str]:
        return [
            *("--bind", "127.0.0.1", "--port", str(self._port), "--save", ""),
            *("--appendonly", "yes", "--appendfsync", "always", "--maxmemory-policy", "noeviction"),
            *self._args,
        ]

    def _kill(self) -> None:
        """Send SIGKILL, which loses nothing since every acknowledged write is on disk."""
        self._processes.close()

    def _start(self) -> None:
        """Start the server, or after `_kill` start it again with the same port and data."""
        command = [_server_binary(), *self._arguments()]
        with ExitStack() as processes:
            with self._open_log() as log:
                # Its own session keeps Ctrl-C from stopping the server before its clients have finished.
                # Recent servers refuse to start under a locale that is not installed.
                self._process = subprocess.Popen(
                    command,
                    cwd=self._dir,
                    env={**os.environ, "LC_ALL": "C"},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            processes.callback(_kill_group, self._process)
            # If this process dies without cleaning up, the pipe closes and the shell stops the server.
            watchdog = subprocess.Popen(
                ["/bin/sh", "-c", f"read _; kill -s KILL -- -{self._process.pid}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            processes.enter_context(watchdog)
            processes.callback(watchdog.kill)
            self._wait_until_ready()
            self._processes = processes.pop_all()

    def _open_log(self) -> IO[bytes]:
        """Two servers in one directory would corrupt it. Each holds a lock on the log that it inherits."""
        try:
            self._dir.mkdir(parents=True, exist_ok=True)
            log = (self._dir / "redis.log").open("ab")
        except OSError as error:
            raise RDurableError(f"Redis cannot keep its data in {self._dir}: {error}") from None
        deadline = time.monotonic() + 1  # A server that was just killed may still be letting go.
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                log.truncate(0)
                return log
            time.sleep(0.01)
        log.close()
        raise RDurableError(f"Another Redis is using {self._dir}. Stop it, or choose another directory.")

    def _wait_until_ready(self) -> None:
        # The log, unlike a reply on the port, is certain to come from this server.
        deadline = time.monotonic() + _START_TIMEOUT
        while True:
            given_up = self._process.poll() is not None or time.monotonic() > deadline
            log = (self._dir / "redis.log").read_text(errors="replace")
            if given_up:
                raise RDurableError("Redis did not start. Its log ends:\n" + "\n".join(log.splitlines()[-5:]))
            if self._READY.search(log):
                return
            time.sleep(0.005)


def _server_binary() -> str:
    path = shutil.which("redis-server") or shutil.which("valkey-server")
    if path is None:
        raise RDurableError(_INSTALL_HINT)
    return os.path.abspath(path)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
    return port


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    """The group includes a child that is rewriting the append-only file."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
