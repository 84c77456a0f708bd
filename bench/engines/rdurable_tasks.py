"""rdurable's tasks, with the default settings."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import rdurable
from bench import probe
from bench.rig import Rig, Setup


@rdurable.task
async def increment(n: int) -> int:
    return n + 1


def _engine(setup: Setup) -> rdurable.Engine:
    return rdurable.Engine(setup.address, workflows=[increment], namespace=setup.namespace)


async def serve(setup: Setup) -> None:
    async with _engine(setup) as engine:
        probe.report("up")
        await engine.worker().run()


class Client(Rig):
    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        async with _engine(self.setup) as self.engine:
            yield

    async def wave(self, numbers: Iterable[int]) -> list[int]:
        return await asyncio.gather(*(self.engine.run(increment.bind(n)) for n in numbers))
