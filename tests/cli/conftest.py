import asyncio
import json
import os
import pty
import re
import signal
import sys
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from io import BytesIO, TextIOWrapper

import psutil
import pytest
import typer

from rdurable.cli import app
from tests.support import eventually


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture(autouse=True)
def _surroundings(monkeypatch, tmp_path, redis_url, namespace, audited):
    """No command can fall back on the default URL, and an APP that one imports is forgotten."""
    monkeypatch.setenv("RDURABLE_URL", redis_url)
    monkeypatch.setenv("RDURABLE_NAMESPACE", namespace)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def write(tmp_path):
    def write(name, source):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(source).lstrip("\n"))

    return write


@dataclass
class Output:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        """Each line, with its padding squeezed out."""
        return [" ".join(line.split()) for line in self.out.splitlines()]


@cache
def root():
    return typer.main.get_command(app)


@pytest.fixture
def cli(capsys, monkeypatch):
    """`await cli(*arguments, status=0)` runs a command in a thread, beside the test's worker."""

    def invoke(arguments):
        with pytest.raises(SystemExit) as leaving:
            root().main(arguments, prog_name="rdurable")
        return leaving.value.code

    async def cli(*arguments, status=0, stdin=b""):
        capsys.readouterr()
        monkeypatch.setattr(sys, "stdin", TextIOWrapper(BytesIO(stdin)))
        code = await asyncio.to_thread(invoke, [*map(str, arguments)])
        output = Output(*capsys.readouterr())
        assert code == status, output
        return output

    return cli


class Program:
    """`rdurable` as a process on a terminal. `screen` is all that it has printed."""

    def __init__(self, process, terminal):
        self.process, self._terminal, self._bytes, self._family = process, terminal, b"", set()

    @property
    def screen(self):
        with suppress(OSError):  # nothing more for now, or ever
            while data := os.read(self._terminal, 2**16):
                self._bytes += data
        return self._bytes.decode(errors="replace").replace("\r\n", "\n")

    def type(self, keys):
        os.write(self._terminal, keys.encode())

    async def prints(self, text, times=1):
        try:
            await eventually(lambda: self.screen.count(text) >= times, timeout=40)
        except AssertionError:
            raise AssertionError(f"{text!r} was not printed:\n{self.screen}") from None

    def family(self):
        """The live processes among those that it has been seen to start."""
        with suppress(psutil.NoSuchProcess):
            if self.process.returncode is None:
                self._family |= set(psutil.Process(self.process.pid).children(recursive=True))
        alive = []
        for each in self._family:
            with suppress(psutil.NoSuchProcess):
                alive += [each] if each.is_running() and each.status() != psutil.STATUS_ZOMBIE else []
        return alive

    async def ends(self):
        await eventually(lambda: (self.screen, self.process.returncode)[1] is not None, timeout=40)
        assert not re.search(r'File ".*/(rdurable|asyncio)/', self.screen), self.screen
        return self.process.returncode

    async def close(self):
        for each in [*self.family(), self.process]:
            with suppress(ProcessLookupError, psutil.NoSuchProcess):
                each.kill()
        await self.process.wait()
        os.close(self._terminal)


@pytest.fixture
def launch(resources):
    # A suite run under nohup or in the background would have its programs inherit ignored signals.
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            resources.callback(signal.signal, number, signal.signal(number, lambda *_: None))

    async def launch(*arguments, **env):
        ours, theirs = pty.openpty()
        os.set_blocking(ours, False)
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "rdurable", *map(str, arguments)),
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            env={**os.environ, **env},
        )
        os.close(theirs)
        program = Program(process, ours)
        resources.push_async_callback(program.close)
        return program

    return launch
