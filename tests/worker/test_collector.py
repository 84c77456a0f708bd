import asyncio
import gc
import weakref

import pytest

import rdurable


class Loop:
    def __init__(self):
        self.itself = self


@rdurable.workflow
async def flow(ctx):
    pass


def is_walked(thing):
    return any(each is thing for each in gc.get_objects())


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_run_has_the_collector_pass_over_what_came_before_it(connect):
    before, engine = Loop(), connect(flow)
    worker = engine.worker()
    running = asyncio.create_task(worker.run())
    await engine.run(flow)
    later = weakref.ref(Loop())
    gc.collect()
    assert not is_walked(before) and later() is None
    worker.stop()
    await running
    assert is_walked(before)
