"""The peers, pinned and installed on first use under .tools/bench, apart from the project."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

from bench.processes import ROOT, BenchError

TOOLS = ROOT / ".tools" / "bench"
RESTATE_SERVER = "@restatedev/restate-server@1.8.1"
RESTATE_SDK = "restate-sdk[serve]==1.5.5"
DBOS = "dbos==3.9.0"
CELERY = "celery[redis]==5.7.0"
ARQ = "arq==0.28.0"
PEER_PACKAGES = [RESTATE_SDK, DBOS, "aiohttp", "uvloop", "psutil"]


def _once(name: str, *commands: list[str]) -> None:
    """Run the commands, unless these very commands have succeeded before."""
    stamp = TOOLS / f"{name}.done"
    if stamp.exists() and stamp.read_text() == repr(commands):
        return
    print(f"installing {name} under {TOOLS}", file=sys.stderr)
    TOOLS.mkdir(parents=True, exist_ok=True)
    for command in commands:
        if not shutil.which(command[0]):
            raise BenchError(f"installing {name} needs {command[0]} on PATH")
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
            raise BenchError(f"could not install {name}: see the output above")
    stamp.write_text(repr(commands))


def _environment(name: str, packages: list[str]) -> Path:
    python = TOOLS / name / "bin" / "python"
    _once(
        name,
        [sys.executable, "-m", "venv", str(TOOLS / name)],
        [str(python), "-m", "pip", "install", "--quiet", *packages],
    )
    return python


def peer_python() -> Path:
    return _environment("venv", PEER_PACKAGES)


def queue_python(name: str) -> Path:
    """Celery and arq each have their own environment, since they need different versions of redis-py."""
    return _environment(name, [{"celery": CELERY, "arq": ARQ}[name], "hiredis", "uvloop", "psutil"])


def restate_server() -> Path:
    prefix = TOOLS / "restate"
    # The only install script in the package reports the installation to its makers.
    _once("restate", ["npm", "install", "--ignore-scripts", f"--prefix={prefix}", RESTATE_SERVER])
    return next(prefix.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"))


@functools.cache
def postgres_bin() -> Path:
    """The system's PostgreSQL (Debian keeps it off PATH), or else conda-forge's."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)
    if found := shutil.which("initdb") or next(iter(debian), None):
        return Path(found).resolve().parent
    if not shutil.which("micromamba"):
        raise BenchError("DBOS needs PostgreSQL: `apt install postgresql`, or install micromamba")
    prefix = TOOLS / "postgres"
    _once(
        "postgres",
        ["micromamba", "create", "-y", "-p", str(prefix), "-c", "conda-forge", "postgresql"],
    )
    return prefix / "bin"
