"""Notes a pass's undos, and runs them."""

import asyncio
from collections.abc import Callable
from copy import copy
from typing import Any

from ..model.errors import RDurableError
from ..model.forms import NO_INPUT
from ..protocol.commands import Failing, Undoing
from . import children
from .definitions import Startable, name_of
from .nesting import refuse_ctx_as_undo
from .passes import Pass
from .retry_point import Undo, Undos
from .steps import Step, stem
from .waits import perform, value


def note_step(
    run: Pass, fn: Callable[..., Any], args: tuple[Any, ...], undoes: str | None, options: dict[str, Any]
) -> None:
    name = options.pop("name", None)
    options.setdefault("retries", run.settings.max_retries)
    step = Step(run.settings, fn, args, **options)
    step.after_commit, step.keeps_result = True, False
    name = run.take_name(f"undo:{stem(fn)}", name)
    refuse_ctx_as_undo(run, fn, name)
    run.retry.note_undo(name, step, undoes)


def note_child(
    run: Pass, workflow: Startable, args: tuple[Any, ...], undoes: str | None, options: dict[str, Any]
) -> None:
    if len(args) > 1:
        raise TypeError(f"the undo {name_of(workflow)} takes one input. For a task's arguments, use bind.")
    name = run.take_name(f"undo:{name_of(workflow)}", options.pop("name", None))
    call = children.request(run, name, workflow, args[0] if args else NO_INPUT, {}, **options)
    call.outlasts_wait = True  # a cancellation of this run must not cancel its undo
    run.retry.note_undo(name, call, undoes)


async def _run(run: Pass, undos: Undos, undo: Undo) -> None:
    if isinstance(undo.action, Step):
        await perform(run, undo.name, undo.action)
        return
    # An undo must not overtake a thread that is still at the work to undo. Only a step waits for those.
    numbers, name = run.names.numbers, f"{undo.name}:turn"
    if run.retry.left_a_step and not numbers.get(name):
        undos.entries.add(name)
        step = Step(run.settings, _nothing, ())
        step.after_commit = True
        await perform(run, name if name in numbers else run.reserve(name), step)
    await value(run, copy(undo.action))  # a call is used up once it has begun


async def _nothing() -> None:
    pass


async def run_undos(run: Pass) -> list[RDurableError]:
    """Run the undos, latest first, and give the errors of those that failed."""
    if not (undos := run.retry.undos):
        return []
    failures = []
    async with undos.turn:
        while undos.pending:
            undo = undos.pending[-1]
            numbers = map(run.names.numbers.get, undos.steps_of(undo))
            number = min(filter(None, numbers), default=undo.noted_at)
            undos.earliest = min(undos.earliest or number, number)
            if run.retry.cancelled and not run.has_settled(undo.name):
                run.send(Undoing(undo.name, number))
            try:
                await _run(run, undos, undo)
            except RDurableError as error:
                failures.append(error)
            else:
                undos.done.append(undo)
            # Only now, so that an undo which a cancellation interrupted is taken up again.
            undos.pending.remove(undo)
    undos.failures += failures
    return failures


async def run_undos_at_end(run: Pass) -> list[RDurableError]:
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
