"""A value that the last release would read as another moves the namespace to format 2. No other does."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from rdurable.model.codec.padding import FORMAT_2
from tests.compose.kit import echo, stamped_format, suspended
from tests.released import released_client, released_worker
from tests.runtime.noted_flows import Approved, Declined, Desk, partly_set, reviewed, told, trial, updated
from tests.support import statuses

pytestmark = pytest.mark.one_partition("a namespace of several starts at format 2")


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.mark.parametrize("how", ["step", "signal", "zone", "update", "entity", "none", "none by name"])
async def test_a_note_that_changes_a_value_raises_the_format(serve, connect, how):
    engine = await serve(reviewed, updated, trial, Desk)
    run = await suspended(engine, updated)
    assert stamped_format(engine) == 1
    await {
        "step": lambda: engine.run(reviewed),
        "signal": lambda: engine.signal("other", Declined()),
        "zone": lambda: engine.signal("other", [datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Paris"))]),
        "update": lambda: engine.update(run.id, "u", Declined()),
        "entity": lambda: engine.entity(Desk, "d").call(Desk.file, Declined()),
        "none": lambda: engine.start(trial, None),
        "none by name": lambda: suspended(connect(), "trial", None),
    }[how]()
    assert stamped_format(engine) == 2


async def test_other_values_leave_the_format(serve, connect):
    engine = await serve(partly_set, echo)
    assert (await engine.run(partly_set, Approved()))[0].model_fields_set == set()
    assert await connect().run("echo", None) is await engine.run(echo, None) is None
    await engine.run(echo, {"class": ["a"], "zone": "b", "text": FORMAT_2})
    assert stamped_format(engine) == 1


async def test_the_last_release_reads_what_has_only_unset_fields(connect, serve):
    engine = connect(partly_set)
    async with released_worker(engine, told.fn.__module__):
        assert await engine.run(partly_set, Approved()) == [Approved()]
    await serve(partly_set)
    await engine.run(partly_set, Approved(), run_id="new")
    assert await released_client(engine, "print(await engine.handle('new').result())") == "[{'reason': ''}]"


async def test_a_released_worker_is_not_sent_the_value_that_raises_the_format(connect, serve):
    engine = connect(told)
    async with released_worker(engine, told.fn.__module__, lease="1s") as old:
        run = await suspended(engine, told)
        await engine.signal("verdict", Declined())
        await serve(told)
        await run.result("20s")
        old.kill()
        assert await old.stdout.read() == b""  # it ran no step
    assert "deny" in await statuses(run)


async def test_a_run_that_the_last_release_began_with_the_default_keeps_it(connect, serve):
    client = connect()
    async with released_worker(client, told.fn.__module__, keep_warm=0, lease="1s"):
        run = await suspended(client, "trial", None)
    await serve(trial)
    await client.signal("end")
    assert await run.result("20s") == 30
