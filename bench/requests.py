"""The round trip of a request to a warm run, against the latency of a signal to one.

A signal is timed one way, to the first line after the wait. A request is timed there and back.
The target is 2.5 times the signal's latency, at p50. A missed target is a result, not a failure.
"""

import argparse
import asyncio
import statistics
import time
from pathlib import Path

import uvloop

from bench import servers
from bench.engines.rdurable_requests import Client
from bench.processes import unwind_on_signals
from bench.rig import Setup
from bench.workloads import BATCH, IDLE, Figures, Sizes, expect, percentiles, signal_latency, start_waiting

TARGET = 2.5


async def round_trip(rig: Client, sizes: Sizes) -> Figures:
    """Sampled as `signal_latency` is: one waiting run for each sample, and a first batch to warm up."""
    samples: list[int] = []
    while len(samples) < BATCH + sizes.samples:
        runs = await asyncio.gather(*(start_waiting(rig, "desk") for _ in range(BATCH)))
        await rig.settle([handle for _, handle, _ in runs])
        for key, handle, token in runs:
            await asyncio.sleep(IDLE)
            sent = time.monotonic_ns()
            reply: str = await rig.engine.request(handle.id, "echo", key)
            samples.append(time.monotonic_ns() - sent)
            expect(reply, key, "the reply")
            await rig.signal(token)
            expect((await rig.reports.take(f"woke {key}"))["passes"], 1, "the number of passes")
            await rig.result(handle)
    return percentiles(samples[BATCH:])


async def _compare(url: str, sizes: Sizes, rounds: int) -> float:
    ratios = []
    async with Client.open(Setup(url)) as rig:
        for _ in range(rounds):
            signal, request = await signal_latency(rig, sizes), await round_trip(rig, sizes)
            ratios.append(request["p50"] / signal["p50"])
            print(
                f"signal p50 {signal['p50']:.2f} ms, p99 {signal['p99']:.2f} ms; "
                f"request p50 {request['p50']:.2f} ms, p99 {request['p99']:.2f} ms"
            )
    return statistics.median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.requests", description=__doc__)
    parser.add_argument("--samples", type=int, default=400, help="of each, in a round; default 400")
    parser.add_argument("--rounds", type=int, default=3, help="default 3")
    parser.add_argument("--fsync", choices=["always", "everysec"], default="always")
    parser.add_argument("--data-dir", type=Path, default=Path("/var/tmp"), help="default /var/tmp")
    options = parser.parse_args()
    unwind_on_signals()
    with servers.redis(options.data_dir, options.fsync) as url:
        ratio = uvloop.run(_compare(url, Sizes(samples=options.samples), options.rounds))
    print(
        f"With appendfsync {options.fsync}, a round trip takes {ratio:.2f} times a signal's latency. "
        f"The target of {TARGET} is {'met' if ratio <= TARGET else 'missed'}."
    )


if __name__ == "__main__":
    main()
