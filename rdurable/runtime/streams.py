"""`emit`. The body's chunks become commands of its pass, and a step's go to whatever runs its attempt."""

import os
from asyncio import _get_running_loop
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from ..protocol.commands import ResetStep
from .chunks import BodyChunks, encode_chunk
from .loop import PrivateLoop
from .passes import Pass, current_pass


class Sink(Protocol):
    """Takes the chunks of one attempt, from any thread."""

    def emit(self, value: Any, stream: str) -> None: ...

    def retract(self) -> None: ...


SINK: ContextVar[Callable[[], Sink] | None] = ContextVar("rdurable sink")
# A process that a step forks is outside the run, and must not write to the sockets that it inherits.
os.register_at_fork(after_in_child=lambda: SINK.set(None))


def emit(value: Any, stream: str = "default") -> None:
    """Add a chunk to a stream of the current run, from a step or the body. Outside a run, do nothing."""
    loop = _get_running_loop()
    if isinstance(loop, PrivateLoop):
        if not loop.closed:
            _emit_from_body(current_pass(), value, stream)
    elif sink := SINK.get(None):
        sink().emit(value, stream)


def retract() -> None:
    """Void the chunks that the current attempt has emitted, as running the step again would."""
    if sink := SINK.get(None):
        sink().retract()


def newest_step() -> str:
    """In the body, straight after `ctx.step(...)`: the name that this step's chunks will carry."""
    return next(reversed(current_pass().names.numbers), "")


def retract_step(name: str) -> None:
    """In the body: void the chunks of a step that has ended or been given up."""
    run = current_pass()
    if not run.loop.closed and not run.outcomes.replaying:
        run.send(ResetStep(name, run.settings.max_stream_bytes))


def _emit_from_body(run: Pass, value: Any, stream: str) -> None:
    chunk = encode_chunk(value, stream, None, run.settings.max_payload_bytes)
    if run.body_chunks is None:
        run.body_chunks = BodyChunks(run.record, run.settings)
    if command := run.body_chunks.command(chunk, run.outcomes):
        run.send(command)
