"""Runs a piece of workflow code and checks that a replay of it sees the same."""

import asyncio
from dataclasses import dataclass

import rdurable
from tests.support import eventually, internals, reaches


@dataclass
class Trial:
    engine: rdurable.Engine
    run: rdurable.RunHandle
    passes: list

    async def waiting(self, summary=""):
        return await reaches(self.run, "suspended", summary)

    async def outcome(self):
        """Give what the body returned or raised. Where runs are parked, it has been replayed by then."""
        await eventually(lambda: self.passes)
        await self.waiting("the end")
        await self.engine.signal(f"the end of {self.run.id}")
        await self.run.result()
        assert len(self.passes) >= (1 if internals(self.engine).settings.keep_warm else 2)
        assert all(_likeness(each) == _likeness(self.passes[0]) for each in self.passes)
        return self.passes[-1]

    async def value(self):
        if isinstance(outcome := await self.outcome(), Exception):
            raise outcome
        return outcome


def _likeness(outcome):
    return repr(outcome), vars(outcome) if isinstance(outcome, Exception) else outcome


def on_trial(body):
    """Give a workflow that notes the outcome of `body(ctx)` on each pass and then waits, and those notes."""
    passes = []

    @rdurable.workflow(name=body.__name__)
    async def flow(ctx):
        try:
            passes.append(await body(ctx))
        except Exception as error:
            passes.append(error)
        await ctx.wait_for_signal(f"the end of {ctx.run_id}", name="end")

    return flow, passes


async def begin(serve, body, run_id="run", **settings):
    flow, passes = on_trial(body)
    engine = await serve(flow, **settings)
    return Trial(engine, await engine.start(flow, run_id=run_id), passes)


async def value(serve, body, **settings):
    return await (await begin(serve, body, **settings)).value()


async def error(serve, body, **settings):
    outcome = await (await begin(serve, body, **settings)).outcome()
    assert isinstance(outcome, Exception), f"the body returned {outcome!r}"
    return outcome


async def race(*calls):
    """Give the winner's position and result, having cancelled the rest."""
    tasks = [asyncio.create_task(call) for call in calls]
    (winner,), losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for loser in losers:
        loser.cancel()
    return tasks.index(winner), winner.result()


async def echo(value=None):
    return value
