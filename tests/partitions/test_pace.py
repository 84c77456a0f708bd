"""When the batches of several partitions leave."""

import asyncio
import time

import pytest

from rdurable.store import pace
from rdurable.store.pace import Pace


@pytest.fixture
async def under_way():
    """A pace with a batch in flight that is never answered."""
    shared = Pace()
    batch = asyncio.create_task(shared.count(asyncio.Event().wait()))
    await asyncio.sleep(0)
    yield shared
    batch.cancel()


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(pace, "_LONGEST_WAIT", 600)
    monkeypatch.setattr(pace, "_WAIT_PER_OPERATION", 600)


async def work_for_a_turn():
    until = time.thread_time() + 0.0005
    while time.thread_time() < until:
        pass
    await asyncio.sleep(0)


async def test_a_lone_batch_does_not_wait_for_even_one_turn():
    shared = Pace()
    await shared.count(asyncio.sleep(0))
    with pytest.raises(StopIteration):
        shared.wait(["operation"]).send(None)


async def test_batches_wait_while_the_loop_works_and_no_longer(under_way, patient):
    cancelled, *batches = (asyncio.create_task(under_way.wait(["operation"])) for _ in range(3))
    for _ in range(10):
        await work_for_a_turn()
    assert not any(batch.done() for batch in batches)
    cancelled.cancel()
    await asyncio.wait_for(asyncio.gather(*batches), 5)


@pytest.mark.parametrize(("operations", "most_turns"), [(1, 10), (10_000, 110)])
async def test_a_loop_that_never_rests_holds_a_batch_only_briefly(under_way, operations, most_turns):
    batch = asyncio.create_task(under_way.wait(range(operations)))
    for _ in range(most_turns):
        await work_for_a_turn()
    assert batch.done()
