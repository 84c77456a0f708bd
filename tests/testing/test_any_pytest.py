"""What must hold with any pytest and any plugins. `make test-minimums` runs this file with several."""

import asyncio
from importlib.util import find_spec

import pytest

import rdurable


async def loop_id():
    return id(asyncio.get_running_loop())


@rdurable.workflow
async def flow(ctx):
    return await ctx.step(loop_id)


def test_a_plain_test_can_use_the_kit(durable):
    assert durable.sync.run(flow)


if find_spec("pytest_asyncio"):

    @pytest.mark.asyncio
    async def test_steps_run_on_the_loop_of_pytest_asyncio(durable):
        assert await durable.run(flow) == await loop_id()

elif find_spec("anyio"):

    @pytest.mark.anyio
    @pytest.mark.parametrize("anyio_backend", ["asyncio"])
    async def test_steps_run_on_the_loop_of_anyio(durable, anyio_backend):
        assert await durable.run(flow) == await loop_id()
