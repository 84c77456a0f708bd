"""rdurable beside the floor, Restate and DBOS.

In each round every server starts empty and runs its workloads while the others are down, since
an idle peer still polls. The order of the servers rotates from round to round. Each measurement
has one client process and one worker process, both under uvloop. A reported figure, a p99
included, is the median of its rounds, and a ratio is the median of the rounds' ratios.
"""

import json
import subprocess
import sys
from argparse import Namespace
from collections import defaultdict
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

from bench import install, servers
from bench.processes import process
from bench.results import Results, Target, markdown, number
from bench.workloads import WORKLOADS, Sizes

ENGINES = {"rdurable": "rdurable", "floor": "Floor", "restate": "Restate", "dbos": "DBOS"}


class Row(NamedTuple):
    label: str
    figure: str
    target: Target


def _versus(label: str, figure: str, relation: str, bound: float, peer: str = "restate") -> Row:
    return Row(label, figure, Target(relation, bound, f"{peer}.{figure}", ENGINES[peer]))


ROWS = [
    _versus("Three-step runs per second, 64 in flight", "throughput.rate", "≥", 5),
    _versus("Signal to workflow code, warm, p50 (ms)", "warm.p50", "≤", 1.3, "floor"),
    _versus("Signal to workflow code, warm, p99 (ms)", "warm.p99", "<", 1),
    Row(
        "Signal to workflow code, parked, p50 (ms)",
        "parked.p50",
        Target("≤", 1.7, "floor.warm.p50", "Floor"),
    ),
    _versus("One-step run, start to result, p50 (ms)", "one-step.p50", "≤", 0.3),
    _versus("Signals per second to one run, one at a time", "chain.rate", ">", 1),
    Row("Time of the last 100 of those over the first 100", "chain.drift", Target("≤", 1.2)),
    _versus("Lateness of a 1 s sleep, p50 (ms)", "sleep.p50", "≤", 1.5),
    _versus("Lateness of a 1 s sleep, p99 (ms)", "sleep.p99", "≤", 1.5),
    Row("Worker memory per warm run (kB)", "memory.worker", Target("≤", 12)),
    # The aim is nothing at all; 0.1 kB a run is what a resident set can resolve.
    Row("Worker memory per parked run (kB)", "parked-memory.worker", Target("≤", 0.1)),
    Row("Redis memory per parked run (kB)", "parked-memory.store", Target("≤", 2)),
]


def measure(options: Namespace, sizes: Sizes, results: Results) -> None:
    chosen = [
        (engine, name)
        for name, workload in WORKLOADS.items()
        for engine in workload.engines
        if name in options.workloads and engine in options.engines
    ]
    if ("rdurable", "parked") in chosen and "floor" in options.engines:
        chosen = list(dict.fromkeys([("floor", "warm"), *chosen]))  # Its target needs the floor.
    redis = partial(servers.redis, fsync=options.fsync)
    places = {"floor": redis, "rdurable": redis, "restate": servers.restate, "dbos": servers.postgres}
    grouped = defaultdict(list)
    for engine, name in chosen:
        # What earlier workloads left in Redis would blur its growth, so that one gets a new server.
        grouped[places[engine], name == "parked-memory"].append((engine, name))
    stages = [
        (server, sys.executable if server is redis else install.peer_python(), jobs)
        for (server, _), jobs in grouped.items()
    ]
    for _ in range(options.rounds):
        for server, interpreter, jobs in stages:
            with server(options.data_dir) as address:
                for engine, name in jobs:
                    command = [interpreter, "-m", "bench.client", engine, name, address]
                    command.append(json.dumps(asdict(sizes)))
                    # In its own session, it is interrupted once, by this process.
                    with process(command, stdout=subprocess.PIPE, start_new_session=True) as client:
                        output, _ = client.communicate()
                    if client.returncode == 0 and output:
                        results.add(f"{engine}.{name}", json.loads(output))
                    else:
                        results.fail(f"{engine}.{name}")
        stages = stages[1:] + stages[:1]


def table(results: Results) -> str:
    lines = []
    for row in ROWS:
        values = [results.median(f"{engine}.{row.figure}") for engine in ENGINES]
        if any(value is not None for value in values):
            judged = row.target.paired_cells(f"rdurable.{row.figure}", results)
            lines.append([row.label, *map(number, values), *judged])
    return markdown(["Workload", *ENGINES.values(), "Target", "Ratio", "Verdict"], lines)
