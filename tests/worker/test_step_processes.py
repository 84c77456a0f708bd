"""Steps with executor="process"."""

import asyncio
import os
import sys
import threading
from functools import partial

import psutil
import pytest

import rdurable
from tests.compose.kit import cancellation
from tests.processes import notes, worker_process
from tests.support import eventually, internals
from tests.worker import process_flows as flows
from tests.worker.process_flows import Page


@pytest.fixture
def keep_warm():
    return "60s"


def step_processes():
    return [
        each
        for each in psutil.Process().children()
        if is_alive(each.pid) and "process_main" in str(each.cmdline())
    ]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def holders(path):
    return [int(pid) for pid in (await eventually(lambda: notes(path)))[0].split()]


async def error_of(step):
    with pytest.raises(rdurable.StepError) as caught:
        await step
    return caught.value


async def test_one_process_starts_when_needed_serves_every_step_and_ends_with_the_worker(connect, capfd):
    @rdurable.workflow
    async def flow(ctx):
        step = partial(ctx.step, executor="process")
        pid, *info = await step("who", flows.whoami)
        assert info == ["who", 1, "r:who"]
        assert await step(partial(flows.double, times=3), Page(text="é" * 10**6)) == Page(
            text="é" * 3 * 10**6
        )
        assert await ctx.map(flows.fail, ["no"] * 3, executor="process") == [1, 1, 1]
        assert await ctx.child(flows.pid.bind(offset=1)) == pid + 1
        assert await ctx.step(flows.pid) == pid
        return pid

    engine = connect(flow, flows.pid, max_payload_bytes=10**7)
    async with engine.worker(process_pool=1):
        assert not step_processes()
        pid = await engine.run(flow, run_id="r")
        assert [each.pid for each in step_processes()] == [pid]
        assert "printed by a step" in capfd.readouterr().out
    assert not psutil.pid_exists(pid)


async def test_failures_cross_the_boundary(serve):
    seen = []

    def retry_if(error):
        seen.append(error)
        return getattr(error, "status", None) == 503

    @rdurable.workflow
    async def flow(ctx):
        step = partial(ctx.step, flows.fail, executor="process", retries=2, backoff=0)
        error = await error_of(step("final"))
        assert (error.error_type, error.details, error.attempts) == ("NonRetryableError", {"why": 1}, 1)
        assert await step("later", backoff="1h") == 2
        error = await error_of(step("http", retry_if=retry_if))
        assert (error.error_type, error.message, error.attempts) == ("HttpError", "/x gave 404", 2)
        assert "raise HttpError(" in error.traceback and "attempts.py" not in error.traceback
        assert (await error_of(step("local", retry_if=retry_if))).error_type == "Local"
        assert (await error_of(step("exit"))).error_type == "SystemExit"
        for how, problem in [("unpicklable", "cannot be sent"), ("huge", "max_payload_bytes")]:
            error = await error_of(step(how))
            assert problem in error.message and error.attempts == 1
        error = await error_of(step(threading.Lock()))
        assert "can be pickled" in error.message and error.attempts == 1

    await (await serve(flow, max_payload_bytes=50_000)).run(flow)
    assert isinstance(seen[0], flows.HttpError) and isinstance(seen[0].__cause__, TimeoutError)
    assert isinstance(seen[-1], KeyError)


async def test_a_death_fails_that_attempt_alone_and_a_forced_cancellation_kills(serve, tmp_path):
    @rdurable.workflow
    async def flow(ctx):
        assert await ctx.step(flows.fail, "killed", executor="process", retries=1, backoff=0) == 2
        error = await error_of(ctx.step(flows.fail, "gone", executor="process"))
        return [error.error_type, error.message]

    engine = await serve(flow, flows.stuck, worker={"process_pool": 2})
    bystander = await engine.start(flows.stuck.bind(str(tmp_path / "pids")))
    assert await engine.run(flow) == ["ProcessDiedError", "the step's process exited with status 7"]
    pids = await holders(tmp_path / "pids")
    assert all(map(is_alive, pids))
    await engine.cancel(bystander.id, force=True)
    await cancellation(bystander)
    await eventually(lambda: not any(map(is_alive, pids)))


async def test_a_timeout_kills_and_does_not_count_the_start_of_the_process(serve, tmp_path):
    @rdurable.workflow
    async def flow(ctx):
        step = ctx.step(flows.hold_the_gil, tmp_path / "pids", executor="process", timeout="150ms")
        return (await error_of(step)).error_type

    assert await (await serve(flow)).run(flow) == "TimeoutError"
    process, child = await holders(tmp_path / "pids")
    assert not psutil.pid_exists(process)
    await eventually(lambda: not is_alive(child))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a step that holds the GIL delays it")
async def test_no_process_outlives_a_killed_worker(connect, resources, tmp_path):
    engine = connect()
    worker = await resources.enter_async_context(worker_process(engine, flows.__name__))
    await engine.start(flows.stuck.bind(str(tmp_path / "pids")))
    pids = await holders(tmp_path / "pids")
    worker.kill()
    await eventually(lambda: not any(map(is_alive, pids)))


async def test_what_cannot_be_imported_is_refused_where_it_is_written(serve):
    def local():
        pass

    @rdurable.workflow
    async def flow(ctx):
        for fn, problem in [(lambda: 1, "is a lambda"), (partial(local), "inside a function")]:
            for note in (ctx.step, ctx.on_rollback):
                with pytest.raises(TypeError, match=problem):
                    note(fn, executor="process")
        with pytest.raises(ValueError, match='"process"'):
            ctx.step(flows.whoami, executor="fork")

    with pytest.raises(TypeError, match="inside a function"):
        rdurable.task(local, executor="process")
    engine = await serve(flow)
    await engine.run(flow)
    with pytest.raises(ValueError, match="process_pool"):
        engine.worker(process_pool=0)


async def test_a_mock_runs_in_the_tests_own_process(durable):
    durable.mock_step(flows.pid, side_effect=os.getpid)
    assert await durable.run(flows.pid.bind()) == os.getpid()


SCRIPT = """
import asyncio, dataclasses, rdurable

@dataclasses.dataclass
class Box:
    size: int

@rdurable.task(executor="process")
def grow(box: Box) -> Box:
    return Box(box.size + 1)

async def main():
    async with rdurable.Engine(workflows=[grow]) as engine, engine.worker():
        print(await engine.run(grow.bind(Box(1))))

if {guard}:
    asyncio.run(main())
"""


async def test_a_script_needs_its_guard(connect, tmp_path):
    engine = connect()
    settings = internals(engine).settings

    async def run(name, guard):
        (tmp_path / name).write_text(SCRIPT.format(guard=guard).replace("grow", name.removesuffix(".py")))
        env = {**os.environ, "RDURABLE_URL": settings.url, "RDURABLE_NAMESPACE": settings.namespace}
        process = await asyncio.create_subprocess_exec(
            sys.executable, name, cwd=tmp_path, env=env, stdout=-1, stderr=-2
        )
        return (await process.communicate())[0].decode()

    guarded, bare = await asyncio.gather(run("guarded.py", '__name__ == "__main__"'), run("bare.py", "True"))
    assert "Box(size=2)" in guarded
    assert "RunFailedError" in bare and "Put that part of the script under" in bare
    assert len((await engine.list_runs()).runs) == 2
