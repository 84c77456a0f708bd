"""Runs the undos that a pass has noted."""

import asyncio

from ..model.errors import StepError
from ..protocol.commands import Failing, Undoing
from .passes import Pass
from .waits import perform


async def run_undos(run: Pass) -> list[StepError]:
    """Run the undos, latest first, and give the errors of those that failed."""
    if not (undos := run.retry.undos):
        return []
    failures = []
    async with undos.turn:
        while undos.pending:
            undo = undos.pending[-1]
            number = run.names.numbers.get(undo.undoes or "") or undo.noted_at
            undos.earliest = min(undos.earliest or number, number)
            seen = run.loop.branch.seen
            if run.retry.cancelled and not run.has_settled(undo.name):
                run.send(Undoing(undo.name, number))
            try:
                await perform(run, undo.name, undo.step)
            except StepError as error:
                failures.append(error)
            else:
                undos.done.append(undo)
            # Only now, so that an undo which a cancellation interrupted is taken up again.
            undos.pending.remove(undo)
            branch = run.loop.branch
            branch.seen = seen._replace(failures=branch.seen.failures)  # an undo is not a step to undo
    undos.failures += failures
    return failures


async def run_undos_at_end(run: Pass) -> list[StepError]:
    """Stop the body's other tasks, which may be at the very steps to undo, and then run the undos.

    Gives the errors of all the undos that failed in this pass.
    """
    if not (undos := run.retry.undos):
        return []
    if undos.pending:
        undos.final = True
        run.send(Failing())
        if others := [task for task in run.loop.live_tasks() if task is not asyncio.current_task()]:
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
        await run_undos(run)
    return undos.failures
