"""Runs a workflow's function from the top, and turns how it ends into the run's ending."""

import asyncio
from asyncio import _get_running_loop
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from ..model import codec
from ..model.errors import RDurableError, describe, root_cause
from ..model.settings import Settings
from ..protocol.commands import Failing, Finish
from ..protocol.records import Entry, Record, StoredFailure
from . import values
from .context import Context
from .definitions import Workflow
from .loop import PrivateLoop
from .passes import Pass
from .plan import plan_commands
from .rollback import run_undos_at_end


def begin_pass(
    workflow: Workflow[Any, Any], record: Record, input: str, entries: list[Entry], settings: Settings
) -> Pass:
    """Make a pass that runs no code until it is advanced. It must be closed."""
    run = Pass(workflow, record, entries, settings)
    run.begin(run_body(run, input))
    return run


def current_context() -> Context | None:
    """Give the `ctx` of the workflow code that calls this. In a step, or outside a run, give None."""
    loop = _get_running_loop()
    return loop.context if isinstance(loop, PrivateLoop) else None


async def run_body(run: Pass, input: str) -> None:
    workflow = run.workflow
    try:
        arguments = values.arguments(run, input)
        del input  # it may be large, and this frame lives as long as the run is warm
        ctx = run.loop.context = Context(run)
        result = await workflow.fn(ctx, *arguments)
        if not run.loop.closed:
            what, limit = f"the result of {workflow.name}", run.settings.max_payload_bytes
            text = codec.encode_result(result, what, limit, workflow.output_type or Any)
            if generators := run.loop.generators:
                generators.close_remaining()
                await generators.closed()
            run.end(Finish("completed", text))
    except BaseException as exc:
        if not run.loop.closed:
            await _fail(run, exc)


async def _fail(run: Pass, exc: BaseException) -> None:
    cancelled = run.retry.cancelled is not None and isinstance(exc, asyncio.CancelledError)
    if not cancelled:
        held = run.workflow.pauses_on_error and not _is_ours(exc)
        cancelled = held and run.cancel_is_undelivered
        # In a replay the old code got past this point, so the new code is at fault.
        if "failing" not in run.record and (run.replaying or (held and not cancelled)):
            return run.pause(exc)
    failures = run.retry.meet(exc)
    error = {"type": "RunCancelledError", "message": run.cancel_reason} if cancelled else _describe(run, exc)
    await _close_generators(run)
    if failed_undos := await run_undos_at_end(run):
        failed = ", ".join(str(failure) for failure in failed_undos)
        error["message"] = f"{error['message']} (rollback incomplete: {failed[:8000]})".lstrip()
    if run.loop.closed:
        return
    cut, spare = run.retry.cut_and_spare(failures)
    if run.retry.cancelled:
        failures = [*failures, run.retry.cancelled]
    run.output.commands += plan_commands(run, failures, cut)
    text = to_json(error).decode()
    if cancelled:
        run.end(Finish("cancelled", text, cut, spare))
    else:
        run.end(Finish("failed", text, cut, spare, _failure(error)))


def _failure(error: dict[str, Any]) -> StoredFailure:
    failure = StoredFailure(cause_type=error["cause_type"])
    if "failed_step" in error:
        failure["step"] = error["failed_step"]
    return failure


def _describe(run: Pass, exc: BaseException) -> dict[str, Any]:
    cause = root_cause(exc)
    error = describe(exc) | {"cause_type": cause.type}
    entries = (name for failure in run.retry.causes.behind(cause.error) for name in failure.entries)
    if step := next((name for name in entries if not name.startswith("timer#")), None):
        error["failed_step"] = step
    return error


async def _close_generators(run: Pass) -> None:
    if not (generators := run.loop.generators):
        return
    generators.close_remaining()
    if generators.are_closing:
        run.send(Failing())
    while generators.are_closing and not run.loop.closed:
        with suppress(asyncio.CancelledError):  # the run is ending anyway
            await generators.closed()


def _is_ours(exc: BaseException) -> bool:
    if isinstance(exc, BaseExceptionGroup):
        return all(map(_is_ours, exc.exceptions))
    return isinstance(exc, RDurableError)
