"""DBOS on PostgreSQL: a `DBOSClient` enqueues, and `send` and `recv` are the signals.

Messages arrive by LISTEN/NOTIFY. The queue and results are polled, by default once a second;
here every 2 ms where the time from start to result is measured, and otherwise every 10 ms,
which leaves more processor for the work. Parking a run needs DBOS's commercial edition, so
the parked workloads are left out.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from dbos import DBOS, DBOSClient

from bench import probe
from bench.processes import until
from bench.rig import Rig, Setup

PATIENCE = 3600  # Seconds; `recv` gives up after a minute by default.


@DBOS.step()
async def increment(n: int) -> int:
    return n + 1


@DBOS.workflow(name="steps")
async def steps(count: int) -> int:
    n = 0
    for _ in range(count):
        n = await increment(n)
    return n


@DBOS.workflow(name="wait")
async def wait(key: str) -> None:
    probe.waiting(key, DBOS.workflow_id)
    await DBOS.recv_async(timeout_seconds=PATIENCE)
    probe.woke(key)


@DBOS.workflow(name="hold")
async def hold(key: str) -> None:
    probe.report(f"waiting {key}")
    await DBOS.recv_async(timeout_seconds=PATIENCE)


@DBOS.workflow(name="chain")
async def chain(count: int) -> None:
    for i in range(count):
        probe.report(f"ready {i}", DBOS.workflow_id)
        await DBOS.recv_async(timeout_seconds=PATIENCE)
    probe.report(f"ready {count}")


@DBOS.workflow(name="nap")
async def nap(key: str) -> None:
    probe.waiting(key)
    await DBOS.sleep_async(1)
    probe.woke(key)


def _interval(setup: Setup) -> float:
    return 0.002 if setup.eager else 0.01


async def serve(setup: Setup) -> None:
    DBOS(
        config={
            "name": "bench",
            "system_database_url": setup.address,
            "executor_id": setup.namespace,  # Do not recover an earlier worker's runs.
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )
    DBOS.launch()
    await DBOS.register_queue_async("bench", polling_interval_sec=_interval(setup))
    probe.report("up")
    await asyncio.Event().wait()


class Client(Rig):
    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        self.client = DBOSClient(system_database_url=self.setup.address)
        try:
            await self.run("steps", 1)
            yield
        finally:
            self.client.destroy()

    async def start(self, workflow: str, argument: object) -> Any:
        options = {"queue_name": "bench", "workflow_name": workflow}
        return await self.client.enqueue_async(options, argument)

    async def result(self, handle: Any) -> Any:
        return await handle.get_result(polling_interval_sec=_interval(self.setup))

    async def settle(self, handles: list[Any]) -> None:
        async def waiting() -> bool:
            # `recv` records its deadline as a step once it is listening.
            ids = [handle.workflow_id for handle in handles]
            return all(await asyncio.gather(*map(self.client.list_workflow_steps_async, ids)))

        await until(waiting)

    async def signal(self, token: str) -> None:
        await self.client.send_async(token, 1)
