"""The client process of one measurement: `python -m bench.client ENGINE WORKLOAD ADDRESS SIZES`.

It is a process of its own because the peers live in another environment. It prints its figures
as JSON.
"""

import asyncio
import importlib
import json
import sys
from contextlib import suppress

import uvloop

from bench.processes import unwind_on_signals
from bench.rig import Setup
from bench.workloads import WORKLOADS, Sizes

TIMEOUT = 120


async def main(engine: str, name: str, address: str, sizes: str) -> None:
    workload = WORKLOADS[name]
    client = importlib.import_module(f"bench.engines.{engine}").Client
    setup = Setup(address, workload.parked, workload.eager)
    async with asyncio.timeout(TIMEOUT), client.open(setup) as rig:
        print(json.dumps(await workload.measure(rig, Sizes(**json.loads(sizes)))))


if __name__ == "__main__":
    unwind_on_signals()
    with suppress(KeyboardInterrupt):
        uvloop.run(main(*sys.argv[1:]))
