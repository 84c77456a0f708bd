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


def peer_python() -> Path:
    python = TOOLS / "venv" / "bin" / "python"
    _once(
        "venv",
        [sys.executable, "-m", "venv", str(TOOLS / "venv")],
        [str(python), "-m", "pip", "install", "--quiet", *PEER_PACKAGES],
    )
    return python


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
