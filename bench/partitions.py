"""What partitions gain and what they cost. A missed target is a result, not a failure.

ceiling  Each node's processor time per three-step run: 16 partitions on a Cluster of 4, against one partition
         on a Cluster of 1. The ceiling is a model: the rate at which the busiest node would fill one core.
memory   What parked runs add to the fullest of those 4 nodes, over the mean.
latency  A signal's p50 on 16 partitions, with a shared tag and without, against one partition, on one Redis.
single   One partition in this tree against the tree of `--before`, in alternating rounds.
idle     An idle worker's processor time on 64 partitions.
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
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import redis
import uvloop

from bench import servers
from bench.engines.rdurable_partitions import PARTITIONS, Apart, Client, Tagged
from bench.processes import HOST, free_port, unwind_on_signals
from bench.rig import Rig, Setup
from bench.workloads import QUICK, Sizes, expect, fill, repeat, signal_latency

ROOT = Path(__file__).parents[1]
NODES, SLOTS = 4, 16384
BEFORE = "f687d3d"  # the last commit without any code for partitions

# It runs in either tree, with that tree's own workloads.
_SINGLE = """
import json, sys, uvloop
import rdurable
from pathlib import Path
from bench.engines.rdurable import Client
from bench.rig import Setup
from bench.workloads import Sizes, signal_latency, throughput

async def measure(url, sizes):
    assert Path(rdurable.__file__).is_relative_to(Path.cwd()), rdurable.__file__
    async with Client.open(Setup(url)) as rig:
        return (await throughput(rig, sizes))["rate"], (await signal_latency(rig, sizes))["p50"]

print(json.dumps(uvloop.run(measure(sys.argv[1], Sizes(**json.loads(sys.argv[2]))))))
"""


def _verdict(met: bool, target: str) -> str:
    return f"The target, {target}, is {'met' if met else 'missed'}."


@contextmanager
def _cluster(options: argparse.Namespace, size: int) -> Iterator[tuple[str, list[Any]]]:
    """Primaries with equal ranges of slots. Gives the URL and a client of each."""
    with ExitStack() as stack:
        nodes: list[Any] = []
        addresses: list[tuple[int, int]] = []
        for index in range(size):
            bus = free_port()
            arguments = "--cluster-enabled", "yes", "--cluster-port", str(bus)
            url = stack.enter_context(servers.redis(options.data_dir, options.fsync, *arguments))
            node = stack.enter_context(redis.Redis.from_url(url, protocol=2, decode_responses=True))
            slots = SLOTS * index // size, SLOTS * (index + 1) // size - 1
            node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            for address in addresses:
                node.execute_command("CLUSTER", "MEET", HOST, *address)
            nodes.append(node)
            addresses.append((node.get_connection_kwargs()["port"], bus))
        deadline = time.monotonic() + 30
        while not all("cluster_state:ok" in node.execute_command("CLUSTER", "INFO") for node in nodes):
            expect(time.monotonic() < deadline, True, "whether the Cluster formed in time")
            time.sleep(0.05)
        yield "redis+cluster://" + ",".join(f"{HOST}:{port}" for port, _ in addresses), nodes


@asynccontextmanager
async def _rig(kind: type[Rig], setup: Setup, partitions: int) -> AsyncIterator[Rig]:
    os.environ["RDURABLE_PARTITIONS"] = str(partitions)  # for the worker's process too
    try:
        async with kind.open(setup) as rig:
            yield rig
    finally:
        del os.environ["RDURABLE_PARTITIONS"]


def _processor_seconds(node: Any) -> float:
    used = node.info("cpu")
    return float(used["used_cpu_sys"] + used["used_cpu_user"])


def _scripts_run(nodes: list[Any]) -> int:
    return sum(node.info("commandstats").get("cmdstat_evalsha", {"calls": 0})["calls"] for node in nodes)


async def _cost_per_run(options: argparse.Namespace, size: int, partitions: int) -> tuple[list[float], float]:
    """Each node's microseconds for one of all the runs, wherever that ran, and a run's share of batches."""
    with _cluster(options, size) as (url, nodes):
        async with _rig(Client, Setup(url), partitions) as rig:

            async def run() -> None:
                expect(await rig.run("steps", 3), 3, "the result")

            await repeat(run, options.in_flight, options.in_flight)
            before, batches = [_processor_seconds(node) for node in nodes], _scripts_run(nodes)
            await repeat(run, options.runs, options.in_flight)
            used = [_processor_seconds(node) - began for node, began in zip(nodes, before, strict=True)]
            batches = _scripts_run(nodes) - batches
    return [seconds / options.runs * 1e6 for seconds in used], batches / options.runs


async def ceiling(options: argparse.Namespace, _: Sizes) -> None:
    (alone,), batches_alone = await _cost_per_run(options, 1, 1)
    spread, batches_spread = await _cost_per_run(options, NODES, PARTITIONS)
    gain = alone / max(spread)
    print(
        f"With {options.in_flight} runs in flight, one node spends {alone:.0f} µs a run, and {NODES} spend "
        f"{', '.join(f'{each:.0f}' for each in spread)} µs. As a model, the ceiling goes from "
        f"{1e6 / alone:,.0f} to {1e6 / max(spread):,.0f} runs a second: {gain:.2f} times. "
        f"A run takes {batches_alone:.2f} batches on one node, and {batches_spread:.2f} on {NODES}.",
        _verdict(gain >= 3, "at least 3"),
    )


def _stored_bytes(node: Any) -> int:
    info = node.info("memory")
    return int(info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"])


async def memory(options: argparse.Namespace, sizes: Sizes) -> None:
    with _cluster(options, NODES) as (url, nodes):
        async with _rig(Client, Setup(url, parked=True), PARTITIONS) as rig:
            await fill(rig, 200)  # so that every node has the scripts
            await asyncio.sleep(2)  # Redis recounts its clients' buffers about once a second
            before = [_stored_bytes(node) for node in nodes]
            await fill(rig, sizes.parked_runs)
            await asyncio.sleep(2)
            added = [_stored_bytes(node) - began for node, began in zip(nodes, before, strict=True)]
    skew = max(added) / statistics.mean(added)
    print(
        f"{sizes.parked_runs:,} parked runs add {', '.join(f'{each / 1e6:.2f}' for each in added)} MB. "
        f"The fullest node has {skew:.3f} times the mean.",
        _verdict(skew <= 1.15, "at most 1.15"),
    )


async def latency(options: argparse.Namespace, sizes: Sizes) -> None:
    cases = [(Tagged, 1), (Tagged, PARTITIONS), (Apart, PARTITIONS)]
    rounds = []
    with servers.redis(options.data_dir, options.fsync) as url:
        for _ in range(options.rounds):
            medians = []
            for kind, partitions in cases:
                async with _rig(kind, Setup(url), partitions) as rig:
                    medians.append((await signal_latency(rig, sizes))["p50"])
            rounds.append(medians)
    for column, (name, target) in enumerate([("With a shared tag", 1.1), ("Without", 2.5)], 1):
        ratio = statistics.median(each[column] / each[0] for each in rounds)
        print(
            f"{name}, a signal takes {statistics.median(each[column] for each in rounds):.2f} ms at p50, "
            f"against {statistics.median(each[0] for each in rounds):.2f} ms: {ratio:.2f} times.",
            _verdict(ratio <= target, f"at most {target}"),
        )


def _measure_tree(tree: Path, options: argparse.Namespace, sizes: Sizes) -> list[float]:
    with servers.redis(options.data_dir, options.fsync) as url:
        command = [sys.executable, "-c", _SINGLE, url, json.dumps(vars(sizes))]
        output = subprocess.check_output(command, cwd=tree, env=os.environ | {"PYTHONPATH": str(tree)})
    return list(json.loads(output))


async def single(options: argparse.Namespace, sizes: Sizes) -> None:
    figures: dict[Path, list[list[float]]] = {}
    with tempfile.TemporaryDirectory(prefix="rdurable-bench-") as directory:
        old, archive = Path(directory, "tree").resolve(), Path(directory, "tree.tar")
        subprocess.run(["git", "archive", "-o", archive, options.before], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, old)
        for number in range(options.rounds):
            for tree in (ROOT, old) if number % 2 else (old, ROOT):
                figures.setdefault(tree, []).append(_measure_tree(tree, options, sizes))
    (rate, p50), (old_rate, old_p50) = (
        map(statistics.median, zip(*figures[tree], strict=True)) for tree in (ROOT, old)
    )
    print(
        f"One partition does {rate:,.0f} runs a second against {old_rate:,.0f} at {options.before} "
        f"({rate / old_rate - 1:+.1%}), and a signal takes {p50:.3f} ms against {old_p50:.3f} ms "
        f"({p50 / old_p50 - 1:+.1%}). That counts every change since, not only partitions.",
        _verdict(rate >= 0.97 * old_rate and p50 <= 1.03 * old_p50, "within 3%"),
    )


async def idle(options: argparse.Namespace, sizes: Sizes) -> None:
    with servers.redis(options.data_dir, options.fsync) as url:
        async with _rig(Client, Setup(url), 64) as rig:
            await asyncio.sleep(3)
            before, began = sum(rig.worker.cpu_times()[:2]), time.monotonic()
            await asyncio.sleep(4 + 2 * sizes.seconds)
            share = (sum(rig.worker.cpu_times()[:2]) - before) / (time.monotonic() - began)
    print(f"An idle worker on 64 partitions uses {share:.2%} of a core.", _verdict(share < 0.02, "under 2%"))


MEASUREMENTS = {each.__name__: each for each in (ceiling, memory, latency, single, idle)}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.partitions", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=list(MEASUREMENTS), default=list(MEASUREMENTS))
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    parser.add_argument("--runs", type=int, default=10_000, help="for the ceiling; default 10000")
    parser.add_argument("--in-flight", type=int, default=512, help="for the ceiling; default 512")
    parser.add_argument("--rounds", type=int, default=3, help="default 3")
    parser.add_argument("--before", default=BEFORE, help=f"a commit; default {BEFORE}")
    parser.add_argument("--fsync", choices=["always", "everysec"], default="always")
    parser.add_argument("--data-dir", type=Path, default=Path("/var/tmp"), help="default /var/tmp")
    options = parser.parse_args()
    os.environ.pop("RDURABLE_PARTITIONS", None)
    unwind_on_signals()
    for name in options.only:
        uvloop.run(MEASUREMENTS[name](options, QUICK if options.quick else Sizes()))


if __name__ == "__main__":
    main()
