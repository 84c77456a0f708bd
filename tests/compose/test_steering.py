"""Runs that use every feature at once, steered at random, still end with the right result."""

import asyncio
from contextlib import suppress
from random import Random

import pytest
from pydantic import BaseModel

import rdurable
from tests.compose.kit import same, settled

LIMIT = rdurable.Limit("shared", concurrency=2)
ROUNDS = 6


@rdurable.entity
class Tally(BaseModel):
    count: int = 0

    def add(self) -> int:
        self.count += 1
        return self.count


@rdurable.workflow
async def double(ctx, number: int) -> int:
    await ctx.sleep("2ms")
    return await ctx.step(same, 2 * number, limit=LIMIT)


@rdurable.workflow
async def everything(ctx, rounds: list):
    started = await ctx.start_child(double, 10)
    got = await asyncio.gather(
        ctx.wait_for_signal(ctx.run_id),
        ctx.map(double, [1, 2]),
        ctx.map(same, [3, 4, 5], limit=LIMIT, concurrency=2),
        ctx.entity(Tally, ctx.run_id).call("add"),
    )
    rounds.append([*got, await started.result()])
    return rounds if len(rounds) == ROUNDS else await ctx.continue_as_new(rounds)


@pytest.mark.parametrize("seed", range(2))
async def test_pauses_cancellations_retries_and_restarts_lose_and_repeat_nothing(connect, seed):
    random, engine = Random(seed), connect(everything, double, Tally)
    runs = [await engine.start(everything, [], run_id=f"run {number}") for number in range(3)]
    for run in runs:
        for number in range(ROUNDS):
            await engine.signal(run.id, number)
    moves = [engine.pause, engine.cancel, lambda id: engine.cancel(id, force=True)]
    moves += [engine.resume, engine.retry] * 3
    for _ in range(3):
        async with engine.worker(concurrency=random.choice([1, 3, 100]), drain_timeout=0):
            for _ in range(30):
                with suppress(rdurable.RunStateError, rdurable.RunClosedError):
                    await random.choice(moves)(random.choice(runs).id)
                await asyncio.sleep(random.random() / 300)
    async with engine.worker():
        for run in runs:
            async with asyncio.timeout(20):
                while (status := (await settled(run)).status) != "completed":
                    assert status != "failed", (await run.info()).summary
                    if status != "suspended":
                        await (engine.resume if status == "paused" else engine.retry)(run.id)
            assert await run.result() == [[n, [2, 4], [3, 4, 5], n + 1, 20] for n in range(ROUNDS)]
