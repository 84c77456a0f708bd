"""Runs a workflow's function from the top, and turns how it ends into the run's ending."""

import asyncio
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

from ..model import codec
from ..model.errors import RDurableError, describe
from ..model.records import Entry, Record
from ..model.settings import Settings
from .context import Context
from .definitions import Workflow
from .execution import CUT, Execution


def begin_pass(
    workflow: Workflow[Any, Any], record: Record, input: str, entries: list[Entry], settings: Settings
) -> Execution:
    """Make a pass that runs no code until it is advanced. It must be closed."""
    run = Execution(workflow, record, entries, settings)
    run.begin(_main(run, input))
    return run


async def _main(run: Execution, input: str) -> None:
    workflow = run.workflow
    try:
        arguments = workflow._arguments(input)
        del input  # it may be large, and this frame lives as long as the run is warm
        result = await workflow._fn(Context(run), *arguments)
        if not run.loop.closed:
            what, limit = f"the result of {workflow.name}", run.settings.max_payload_bytes
            text = codec.encode_result(result, what, limit, workflow._output_type)
            run.end("finish", "completed", text, False)
    except BaseException as exc:
        if not run.loop.closed:
            await _fail(run, exc)


async def _fail(run: Execution, exc: BaseException) -> None:
    cancelled = run.cancelled and isinstance(exc, asyncio.CancelledError)
    if not cancelled and "failing" not in run.record:
        # The old code got past this point, so the new code is at fault.
        if run.replaying or (run.workflow._pauses and not _is_ours(exc)):
            return run.pause(exc)
    cut = min(_cuts(exc, set()), default=run.position + 1)
    error = {"type": "RunCancelledError", "message": run.cancel_reason} if cancelled else describe(exc)
    if run.undos:
        await run.undos.run_at_end()
        cut = min(cut, run.undos.cut or cut)
        if run.undos.failures:
            failed = ", ".join(str(failure) for failure in run.undos.failures)
            error["message"] = f"{error['message']} (rollback incomplete: {failed[:8000]})".lstrip()
    run.end(
        "finish",
        "cancelled" if cancelled else "failed",
        to_json(error).decode(),
        min(cut, run.cancelled or cut),
    )


def _is_ours(exc: BaseException) -> bool:
    if isinstance(exc, BaseExceptionGroup):
        return all(map(_is_ours, exc.exceptions))
    return isinstance(exc, RDurableError)


def _cuts(exc: BaseException | None, visited: set[int]) -> Iterator[int]:
    """The numbers of the outcomes that led to an exception."""
    while exc is not None and id(exc) not in visited:
        visited.add(id(exc))
        if CUT in exc.__dict__:
            yield exc.__dict__[CUT]
        for member in exc.exceptions if isinstance(exc, BaseExceptionGroup) else ():
            yield from _cuts(member, visited)
        exc = exc.__cause__ or exc.__context__
