"""The test kit moves the clocks of all partitions as one."""

import pytest

import rdurable
from rdurable.testing.kit import running_kit
from tests.partitions.mail import N, at
from tests.support import homes, internals


@pytest.fixture
async def kit(monkeypatch, redis_url, audited):
    monkeypatch.setenv("RDURABLE_PARTITIONS", str(N))
    async with running_kit(redis_url) as kit:
        assert len(homes(kit)) == N
        audited.add(internals(kit).settings.namespace)
        yield kit


@rdurable.workflow
async def runner(ctx, leg: int):
    """Takes the baton from a token in another partition, carries it for a day, and hands it on."""
    days = await ctx.wait_for_signal(at(leg + 1, f"baton{leg}-"), timeout=f"{24 * leg + 1}h")
    began = ctx.now()
    await ctx.sleep("1d")
    await ctx.signal(at(leg + 2, f"baton{leg + 1}-"), days + 1)
    return began.timestamp()


@pytest.mark.parametrize("how", ["advance", "skip_time"])
async def test_no_timeout_fires_while_the_signal_that_beats_it_is_on_its_way(kit, how):
    runs = [await kit.start(runner, leg, run_id=at(leg, f"r{leg}-")) for leg in range(6)]
    await kit.signal(at(1, "baton0-"), 0)
    await kit.advance("7d") if how == "advance" else kit.skip_time()
    began = [await run.result("20s") for run in reversed(runs)][::-1]
    assert [round((each - began[0]) / 3600) for each in began] == [24 * leg for leg in range(6)]


async def test_a_timeout_elsewhere_is_skipped_to_only_while_the_test_is_blocked(kit):
    @rdurable.workflow
    async def patient(ctx):
        await ctx.sleep("1d")
        return await ctx.wait_for_signal(at(2, "t"), timeout="1h", default="timed out")

    kit.skip_time()
    run = await kit.start(patient, run_id=at(1, "answered"))
    await kit.settle()
    assert (await kit.signal(at(2, "t"), "in time")).run_id == run.id
    assert await run.result() == "in time"
    assert await kit.run(patient, run_id=at(1, "ignored")) == "timed out"
