"""Tasks per second beside Celery and arq: `python -m bench.tasks`.

A task adds one to a number. It counts once its result has been stored, read back and checked. One client
process keeps 16 waves of 25 tasks in flight. Each measurement has a new Redis with the same settings.

Each engine's module says how it is tuned. Every engine is also tried with 1, 2 and 4 worker processes, and
Celery with two pools, and its best in a round is what counts. The ratio is the median of the rounds' ratios
to the faster peer. Run it on an otherwise idle machine.
"""

import argparse
import asyncio
import importlib
import json
import statistics
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop

from bench import install
from bench.processes import BenchError, process, unwind_on_signals
from bench.results import Results, Target, markdown, number
from bench.rig import Setup
from bench.workloads import QUICK, Sizes, expect

WAVES, WAVE = 16, 25
TIMEOUT = 120
TARGET = Target("≥", 2)
# The modules of bench/engines/ that stand for each engine.
ENGINES = {"rdurable": ["rdurable_tasks"], "celery": ["celery", "celery_threads"], "arq": ["arq"]}


async def _client(module: str, workers: int, address: str, seconds: float) -> float:
    client, setup = importlib.import_module(f"bench.engines.{module}").Client, Setup(address)
    async with asyncio.timeout(TIMEOUT), AsyncExitStack() as stack:
        rig, *_ = [await stack.enter_async_context(client.open(setup)) for _ in range(workers)]

        async def lane(end: float) -> int:
            done = 0
            while time.monotonic() < end:
                expect(await rig.wave(range(WAVE)), list(range(1, WAVE + 1)), "a wave's results")
                done += WAVE
            return done

        async def rate(seconds: float) -> float:
            began = time.monotonic()
            counts = await asyncio.gather(*(lane(began + seconds) for _ in range(WAVES)))
            return sum(counts) / (time.monotonic() - began)

        await rate(seconds / 4)  # the warm-up
        return await rate(seconds)


def _measure(engine: str, module: str, workers: int, options: argparse.Namespace) -> float:
    from bench import servers  # Loads rdurable, which a peer's environment lacks.

    python = sys.executable if engine == "rdurable" else install.queue_python(engine)
    seconds = (QUICK if options.quick else Sizes()).seconds
    with servers.redis(options.data_dir, options.fsync) as address:
        command = [python, "-m", "bench.tasks", "--client", json.dumps([module, workers, address, seconds])]
        with process(command, stdout=subprocess.PIPE, start_new_session=True) as client:
            output, _ = client.communicate()
    if client.returncode:
        raise BenchError(f"{module} failed with {workers} workers")
    return float(output)


def _report(options: argparse.Namespace, results: Results) -> str:
    lines = [
        [module, *(number(results.median(f"{module}.{workers}")) for workers in options.workers)]
        for modules in ENGINES.values()
        for module in modules
    ]
    table = markdown(["Tasks per second", *(f"Workers: {workers}" for workers in options.workers)], lines)
    best = zip(*(results.rounds[f"{engine}.best"] for engine in ENGINES), strict=True)
    ratio = statistics.median(ours / max(peers) for ours, *peers in best)
    words, _, verdict = TARGET.cells(ratio, results)
    return (
        f"{table}\n\nrdurable over the faster peer: {ratio:.2f} (target {words}: {verdict}). "
        f"{install.CELERY}, {install.ARQ}, appendfsync {options.fsync}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.tasks", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--workers", type=int, nargs="+", default=[1, 2, 4], help="numbers of processes to try"
    )
    parser.add_argument("--fsync", choices=["always", "everysec"], default="always")
    parser.add_argument("--quick", action="store_true", help="one small round, to check the harness")
    parser.add_argument("--data-dir", type=Path, default=Path("/var/tmp"), help="on a real disk")
    parser.add_argument("--client", type=json.loads, help=argparse.SUPPRESS)
    options, results = parser.parse_args(), Results()
    unwind_on_signals()
    if options.client:
        return print(uvloop.run(_client(*options.client)))
    order = list(ENGINES)
    for _ in range(1 if options.quick else max(options.rounds, 1)):
        for engine in order:
            rates: list[float] = []
            for module in ENGINES[engine]:
                figures = {str(count): _measure(engine, module, count, options) for count in options.workers}
                results.add(module, figures)
                rates += figures.values()
            results.add(engine, {"best": max(rates)})
        order = order[1:] + order[:1]
    print(_report(options, results))


if __name__ == "__main__":
    main()
