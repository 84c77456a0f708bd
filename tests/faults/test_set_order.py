"""A run in flight must meet the tasks of a set in the order in which the last release gave them."""

import asyncio

import rdurable
from tests.released import released_worker
from tests.support import reaches


async def echo(value):
    return value


@rdurable.workflow
async def racing(ctx):
    for value in range(3):
        await ctx.step(echo, value)
    done, _ = await asyncio.wait([asyncio.create_task(ctx.step(echo, value)) for value in range(8)])
    order = [task.result() for task in done]
    recorded = await ctx.step(echo, order)
    await ctx.wait_for_signal("go")
    return recorded, order


async def test_a_replay_walks_a_set_of_tasks_as_the_released_worker_did(connect, serve):
    client = connect(racing)
    async with released_worker(client, __name__, lease="600ms"):
        runs = [await client.start(racing, run_id=f"run-{number}") for number in range(3)]
        for run in runs:
            await reaches(run, "suspended", "go")
    await serve(racing, lease="600ms")
    for _ in runs:
        await client.signal("go")
    for run in runs:
        recorded, replayed = await run.result()
        assert replayed == recorded
