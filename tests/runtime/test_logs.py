import asyncio
import logging

import rdurable
from tests.runtime.trials import begin, echo, value
from tests.support import eventually, reaches


async def messages(run):
    return [line.message for line in await run.logs()]


async def test_each_line_is_logged_and_kept_once_despite_replays(serve, caplog):
    async def body(ctx):
        assert isinstance(ctx.log, logging.LoggerAdapter)
        ctx.log.info("order %d began", 42)
        await ctx.sleep("5ms")
        await ctx.step(lambda: ctx.log.warning("in a thread"))
        ctx.log.debug("not enabled")
        ctx.log.error("100% done")

    caplog.set_level("INFO", "rdurable.workflow")
    trial = await begin(serve, body)
    await trial.value()
    expected = [("INFO", "order 42 began"), ("WARNING", "in a thread"), ("ERROR", "100% done")]
    lines = await trial.run.logs()
    assert [(line.level, line.message) for line in lines] == expected
    assert lines[0].at < lines[2].at
    records = [record for record in caplog.records if record.name == "rdurable.workflow"]
    assert [(record.levelname, record.getMessage()) for record in records] == expected
    assert {(record.run_id, record.workflow, record.filename) for record in records} == {
        ("run", "body", "test_logs.py")
    }


async def test_a_wake_keeps_100_lines_and_a_run_its_newest_1000(serve):
    async def body(ctx):
        for wake in range(12):
            for line in range(130):
                ctx.log.info("%d.%d", wake, line)
            await ctx.step(echo)

    trial = await begin(serve, body)
    await trial.value()
    assert await messages(trial.run) == [f"{wake}.{line}" for wake in range(2, 12) for line in range(100)]


async def test_awkward_lines_fail_nothing(serve):
    async def body(ctx):
        ctx.log.info("nul\0 lone\ud800 🎉")
        ctx.log.info("%d", "not a number")
        ctx.log.info("x" * 1_000_000)
        try:
            raise KeyError("cause")
        except KeyError:
            ctx.log.exception("it broke")

    trial = await begin(serve, body)
    await trial.value()
    odd, misformatted, long, traceback = await messages(trial.run)
    assert odd == "nul\0 lone\\ud800 🎉"
    assert "not a number" in misformatted
    assert long == "x" * 8000
    assert traceback.startswith("it broke\nTraceback") and "KeyError: 'cause'" in traceback


async def test_the_last_lines_of_a_failing_run_are_kept(serve):
    @rdurable.workflow
    async def flow(ctx):
        ctx.log.info("about to fail")
        raise ValueError

    run = await (await serve(flow)).start(flow)
    await reaches(run, "failed")
    assert await messages(run) == ["about to fail"]


async def test_a_long_steps_lines_are_readable_while_it_runs(serve):
    marked, finish = asyncio.Event(), asyncio.Event()

    async def body(ctx):
        async def work():
            await marked.wait()
            ctx.log.info("half way")
            await finish.wait()

        await ctx.step(work)

    trial = await begin(serve, body)
    await reaches(trial.run, "running", "step work")
    marked.set()
    assert await eventually(lambda: messages(trial.run), timeout=5) == ["half way"]
    finish.set()
    await trial.value()


async def test_a_task_whose_error_nobody_reads_fails_nothing(serve):
    async def body(ctx):
        stray = asyncio.create_task(ctx.step(lambda: 1 / 0))
        await asyncio.wait([stray])
        return "went on"

    assert await value(serve, body) == "went on"
