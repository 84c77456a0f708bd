import pytest

import rdurable
from tests.finding.flows import down
from tests.support import reaches

charges = []


@rdurable.workflow(name="order")
async def faulty(ctx) -> str:
    await ctx.step("charge", charges.append, ctx.run_id)
    return await ctx.step("ship", down)


@rdurable.workflow(name="order", version=2, budget=rdurable.Budget(children=3))
async def mended(ctx) -> str:
    await ctx.step("charge", charges.append, ctx.run_id)
    return await ctx.step("ship", str, "shipped")


async def test_a_retry_goes_on_under_another_version_and_keeps_its_results(connect):
    old, both = connect(faulty), connect(faulty, mended)
    async with old.worker():
        run = await old.start(faulty)
        await reaches(run, "failed")
    async with both.worker():
        await both.retry(run.id)
        assert (await reaches(run, "failed")).version == 1
    await both.retry(run.id, to_version=2)
    await reaches(run, "pending", "no live worker runs order v2")
    async with both.worker():
        assert await run.result("20s") == "shipped"
    assert charges.count(run.id) == 1
    endings = [each for each in (await run.export())["superseded"] if each["kind"] == "ending"]
    assert [each.get("version") for each in endings] == [None, 1]
    with pytest.raises(ValueError, match="to_version must be from 1"):
        await both.retry(run.id, to_version=0)


async def test_a_run_that_never_began_gets_that_version_and_its_budget(serve):
    engine = await serve(faulty, mended)
    run = await engine.start("order", delay="1h")
    await engine.cancel(run.id)
    await engine.retry(run.id, to_version=2)
    await reaches(run, "pending", "starts at")
    record = (await run.export())["run"]
    assert (record["version"], record["max_children"], record["began"]) == (2, 3, record["start_at"])
