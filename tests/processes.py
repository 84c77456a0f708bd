"""Workers in processes of their own, for tests that kill, stop or terminate one.

    process = await resources.enter_async_context(worker_process(engine, __name__, lease="1s"))
    process.kill()

Run as a module, this file is that worker.
"""

import asyncio
import importlib
import json
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import rdurable
from tests.support import internals


@asynccontextmanager
async def joined(process):
    """Waits for a worker's process to say that it has joined, and kills it at the end."""
    try:
        assert await process.stdout.readline() == b"joined\n", "the worker did not start"
        yield
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


@asynccontextmanager
async def worker_process(engine, module, worker=None, **settings):
    """Serve every workflow of a module in the engine's namespace. Gives the process once it has joined."""
    inherited = internals(engine).settings
    settings = {
        "url": inherited.url,
        "namespace": inherited.namespace,
        "keep_warm": f"{inherited.keep_warm}ms",
        **settings,
    }
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", __name__, module, json.dumps(settings), json.dumps(worker or {})),
        cwd=Path(__file__).parent.parent,
        stdout=asyncio.subprocess.PIPE,
    )
    async with joined(process):
        yield process


def note(path, line):
    """Append a line to a file, as a record of side effects that outlives a killed process."""
    with open(path, "a") as file:
        file.write(f"{line}\n")


def notes(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


async def _serve(module, settings, options):
    values = vars(importlib.import_module(module)).values()
    workflows = {value for value in values if isinstance(value, rdurable.Workflow)}
    async with rdurable.Engine(workflows=workflows, **json.loads(settings)) as engine:
        worker = engine.worker(**json.loads(options))
        running = asyncio.create_task(worker.run())
        while not (running.done() or (worker.session and worker.session.services.lease.valid_until)):
            await asyncio.sleep(0.005)
        if not running.done():
            print("joined", flush=True)
        await running


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
