"""A stretch of workflow code that acts on a step's result before Redis has it. See worker/ahead.py."""

import logging
from asyncio import _get_running_loop
from collections.abc import Callable
from contextvars import copy_context
from functools import partial

from .loop import PrivateLoop, log


class Unstored:
    """What such a stretch did, apart from its commands."""

    __slots__ = ("effects", "estimate", "used_estimate")

    def __init__(self, estimate: int) -> None:
        self.estimate = estimate  # of Redis's clock. It becomes the result's time if the code asks for that.
        self.used_estimate = False
        self.effects: list[Callable[[], object]] = []  # to happen once Redis has the result


def _hold_back(record: logging.LogRecord) -> bool:
    loop = _get_running_loop()
    unstored = getattr(loop.host, "unstored", None) if isinstance(loop, PrivateLoop) else None
    if unstored is not None:
        unstored.effects.append(partial(copy_context().run, _release, record, _text(record)))
    return unstored is None


def _text(record: logging.LogRecord) -> str | None:
    try:
        return record.getMessage()
    except Exception:  # it is for a handler to report
        return None


def _release(record: logging.LogRecord, text: str | None) -> None:
    if text is not None and _text(record) != text:  # the code went on to change an argument
        record.msg, record.args = "%s", (text,)
    log.handle(record)


log.addFilter(_hold_back)
