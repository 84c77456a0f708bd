"""Splits the time of a run and of a signal between the processes, the script and the disk."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from bench.engines.rdurable import Client
from bench.workloads import IDLE, Figures, Sizes, keep_busy, percentiles, signal_latency


async def cost_of_a_run(rig: Client, sizes: Sizes) -> Figures:
    """Microseconds per three-step run, with 64 in flight.

    A namespace lives on one thread of one server, so the inverse of Redis's share is the most runs
    per second that it can reach with any number of workers, waiting for the disk aside.
    """

    async def counters() -> Figures:
        info, worker = await rig.redis.info("cpu", "commandstats"), rig.worker.cpu_times()
        return {
            "elapsed": time.monotonic() * 1e6,
            "client": time.process_time() * 1e6,
            "worker": (worker.user + worker.system) * 1e6,
            "redis": (info["used_cpu_user"] + info["used_cpu_sys"]) * 1e6,
            "script": info["cmdstat_evalsha"]["usec"],
            "batches": info["cmdstat_evalsha"]["calls"],
        }

    before, end = await counters(), time.monotonic() + sizes.seconds
    runs = len(await keep_busy(rig, lambda: time.monotonic() > end))
    cost = {name: (after - before[name]) / runs for name, after in (await counters()).items()}
    return cost | {"ceiling": 1e6 / cost["redis"]}


async def cost_of_a_signal(rig: Client, sizes: Sizes) -> Figures:
    """The warm latency, and how long its script ran by SLOWLOG, whose threshold spares single commands."""
    await rig.redis.config_set("slowlog-log-slower-than", 30, "slowlog-max-len", 100_000)
    await rig.redis.slowlog_reset()
    latency = await signal_latency(rig, sizes)
    entries = await rig.redis.slowlog_get(-1)
    await rig.redis.config_set("slowlog-log-slower-than", -1)
    scripts = [entry["duration"] for entry in entries if b'[["signal",' in entry["command"]]
    return latency | {"script": statistics.median(scripts) / 1000}


def cost_of_an_fsync(directory: Path, sizes: Sizes) -> Figures:
    samples = []
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        for _ in range(sizes.samples):
            time.sleep(IDLE)
            began = time.monotonic_ns()
            file.write(bytes(1000))
            os.fsync(file.fileno())
            samples.append(time.monotonic_ns() - began)
    return percentiles(samples)
