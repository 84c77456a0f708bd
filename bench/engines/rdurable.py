"""rdurable with its default settings; parked means `keep_warm=0`.

Each setup has a namespace of its own. The workflows after `nap` serve the growth set only.
"""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from pydantic import BaseModel
from redis.asyncio import Redis

import rdurable
from bench import probe
from bench.processes import until
from bench.rig import Rig, Setup
from rdurable import Context, Engine

EVENT = "order"


async def increment(n: int) -> int:
    return n + 1


@rdurable.workflow
async def steps(ctx: Context, count: int) -> int:
    n = 0
    for _ in range(count):
        n = await ctx.step(increment, n)
    return n


@rdurable.workflow
async def wait(ctx: Context, key: str) -> None:
    probe.waiting(key, key)
    await ctx.wait_for_signal(key)
    probe.woke(key)


@rdurable.workflow
async def hold(ctx: Context, key: str) -> None:
    probe.report(f"waiting {key}")
    await ctx.wait_for_signal(key)


@rdurable.workflow
async def chain(ctx: Context, count: int) -> None:
    for i in range(count):
        probe.report(f"ready {i}", "chain")
        await ctx.wait_for_signal("chain")
    probe.report(f"ready {count}")


@rdurable.workflow
async def nap(ctx: Context, key: str) -> None:
    probe.waiting(key)
    await ctx.sleep("1s")
    probe.woke(key)


@rdurable.workflow
async def wait_event(ctx: Context, key: str) -> None:
    probe.waiting(key, key)
    await ctx.wait_for_event(EVENT, match={"id": key})
    probe.woke(key)


@rdurable.workflow
async def take_event(ctx: Context, key: str) -> None:
    probe.waiting(key)
    await ctx.wait_for_event(EVENT, match={"id": key})
    probe.woke(key)


@rdurable.workflow
async def fan_out(ctx: Context, count: int) -> int:
    return sum(await ctx.map(steps, [1] * count))


@rdurable.workflow
async def throttled(ctx: Context, count: int) -> int:
    return sum(await ctx.map(increment, [0] * count, limit=rdurable.Limit("api", rate="200/100ms")))


@rdurable.entity
class Counter(BaseModel):
    value: int = 0

    def add(self, n: int) -> int:
        self.value += n
        return self.value


WORKFLOWS: dict[str, Any] = {
    "steps": steps,
    "wait": wait,
    "hold": hold,
    "chain": chain,
    "nap": nap,
    "wait_event": wait_event,
    "take_event": take_event,
    "fan_out": fan_out,
    "throttled": throttled,
    "Counter": Counter,
}


def _engine(setup: Setup) -> Engine:
    settings: dict[str, Any] = {"keep_warm": 0} if setup.parked else {}
    workflows = list(WORKFLOWS.values())
    return Engine(setup.address, workflows=workflows, namespace=setup.namespace, **settings)


async def serve(setup: Setup) -> None:
    async with _engine(setup) as engine:
        working = asyncio.ensure_future(engine.worker().run())
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, working.cancel)
        probe.report("up")
        with suppress(asyncio.CancelledError):
            await working


class Client(Rig):
    stop_signal = signal.SIGTERM  # The next worker may use the same namespace.

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        async with (
            _engine(self.setup) as self.engine,
            Redis.from_url(self.setup.address) as self.redis,
        ):
            await self.run("steps", 1)
            yield

    async def start(self, workflow: str, argument: object) -> Any:
        return await self.engine.start(WORKFLOWS[workflow], argument)

    async def result(self, handle: Any) -> Any:
        return await handle.result()

    async def run(self, workflow: str, argument: object) -> Any:
        return await self.engine.run(WORKFLOWS[workflow], argument)

    async def settle(self, handles: list[Any]) -> None:
        async def waiting() -> bool:
            infos = await asyncio.gather(*(handle.info() for handle in handles))
            held = self.setup.parked and any(info.worker for info in infos)
            return not held and all(info.status == "suspended" for info in infos)

        await until(waiting)

    async def signal(self, token: str) -> None:
        await self.engine.signal(token)

    async def stored_bytes(self) -> int:
        await asyncio.sleep(2)  # Redis resizes and recounts its clients' buffers about once a second.
        info = await self.redis.info("memory")
        return int(info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"])
