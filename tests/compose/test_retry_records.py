"""What is on record of a failure and its retries, in this release and the last."""

import asyncio
import json

import pytest

import rdurable
from rdurable.testing import replay
from tests.compose.kit import (
    Service,
    failure,
    skip,
    stamped_format,
    stored,
)
from tests.compose.released_flows import mixed
from tests.released import released_client, released_worker
from tests.support import home, internals


async def test_what_a_retry_supersedes_stays_in_the_history(serve):
    service, large = Service("ship"), "x" * 600_000

    @rdurable.workflow
    async def flow(ctx):
        for number in range(4):
            await ctx.step(f"charge-{number}", service.call, large)
        await ctx.step("ship", service.call)

    engine = await serve(flow)
    run = await engine.start(flow, run_id="r")
    await failure(run)
    await home(engine, "r").steer.call("retry", "r", "charge-0", "0")
    assert 1 <= len(await internals(engine).store().runs.superseded("r")) <= 3  # one script's worth
    await engine.retry("r")
    await failure(run)
    service.down.clear()
    await engine.retry("r")
    await run.result("20s")
    exported = await run.export()
    assert [(each["superseded_by"], each.get("name"), each["status"]) for each in exported["superseded"]] == [
        *((1, f"charge-{number}", "COMPLETED") for number in range(4)),
        *((1, "ship", "FAILED"), (1, None, "failed"), (2, "ship", "FAILED"), (2, None, "failed")),
    ]
    assert large in exported["superseded"][0]["output"]
    assert "ConnectionError" in exported["superseded"][-1]["error"]
    replay(flow, exported)
    await engine.delete("r")
    assert "data:r" not in stored(engine)


async def test_a_delayed_run_keeps_its_start_time(serve):
    @rdurable.workflow(retention="forever")
    async def flow(ctx):
        return "ran"

    engine = await serve(flow)
    run = await engine.start(flow, delay="30d")
    waits = (await run.info()).waits
    for _ in range(2):
        await engine.cancel(run.id)
        await engine.retry(run.id)
        assert (await run.info()).waits == waits
    skip(engine, "30d")
    assert await run.result("20s") == "ran"


@pytest.mark.parametrize("how", ["step", "group", "wrapped", "map", "body"])
async def test_a_failed_run_names_its_root_cause_and_step(serve, how):
    service = Service("email", "email[0]")

    @rdurable.workflow
    async def flow(ctx):
        async def send():
            if how == "body":
                raise KeyError("to")
            await (
                ctx.map(service.call, [1], name="email") if how == "map" else ctx.step("email", service.call)
            )

        if how == "step":
            await send()
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(send())
        except ExceptionGroup as error:
            if how == "wrapped":
                raise RuntimeError("no mail") from error
            raise

    run = await (await serve(flow)).start(flow)
    await failure(run)
    error = json.loads((await run.export())["error"])
    step = {"body": None, "map": "email[0]"}.get(how, "email")
    assert (error.get("failed_step"), error["cause_type"]) == (
        step,
        "ConnectionError" if step else "KeyError",
    )
    if how in ("step", "group", "body"):
        summary = (await run.info()).summary
        assert summary.endswith('step "email" failed: ConnectionError: email' if step else "KeyError: 'to'")
        assert "ExceptionGroup" not in summary


@pytest.mark.parametrize("keep_warm", ["60s"])
async def test_retries_cross_between_this_release_and_the_last(connect):
    engine = connect(mixed)
    key = [internals(engine).settings.url, f"counts:{internals(engine).settings.namespace}"]

    async def charges():
        await failure(run)
        return next(entry.output for entry in await run.journal() if entry.name == "charge")

    async with engine.worker():
        run = await engine.start(mixed, key, run_id="r")
        assert await charges() == 1
    async with released_worker(engine, "tests.compose.released_flows"):
        await released_client(engine, "await engine.retry('r')")
        assert await charges() == 2  # as that release always did
        assert await engine.preview_retry("r", None) == ["charge"]  # the old plan is void
    async with engine.worker():
        await engine.retry("r")
        assert await charges() == 3
    async with released_worker(engine, "tests.compose.released_flows"):
        await engine.retry("r")
        assert await run.result("20s") == 3
    assert stamped_format(engine) == 1
