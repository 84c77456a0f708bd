"""rdurable on the number of partitions that `RDURABLE_PARTITIONS` gives, with runs placed on purpose."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from typing import Any

from bench.engines import rdurable as base
from bench.rig import Setup
from rdurable.protocol.homes import home_of

PARTITIONS = 16


async def serve(setup: Setup) -> None:
    await base.serve(setup)


class Client(base.Client):
    """It has no connection of its own to one server, so it works on a Cluster."""

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[None]:
        async with base._engine(self.setup) as self.engine:
            await self.run("steps", 1)
            yield


class Tagged(Client):
    """A run's id has its token as a tag, so the two share a home."""

    async def start(self, workflow: str, argument: object) -> Any:
        return await self.engine.start(base.WORKFLOWS[workflow], argument, run_id=f"run-{{{argument}}}")


class Apart(Client):
    """A run never shares a home with its token, as 1 in 16 would by chance."""

    async def start(self, workflow: str, argument: object) -> Any:
        ids = (f"run-{argument}-{number}" for number in count())
        run_id = next(each for each in ids if home_of(each, PARTITIONS) != home_of(str(argument), PARTITIONS))
        return await self.engine.start(base.WORKFLOWS[workflow], argument, run_id=run_id)
