"""`ctx.log`: silent during a replay, and kept with the run."""

import logging
import sys
from asyncio import _get_running_loop
from contextlib import suppress
from traceback import format_exception
from types import TracebackType
from typing import Any, cast

from ..model.minted import hide
from .passes import Pass

_MAX_LINE = 8_000

ExcInfo = tuple[type[BaseException], BaseException, TracebackType | None]


class RedactedError(Exception):
    """Logged in place of an exception that shows a webhook's token or an approval link."""


class RunLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, run: Pass) -> None:
        super().__init__(
            logging.getLogger("rdurable.workflow"),
            {"run_id": run.record["id"], "workflow": run.workflow.name},
        )
        self._run = run

    def isEnabledFor(self, level: int) -> bool:
        run = self._run
        if _get_running_loop() is run.loop and (run.replaying or run.loop.closed):
            return False
        # Info and above is kept with the run even where logging has not been set up.
        return level >= logging.INFO or self.logger.isEnabledFor(level)

    def log(self, level: int, msg: object, *args: Any, **kwargs: Any) -> None:
        if not self.isEnabledFor(level):
            return
        try:
            text = _format(msg, args)
        except Exception:  # as in logging itself, a bad format string is no reason to fail
            text = f"{msg!r} % {args!r}"
        text = _clean(text)
        exc = _exception(kwargs.get("exc_info"))
        if self.logger.isEnabledFor(level):
            kwargs["exc_info"] = None if exc is None else exc_info(exc)
            kwargs["extra"] = {**(self.extra or {}), **(kwargs.get("extra") or {})}
            kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
            self.logger.log(level, *_template(msg, args, text), **kwargs)
        if self._run.log_room > 0:
            self._run.log_room -= 1
            if exc is not None:
                text += "\n" + _clean("".join(format_exception(exc)))
            self._run.logs.append((logging.getLevelName(level), text[:_MAX_LINE]))
            if (on_log := self._run.on_log) and _get_running_loop() is not self._run.loop:
                on_log()


def exc_info(exc: BaseException, skip: str = "") -> ExcInfo:
    """What to log an exception as, without its outermost frames in the folder `skip`.

    It is a tuple, because logging ignores an exception that is falsy.
    """
    frames = exc.__traceback__
    while skip and frames and frames.tb_frame.f_code.co_filename.startswith(skip):
        frames = frames.tb_next
    try:
        text = "".join(format_exception(type(exc), exc, frames))
    except Exception:
        text = f"<unprintable {type(exc).__name__}>"
    else:
        if _clean(text) == text:
            return type(exc), exc, frames
    return RedactedError, RedactedError(_clean(text).rstrip()), None


def _exception(given: Any) -> BaseException | None:
    """The exception that logging's `exc_info` argument means."""
    if isinstance(given, BaseException):
        return given
    if isinstance(given, tuple) and given:
        return cast(BaseException | None, given[1])
    return sys.exception() if given else None


def _template(msg: object, args: tuple[Any, ...], text: str) -> tuple[Any, ...]:
    """The caller's template and arguments, by which error trackers group records, if they give `text`."""
    args = tuple(_clean(arg) if type(arg) is str else arg for arg in args)
    with suppress(Exception):
        # Handlers may send the arguments on, with parts that the template leaves out.
        shown = repr(args)
        if _format(msg, args) == text and hide(shown) == shown:
            return msg, *args
    return "%s", text


def _format(msg: object, args: tuple[Any, ...]) -> str:
    return logging.LogRecord("", 0, "", 0, msg, args, None).getMessage()


def _clean(text: str) -> str:
    return hide(text).encode(errors="backslashreplace").decode()
