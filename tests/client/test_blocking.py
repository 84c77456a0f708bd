"""`engine.sync`. The worker is on the test's loop, so each test blocks in a thread."""

import asyncio
import inspect
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

import rdurable


class Total(BaseModel):
    value: int


@rdurable.workflow
async def add(ctx, number: int) -> Total:
    ctx.log.info("adding")
    return Total(value=number + await ctx.wait_for_signal(ctx.run_id))


@pytest.fixture
async def sync(serve):
    with (await serve(add)).sync as sync:
        yield sync


def methods(instance):
    return {name for name in dir(type(instance)) if not name.startswith("_")}


def test_it_has_every_operation_and_none_is_a_coroutine():
    engine = rdurable.Engine()
    pairs = [(engine, engine.sync)] + [
        (getattr(engine, make)(*args), getattr(engine.sync, make)(*args))
        for make, args in [("handle", ["run"]), ("entity", ["Counter", "key"])]
    ]
    for original, blocking in pairs:
        assert methods(blocking) == methods(original) - {"sync", "worker"}
        assert not any(inspect.iscoroutinefunction(getattr(blocking, name)) for name in methods(blocking))


async def test_a_run_can_be_started_sent_to_and_read(sync):
    def script():
        run = sync.start(add, 1, run_id="first", tags=["t"])
        assert run.created and not sync.start(add, 1, run_id="first").created
        for info in run.watch():
            if info.status == "suspended":
                assert sync.signal("first", 2) == rdurable.Delivery("delivered", "first")
        assert info == run.info() and info.status == "completed"
        assert run.result() == sync.handle("first", add).result() == Total(value=3)
        assert sync.handle("first").result() == {"value": 3}
        assert [entry.output for entry in run.journal()] == [2]
        assert [line.message for line in run.logs()] == ["adding"]
        assert run.export()["run"]["id"] == "first"
        assert sync.signal_with_start(add, 2, run_id="second", token="second", payload=2).result().value == 4
        sync.signal("third", 2)
        assert sync.run("add", 3, run_id="third") == Total(value=5)
        assert sync.publish_event("paid") == 0
        assert [each.id for each in sync.list_runs(tag="t")] == ["first"]
        return sync.stats().by_status["completed"]

    assert await asyncio.to_thread(script) == 3


async def test_errors_are_those_of_the_async_engine(sync):
    def script():
        run = sync.start(add, 1)
        with pytest.raises(TimeoutError, match="has not ended"):
            run.result("5ms")
        sync.signal(run.id, "text")
        with pytest.raises(rdurable.RunFailedError, match="TypeError"):
            run.result()
        with pytest.raises(rdurable.RunNotFoundError):
            next(sync.handle("nobody").watch())
        with pytest.raises(rdurable.PayloadError):
            sync.start(add, "many")

    await asyncio.to_thread(script)


async def test_threads_share_an_engine_and_each_gets_its_own_answers(sync):
    def one(number):
        run = sync.start(add, number)
        sync.signal(run.id, number)
        return run.result().value

    with ThreadPoolExecutor(16) as pool:
        assert await asyncio.to_thread(list, pool.map(one, range(200))) == list(range(0, 400, 2))


async def test_it_works_in_a_plain_step_and_under_a_running_loop(serve, sync):
    @rdurable.workflow
    async def outer(ctx):
        return await ctx.step(lambda: sync.run(add, 1, run_id="inner").value)

    assert sync.signal("inner", 2).status == "buffered"
    assert await (await serve(outer)).run(outer) == 3


@pytest.mark.parametrize("keep_warm", [0])
async def test_a_script_that_closes_nothing_exits_in_silence(sync, redis_url, namespace):
    script = (
        f"import rdurable; sync = rdurable.Engine({redis_url!r}, namespace={namespace!r}).sync\n"
        "run = sync.start('add', 1); changes = run.watch(); next(changes)\n"
        "sync.signal(run.id, 2); print(run.result())"
    )
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", script, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    assert ((await process.communicate())[0], process.returncode) == (b"{'value': 3}\n", 0)
