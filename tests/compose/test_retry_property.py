"""Random branches that share functions, locks and undos keep their own results through retries."""

import asyncio
import contextlib
from collections import Counter
from random import Random

import pytest

import rdurable
from rdurable.testing import replay


@pytest.mark.parametrize("seed", range(4))
async def test_no_effect_is_repeated_lost_or_given_to_another_branch(serve, seed):
    random, effects = Random(seed), Counter()
    branches = [[random.choice(["do", "do", "undoable", "guarded"]) for _ in range(3)] for _ in range(4)]
    places = random.choice([1, 2, 4])
    outages = Counter(f"{random.randrange(4)}.{random.randrange(3)}" for _ in range(3))

    async def do(what):
        await asyncio.sleep(random.random() / 500)
        if outages[what]:
            outages[what] -= 1
            raise ConnectionError(what)
        effects[what] += 1
        return what

    async def undo(what):
        effects[what] -= 1
        number, index = map(int, what.split("."))
        for later in range(index + 1, 3):  # what was built on it goes with it
            if branches[number][later] != "undoable":
                effects[f"{number}.{later}"] = 0

    @rdurable.workflow
    async def flow(ctx):
        turn = asyncio.Semaphore(places)

        async def branch(number, kinds):
            results = []
            async with turn if places < 4 else contextlib.nullcontext():
                for index, kind in enumerate(kinds):
                    try:
                        results.append(await ctx.step(do, f"{number}.{index}"))
                    except rdurable.StepError:
                        if kind == "guarded":
                            await ctx.step(do, "clean-up")
                        raise
                    if kind == "undoable":
                        ctx.on_rollback(undo, results[-1])
            return results

        found = await asyncio.gather(*map(branch, range(4), branches), return_exceptions=True)
        for each in found:
            if isinstance(each, Exception):
                raise each
        return found

    engine = await serve(flow)
    run = await engine.start(flow)
    for _ in range(3):
        with contextlib.suppress(rdurable.RunFailedError):
            await run.result("20s")
            break
        await engine.retry(run.id)
    expected = [[f"{number}.{index}" for index in range(3)] for number in range(4)]
    assert await run.result("20s") == expected
    del effects["clean-up"]
    assert effects == Counter(what for branch in expected for what in branch)
    replay(flow, await run.export())
