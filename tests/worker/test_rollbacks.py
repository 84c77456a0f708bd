"""A definition that was deployed and then deployed away holds only while a live worker has it."""

import pytest
import redis

import rdurable
from rdurable.client.schedules import schedules
from rdurable.store.script import prefix
from tests.released import released_worker
from tests.support import eventually, internals


def job(version=1, **options):
    @rdurable.workflow(name="job", version=version, **options)
    async def flow(ctx, payload=None):
        pass

    return flow


NEW = job(schedule=rdurable.Cron("@yearly"), on_event=["new"])


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture
def old():
    return job(on_event=["old"])


async def in_force(engine):
    """Which definition the triggers and the schedule follow."""
    reached = [event for event in ("old", "new") if await engine.publish_event(event, buffer=False)]
    assert bool(await schedules(engine)) == (reached == ["new"])
    return reached


@pytest.mark.parametrize("version", [1, 2])
async def test_a_rollback_holds_at_once_and_all_workers_may_be_down(connect, old, version):
    new = job(version, schedule=rdurable.Cron("@yearly"), on_event=["new"])
    for flow, expected in [(old, "old"), (new, "new"), (old, "old"), (new, "new")]:
        async with connect(flow).worker():
            assert await in_force(connect()) == [expected]
        assert await in_force(connect()) == [expected]


async def test_a_rolling_rollback_holds_when_the_last_newer_worker_leaves(connect, serve, old):
    engine = await serve(old)
    async with connect(NEW).worker():
        async with connect(NEW).worker():
            await serve(old)
        assert await in_force(engine) == ["new"]
    assert await in_force(engine) == ["old"]
    await serve(NEW)  # it was only restarting
    assert await in_force(engine) == ["new"]


async def test_a_worker_of_the_last_release_holds_its_definition_until_it_is_dead(serve, old):
    engine = await serve(old, lease="1s")
    async with released_worker(engine, __name__):
        await serve(old, lease="1s")
        assert await in_force(engine) == ["new"]
    leases = prefix(internals(engine).settings.namespace) + "leases"
    with redis.Redis.from_url(internals(engine).settings.url) as client:
        client.zadd(leases, {client.zrange(leases, -1, -1)[0]: 0})  # its lease is the longest

    async def rolled_back():
        return not await schedules(engine)

    await eventually(rolled_back)
    assert await in_force(engine) == ["old"]
