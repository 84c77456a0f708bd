"""Random workflows, as trees, and the code that executes one while noting each decision."""

import asyncio

from hypothesis import strategies as st

import rdurable
from tests.runtime.trials import echo

_LEAVES = st.sampled_from(["step", "signal", "event", "sleep", "timer"]).map(lambda kind: (kind,))
_FORKS = ["sequence", "gather", "group", "race", "race to the end", "as completed", "choice", "finally"]

programs = st.recursive(
    _LEAVES,
    lambda parts: (
        st.tuples(st.sampled_from(_FORKS), parts, parts)
        | st.tuples(st.sampled_from(_FORKS), parts, parts, parts)
        | st.tuples(st.sampled_from(["timeout", "catch"]), parts)
    ),
    max_leaves=14,
)


def as_workflow(program, decisions):
    """No call is named, so each result finds its way back only if the order of the calls is reproduced."""

    async def execute(ctx, path, node):
        outcome = None
        try:
            outcome = await perform(ctx, node[0], [(f"{path}.{i}", part) for i, part in enumerate(node[1:])])
            return outcome
        except BaseException as exc:
            outcome = repr(exc)
            raise
        finally:
            if not asyncio.get_running_loop().closed:
                decisions.append((path, repr(outcome), ctx.now(), ctx.random()))

    async def perform(ctx, kind, parts):
        def tasks(create=asyncio.create_task):
            return [create(execute(ctx, *part)) for part in parts]

        match kind:
            case "step":
                return await ctx.step(echo)
            case "signal":
                return await ctx.wait_for_signal("go", timeout="1h")
            case "event":
                return await ctx.wait_for_event("paid", timeout="1h", default="nothing")
            case "sleep":
                return await ctx.sleep("1h")
            case "timer":
                return await asyncio.sleep(1)
            case "sequence":
                return [await execute(ctx, *part) for part in parts]
            case "gather":
                return await asyncio.gather(*tasks())
            case "group":
                async with asyncio.TaskGroup() as group:
                    members = tasks(group.create_task)
                return [task.result() for task in members]
            case "race" | "race to the end":
                runners = tasks()
                done, losers = await asyncio.wait(runners, return_when=asyncio.FIRST_COMPLETED)
                for loser in losers if kind == "race" else ():
                    loser.cancel()
                await asyncio.gather(*losers, return_exceptions=True)
                return [(runners.index(task), task.result()) for task in done]
            case "as completed":
                return [await first for first in asyncio.as_completed(tasks())]
            case "choice":
                test = await execute(ctx, *parts[0])
                return await execute(ctx, *parts[1 if len(repr(test)) % 2 else -1])
            case "finally":
                try:
                    return await execute(ctx, *parts[0])
                finally:
                    for part in parts[1:]:
                        await execute(ctx, *part)
            case "timeout":
                async with asyncio.timeout(60):
                    return await execute(ctx, *parts[0])
            case "catch":
                try:
                    return await execute(ctx, *parts[0])
                except Exception as error:
                    return type(error).__name__

    @rdurable.workflow
    async def generated(ctx):
        return repr(await execute(ctx, "root", program))

    return generated
