"""The three servers. Each starts empty, listens on loopback and yields its address.

All keep their data under the same directory, so they pay the same for an fsync. Restate and
PostgreSQL always fsync on commit, which is their default; only Redis's mode can be chosen.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from bench import install
from bench.processes import HOST, free_port, process, wait_until_ready
from rdurable.testing import LocalRedis


@contextmanager
def _directory(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rdurable-bench-", dir=parent) as name:
        yield Path(name)


@contextmanager
def redis(parent: Path, fsync: str, *arguments: str) -> Iterator[str]:
    with _directory(parent) as data, LocalRedis(data, _args=["--appendfsync", fsync, *arguments]) as server:
        yield server.url


@contextmanager
def restate(parent: Path) -> Iterator[str]:
    """One partition, which is fastest on few cores. Yields the ingress and admin URLs."""
    ingress, admin = (f"{HOST}:{free_port()}" for _ in range(2))
    settings = {
        "RESTATE_DEFAULT_NUM_PARTITIONS": "1",
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_DISABLE_PROMETHEUS": "true",
        "RESTATE_LOG_FILTER": "warn",
        "RESTATE_LISTEN_MODE": "tcp",
        "RESTATE_ADVERTISED_HOST": HOST,
        "RESTATE_BIND_IP": HOST,
        "RESTATE_BIND_PORT": str(free_port()),
        "RESTATE_INGRESS__BIND_ADDRESS": ingress,
        "RESTATE_ADMIN__BIND_ADDRESS": admin,
    }

    def ready() -> bool:
        try:
            for address, path in ((admin, "/health"), (ingress, "/restate/health")):
                connection = HTTPConnection(address, timeout=5)
                connection.request("GET", path, headers={"Connection": "close"})
                with connection.getresponse() as response:
                    if response.status != 200:
                        return False
        except OSError:
            return False
        return True

    with _directory(parent) as data, (data / "log").open("w") as log:
        command = [install.restate_server(), "--no-logo", "--base-dir", data]
        env = os.environ | settings
        with process(command, signal.SIGKILL, env=env, stdout=log, stderr=log) as server:
            wait_until_ready(server, ready, data / "log")
            yield f"http://{ingress} http://{admin}"


@contextmanager
def postgres(parent: Path) -> Iterator[str]:
    programs, port = install.postgres_bin(), str(free_port())
    settings = {
        "listen_addresses": HOST,
        "port": port,
        "unix_socket_directories": "",
        "fsync": "on",
        "synchronous_commit": "on",
        "shared_buffers": "512MB",
        "max_connections": "200",
    }
    probe = [str(programs / "pg_isready"), "-q", "-h", HOST, "-p", port, "-U", "postgres"]

    with _directory(parent) as data, (data / "log").open("w") as log:
        options: dict[str, Any] = {"cwd": data, "stdout": log, "stderr": log}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(data, "nobody")
            options["user"] = "nobody"
        initdb = [programs / "initdb", "-N", "-A", "trust", "-U", "postgres", "-E", "UTF8", "db"]
        with process(initdb, **options) as setup:
            wait_until_ready(setup, lambda: setup.wait() == 0, data / "log")
        command = [programs / "postgres", "-D", "db", *(f"--{k}={v}" for k, v in settings.items())]
        with process(command, signal.SIGQUIT, **options) as server:
            wait_until_ready(server, lambda: subprocess.call(probe) == 0, data / "log")
            yield f"postgresql://postgres@{HOST}:{port}/postgres"
