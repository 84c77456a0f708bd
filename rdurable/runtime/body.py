"""Runs a workflow's function from the top, and turns how it ends into the run's ending."""

import asyncio
import math
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

from ..model import codec
from ..model.errors import RDurableError, describe
from ..model.records import Entry, Record
from ..model.settings import Settings
from .context import Context
from .definitions import Workflow
from .execution import CUT, SPARE, Execution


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
    if not cancelled:
        held = run.workflow._pauses and not _is_ours(exc)
        cancelled = held and run.cancel_is_undelivered
        # In a replay the old code got past this point, so the new code is at fault.
        if "failing" not in run.record and (run.replaying or (held and not cancelled)):
            return run.pause(exc)
    causes = [vars(cause) for cause in _causes(exc, set()) if CUT in vars(cause)]
    cause: dict[str, Any] = min(causes, key=lambda cause: cause[CUT], default={CUT: run.position + 1})
    error = {"type": "RunCancelledError", "message": run.cancel_reason} if cancelled else describe(exc)
    if run.undos:
        await run.undos.run_at_end()
        if run.undos.failures:
            failed = ", ".join(str(failure) for failure in run.undos.failures)
            error["message"] = f"{error['message']} (rollback incomplete: {failed[:8000]})".lstrip()
    undone = min(run.cancelled or math.inf, (run.undos and run.undos.cut) or math.inf)
    spare, last = cause.get(SPARE, (False, 0))
    status = "cancelled" if cancelled else "failed"
    run.end("finish", status, to_json(error).decode(), min(cause[CUT], undone), undone > last and spare)


def _is_ours(exc: BaseException) -> bool:
    if isinstance(exc, BaseExceptionGroup):
        return all(map(_is_ours, exc.exceptions))
    return isinstance(exc, RDurableError)


def _causes(exc: BaseException | None, visited: set[int]) -> Iterator[BaseException]:
    """An exception and all that led to it."""
    while exc is not None and id(exc) not in visited:
        visited.add(id(exc))
        yield exc
        for member in exc.exceptions if isinstance(exc, BaseExceptionGroup) else ():
            yield from _causes(member, visited)
        exc = exc.__cause__ or exc.__context__
