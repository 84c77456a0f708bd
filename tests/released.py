"""Runs the last release beside this code, in a process of its own, for tests of rolling upgrades.

    async with released_worker(engine, __name__):   # serves the module's workflows
        ...
    printed = await released_client(engine, "print(await engine.run('echo', 1))")

The module may use only what that release has. Its code comes from the repository's history.
"""

import asyncio
import atexit
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

import pytest

from tests.processes import joined
from tests.support import PARTITIONS, internals

RELEASE = "d4461cc"
ROOT = Path(__file__).parent.parent

_PROGRAM = """
import asyncio, importlib, sys
import rdurable
assert rdurable.__file__.startswith({checkout!r}), rdurable.__file__

async def main():
    values = vars(importlib.import_module({module!r})).values() if {module!r} else ()
    workflows = {{value for value in values if isinstance(value, rdurable.Workflow)}}
    async with rdurable.Engine(workflows=workflows, **{settings!r}) as engine:
{body}

asyncio.run(main())
"""


@cache
def _checkout():
    folder = tempfile.mkdtemp(prefix="rdurable-released-")
    atexit.register(shutil.rmtree, folder)
    archive = subprocess.run(["git", "archive", RELEASE, "rdurable", "lua"], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"this test needs the repository's whole history: {archive.stderr}"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


async def _start(engine, module, body, settings):
    if PARTITIONS > 1:
        pytest.skip("one partition only: the last release refuses several")
    settings = {
        "url": internals(engine).settings.url,
        "namespace": internals(engine).settings.namespace,
        **settings,
    }
    body = textwrap.indent(textwrap.dedent(body), " " * 8)
    program = _PROGRAM.format(module=module, settings=settings, body=body, checkout=_checkout())
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", program),
        cwd=_checkout(),
        env={**os.environ, "PYTHONPATH": os.pathsep.join([_checkout(), str(ROOT)])},
        stdout=asyncio.subprocess.PIPE,
    )


async def released_client(engine, code, module="", **settings):
    """Run `code`, which may await and has `engine`, and give what it printed."""
    process = await _start(engine, module, code, settings)
    printed, _ = await process.communicate()
    assert process.returncode == 0
    return printed.decode().strip()


@asynccontextmanager
async def released_worker(engine, module, **settings):
    """Gives the process once it has joined, and kills it at the end."""
    body = """
        async with engine.worker():
            print("joined", flush=True)
            await asyncio.Event().wait()
    """
    process = await _start(engine, module, body, settings)
    async with joined(process):
        yield process
