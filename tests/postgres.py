"""A real PostgreSQL on loopback. The fixtures `postgres` and `postgres_url` are in conftest.py."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg

from rdurable.testing.local_redis import _free_port
from tests.servers import until


def programs():
    """The directory of PostgreSQL's programs, which Debian keeps off PATH. None if it is not installed."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    found = shutil.which("initdb") or next(iter(debian), None)
    return found and Path(found).resolve().parent


class Postgres:
    """One server, without fsync, on which the user `postgres` needs no password."""

    def __enter__(self):
        with ExitStack() as stack:
            self.dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rdurable-")))
            self.port = _free_port()
            self._options = {"cwd": self.dir, "env": {**os.environ, "LC_ALL": "C"}}
            if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
                shutil.chown(self.dir, "nobody")
                self._options["user"] = "nobody"
            initdb = [programs() / "initdb", *"--no-sync -A trust -U postgres -E UTF8 data".split()]
            subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._options)
            self._start()
            stack.callback(self._stop)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._cleanup.close()

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Make an empty database, and give its URL."""
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    @contextmanager
    def stopped(self):
        """Down for the length of the block, and then back with the same port and data."""
        self._stop()
        try:
            yield
        finally:
            self._start()

    def _start(self):
        settings = f"-h 127.0.0.1 -p {self.port} -F -c unix_socket_directories= -c shared_buffers=16MB"
        # The shell stops the server when its input closes, which also happens if this process dies.
        script = f'"$0" -D data {settings} & read _; kill -s INT $!; wait'
        with (self.dir / "postgres.log").open("ab") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", script, programs() / "postgres"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._options,
            )
        try:
            until(self._answers)
        except AssertionError:
            self._stop()
            log = (self.dir / "postgres.log").read_text()
            raise AssertionError(f"PostgreSQL did not start:\n{log[-2000:]}") from None

    def _answers(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def _stop(self):
        self._process.stdin.close()
        self._process.wait()
