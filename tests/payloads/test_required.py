"""`require_encryption` keeps a process that has no keys from storing values in clear."""

import asyncio

import pytest
from pydantic import BaseModel

import rdurable

from ..support import internals, reaches
from .flows import NEW, echo, holds

REQUIRED = {"encryption_keys": NEW, "require_encryption": True}


def refused():
    return pytest.raises(rdurable.StoreFormatError, match="this process has no encryption_keys")


@rdurable.entity
class Box(BaseModel):
    def put(self, value: str) -> None:
        pass


async def test_a_client_without_keys_can_steer_but_stores_no_value(serve, connect):
    engine, outsider = await serve(holds, echo, **REQUIRED), connect()
    run = await engine.start(holds, "kept")
    await reaches(run, "suspended")
    token = f"go:{run.id}"
    for write in [
        lambda: outsider.start(echo, "clear"),
        lambda: outsider.run(echo, "clear"),
        lambda: outsider.signal(token, "clear"),
        lambda: outsider.signal_with_start(echo, "clear", run_id="new", token=token, payload="clear"),
        lambda: outsider.publish_event("paid", "clear"),
        lambda: outsider.update(run.id, "change", "clear"),
        lambda: outsider.request(run.id, "quote", "clear"),
        lambda: internals(outsider).store().waits.answer(run.id, token, "1"),  # the client reads first
        lambda: outsider.entity(Box, "a").send(Box.put, "clear"),
        lambda: outsider.cancel(run.id, "clear"),
    ]:
        with refused():
            await write()
    assert [each.id for each in await outsider.list_runs()] == [run.id]
    await outsider.pause(run.id)
    await outsider.resume(run.id)
    await outsider.cancel(run.id)
    await reaches(run, "cancelled")
    await outsider.retry(run.id)
    await connect(encryption_keys=NEW).signal(token, "sent")
    assert await run.result("20s") == ["kept", "sent"]


async def test_a_worker_without_keys_is_turned_away_until_one_with_keys_lifts_the_rule(serve, connect):
    async with connect(echo, **REQUIRED).worker():
        pass
    with refused():
        await serve(echo)
    await serve(echo, encryption_keys=NEW)
    await (await connect().start(echo, "clear")).info()


async def test_a_worker_without_keys_that_had_joined_stops_at_its_next_write(serve, connect):
    lacking = connect(holds, lease="500ms")
    working = asyncio.create_task(lacking.worker(drain_timeout=0).run())
    run = await lacking.start(holds, "before")
    await reaches(run, "suspended")
    engine = await serve(holds, lease="500ms", **REQUIRED)
    await engine.pause(run.id)
    await engine.resume(run.id)
    await engine.signal(f"go:{run.id}", "sent")
    with refused():
        await asyncio.wait_for(working, 20)
    assert await engine.handle(run.id).result("20s") == ["before", "sent"]


def test_it_needs_keys():
    with pytest.raises(ValueError, match=r"bad setting require_encryption: .*encryption_keys"):
        rdurable.Engine(require_encryption=True)
