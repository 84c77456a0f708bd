"""An error in the worker's own code, or in what it calls around a step, pauses one run and says why."""

import pytest

import rdurable
from rdurable.runtime.passes import Pass
from rdurable.worker.attempts import Attempt
from tests.support import reaches


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.mark.parametrize(
    ("owner", "method", "ran"), [(Attempt, "_take_places", 0), (Attempt, "_success", 1), (Pass, "advance", 0)]
)
async def test_an_error_in_the_worker_pauses_the_run_at_once(serve, monkeypatch, owner, method, ran):
    calls = []

    def broken(*_):
        raise ZeroDivisionError("a bug")

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(calls.append, 1)
        return "done"

    engine = await serve(flow, max_passes=3)
    with monkeypatch.context() as patch:
        patch.setattr(owner, method, broken)
        run = await engine.start(flow)
        info = await reaches(run, "paused", "ZeroDivisionError")
    assert (info.waits[0].reason, info.passes, len(calls)) == ("code-error", 1, ran)
    await engine.resume(run.id)
    assert await run.result("20s") == "done"


async def test_an_exit_in_retry_if_fails_the_step_once(serve):
    calls = []

    def fail():
        calls.append(1)
        raise ConnectionError

    def leave(_):
        raise SystemExit

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(fail, retries=3, retry_if=leave)

    with pytest.raises(rdurable.RunFailedError, match="ConnectionError"):
        await (await serve(flow, max_passes=3)).run(flow)
    assert calls == [1]
