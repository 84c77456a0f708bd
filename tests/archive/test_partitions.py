"""One archive takes the runs of all partitions."""

import asyncio
from functools import partial

import pytest

from rdurable.protocol.homes import home_of
from tests.archive import flows
from tests.archive.flows import archived, copied, ended, on_both, waiting
from tests.support import eventually, internals

COUNT = 4


async def is_archived(engine, run_id):
    return (await engine.handle(run_id).info()).archived


@on_both
async def test_every_partitions_runs_are_archived_once(serve, connect, archiving, archive, sql):
    await serve(*flows.ALL, partitions=COUNT, retention=0, worker={"interval": "20ms"})
    engine = connect(archive=archive)  # it learns the number of partitions
    await internals(engine).store().archive.adopt()
    ids = [f"run-{index}" for index in range(30)]
    flows.MENDED.add(1)
    await asyncio.gather(*(ended(engine, flows.family, 1, run_id=run_id) for run_id in ids))
    ids += [f"{run_id}-child" for run_id in ids]
    assert await waiting(engine) == len(ids)

    await archiving(retention=0)
    for run_id in ids:
        await eventually(partial(is_archived, engine, run_id))

    assert sorted(await archived(engine)) == sorted(ids)
    # Two partitions can create runs in one microsecond, and the stamp is all that tells their rows apart.
    stamps = sql("SELECT run_id, stamp FROM rdurable_runs WHERE namespace = :namespace")
    assert {run_id: stamp % COUNT for run_id, stamp in stamps} == {each: home_of(each, COUNT) for each in ids}
    assert await connect(archive=archive).handle("run-7").result() == 1
    assert await archived(connect(archive=archive), parent="run-7") == ["run-7-child"]


@pytest.mark.full_size
async def test_a_failed_parent_keeps_its_child_in_another_partition_for_a_retry(archiving):
    engine = await archiving(partitions=COUNT, retention=0, failed_retention="1h")
    run_id = next(each for each in "abcdefgh" if home_of(each, COUNT) != home_of(f"{each}-child", COUNT))
    run = await ended(engine, flows.family, "card", run_id=run_id)
    await engine.handle(f"{run_id}-child").result()
    await copied(engine)
    await asyncio.sleep(1.2)  # a child that a live parent wanted is looked at again after a second
    assert not await is_archived(engine, f"{run_id}-child")
    flows.MENDED.add("card")
    await engine.retry(run_id)
    assert await run.result() == "card"
