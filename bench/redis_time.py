"""Redis's processor time for a run and for a signal, beside the last release: `python -m bench.redis_time`.

A round measures both, each with its own script, client and worker on a new server, and the order alternates.
One harness drives both. A ratio is the median of the rounds' ratios. Run it on an otherwise idle machine.
"""

import argparse
import asyncio
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvloop

import rdurable
from bench import servers
from bench.costs import cost_of_a_run
from bench.engines.rdurable import Client
from bench.processes import ROOT, BenchError, process, unwind_on_signals
from bench.results import Results, Target, markdown, number
from bench.rig import Setup
from bench.workloads import BATCH, IDLE, QUICK, Figures, Sizes, expect, keep_busy, start_waiting

RELEASE = "d4461cc"
ROWS = [
    ("Three-step run, 64 in flight", "run", Target("≤", 0.7)),
    ("Signal to a warm run, and its ending", "warm", Target("<", 1)),
    ("Signal to a parked run, and its ending", "parked", Target("<", 1)),
]


async def _redis_microseconds(rig: Client) -> float:
    info = await rig.redis.info("cpu")
    return float(info["used_cpu_user"] + info["used_cpu_sys"]) * 1e6


async def _cost_of_a_wake(rig: Client, sizes: Sizes) -> float:
    """Signals go one at a time, so each pays for whole script calls."""
    costs = []
    for _ in range(1 + sizes.samples // BATCH):
        runs = await asyncio.gather(*(start_waiting(rig, "wait") for _ in range(BATCH)))
        await rig.settle([handle for _, handle, _ in runs])
        before = await _redis_microseconds(rig)
        for key, _, token in runs:
            await rig.signal(token)
            await rig.reports.take(f"woke {key}")
            await asyncio.sleep(IDLE)
        costs.append((await _redis_microseconds(rig) - before) / BATCH)
    return statistics.median(costs[1:])


async def _client(address: str, sizes: Sizes) -> Figures:
    expect(Path(rdurable.__file__).resolve().parents[1], ROOT, "the code under test")
    async with Client.open(Setup(address)) as rig:
        warm_at = time.monotonic() + 1
        await keep_busy(rig, lambda: time.monotonic() > warm_at)
        figures = {
            "run": (await cost_of_a_run(rig, sizes))["redis"],
            "warm": await _cost_of_a_wake(rig, sizes),
        }
    async with Client.open(Setup(address, parked=True)) as rig:
        return figures | {"parked": await _cost_of_a_wake(rig, sizes)}


@contextmanager
def _released_tree() -> Iterator[Path]:
    archive = subprocess.run(
        ["git", "archive", RELEASE, "rdurable", "lua"], cwd=ROOT, capture_output=True, check=False
    )
    if archive.returncode:
        raise BenchError(f"this needs the repository's whole history: {archive.stderr.decode()}")
    with tempfile.TemporaryDirectory(prefix="rdurable-released-") as name:
        subprocess.run(["tar", "-x", "-C", name], input=archive.stdout, check=True)
        shutil.copytree(ROOT / "bench", Path(name) / "bench")
        yield Path(name)


def _measure(tree: Path, options: argparse.Namespace) -> Figures:
    with servers.redis(options.data_dir, options.fsync) as address:
        command = [
            sys.executable,
            "-m",
            "bench.redis_time",
            "--client",
            address,
            *["--quick"] * options.quick,
        ]
        env = os.environ | {"PYTHONPATH": str(tree)}
        with process(command, cwd=tree, env=env, stdout=subprocess.PIPE, start_new_session=True) as client:
            output, _ = client.communicate()
    if client.returncode:
        raise BenchError(f"the measurement of {tree} failed")
    figures: Figures = json.loads(output)
    return figures


def _table(results: Results) -> str:
    lines = []
    for label, name, target in ROWS:
        ours, theirs = f"present.{name}", f"released.{name}"
        ratio = results.paired_ratio(ours, theirs)
        words, _, verdict = target.cells(ratio, results)
        lines.append(
            [label, *map(number, [results.median(ours), results.median(theirs), ratio]), words, verdict]
        )
    return markdown(["Redis's processor time (µs)", "Present", RELEASE, "Ratio", "Target", "Verdict"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.redis_time", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--fsync", choices=["always", "everysec"], default="always")
    parser.add_argument("--quick", action="store_true", help="one small round, to check the harness")
    parser.add_argument("--data-dir", type=Path, default=Path("/var/tmp"), help="on a real disk")
    parser.add_argument("--client", help=argparse.SUPPRESS)
    options, results = parser.parse_args(), Results()
    unwind_on_signals()
    if options.client:
        return print(json.dumps(uvloop.run(_client(options.client, QUICK if options.quick else Sizes()))))
    with _released_tree() as released:
        trees = [("released", released), ("present", ROOT)]
        for _ in range(1 if options.quick else max(options.rounds, 1)):
            for name, tree in trees:
                results.add(name, _measure(tree, options))
            trees.reverse()
    print(_table(results))


if __name__ == "__main__":
    main()
