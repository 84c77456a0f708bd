"""A step may fork, however its worker was started."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import rdurable
from tests.support import reaches

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def keep_warm():
    return "60s"


def pool():
    with FORK.Pool(2) as processes:
        processes.apply_async(time.sleep, (60,))  # so that leaving the block needs SIGTERM to work
        return processes.map(abs, [-1, -2])


def executor():
    with ProcessPoolExecutor(1, FORK) as processes:
        return processes.submit(abs, -3).result()


def process():
    child = FORK.Process()
    child.start()
    child.join()
    return child.exitcode


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def terminated_at_once():
    if not (pid := os.fork()):
        time.sleep(60)
    os.kill(pid, signal.SIGTERM)
    return status_of(pid)


def exiting():
    return status_of(pid) if (pid := os.fork()) else sys.exit(7)


def returning():
    return status_of(pid) if (pid := os.fork()) else "the child's"


def program():
    child = subprocess.Popen(["sleep", "60"], preexec_fn=os.getpid)
    child.terminate()
    return child.wait()


CASES = [pool, executor, process, terminated_at_once, exiting, returning, program]
RESULTS = [[1, 2], 3, 0, -signal.SIGTERM, 7, 0, -signal.SIGTERM]


async def on_the_loop(fn):
    return fn()


async def async_program():
    child = await asyncio.create_subprocess_exec("sleep", "60")
    child.terminate()
    return await child.wait()


@rdurable.workflow
async def forking(ctx):
    results = [await ctx.step(fn) for fn in CASES]
    results += [await ctx.step(on_the_loop, fn) for fn in CASES]
    return [*results, await ctx.step(async_program)]


@rdurable.workflow
async def idle(ctx):
    await ctx.step(os.getpid)


RUN = f"""
import asyncio, rdurable, {__name__} as flows
asyncio.run(rdurable.Engine(workflows=[flows.forking, flows.idle]).worker().run())
"""


@pytest.mark.parametrize(
    "arguments", [["-m", "rdurable", "worker", __name__], ["-c", RUN]], ids=["cli", "run"]
)
async def test_forked_children_work_and_leave_the_worker_alone(connect, redis_url, namespace, arguments):
    engine = connect()
    worker = await asyncio.create_subprocess_exec(
        *(sys.executable, *arguments),
        cwd=Path(__file__).parents[2],
        env={**os.environ, "RDURABLE_URL": redis_url, "RDURABLE_NAMESPACE": namespace},
        start_new_session=True,
    )
    try:
        assert await (await engine.start("forking")).result("20s") == [*RESULTS, *RESULTS, -signal.SIGTERM]
        await reaches(await engine.start("idle"), "completed")
        worker.terminate()
        assert await worker.wait() == 0  # it drained, so its own handler is intact
    finally:
        with suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
        await worker.wait()
