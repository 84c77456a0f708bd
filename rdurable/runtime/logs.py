"""`ctx.log`: silent during a replay, and kept with the run."""

import asyncio
import logging
import sys
from traceback import format_exception
from typing import Any

from ..model.hooks import hide
from .execution import Execution

_MAX_LINE = 8_000


class RunLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, run: Execution) -> None:
        super().__init__(
            logging.getLogger("rdurable.workflow"),
            {"run_id": run.record["id"], "workflow": run.workflow.name},
        )
        self._run = run

    def isEnabledFor(self, level: int) -> bool:
        run = self._run
        if asyncio._get_running_loop() is run.loop and (run.replaying or run.loop.closed):
            return False
        # Info and above is kept with the run even where logging has not been set up.
        return level >= logging.INFO or self.logger.isEnabledFor(level)

    def log(self, level: int, msg: object, *args: Any, **kwargs: Any) -> None:
        if not self.isEnabledFor(level):
            return
        try:
            text = logging.LogRecord("", level, "", 0, msg, args, None).getMessage()
        except Exception:  # as in logging itself, a bad format string is no reason to fail
            text = f"{msg!r} % {args!r}"
        text = hide(text).encode(errors="backslashreplace").decode()
        kwargs["extra"] = {**(self.extra or {}), **(kwargs.get("extra") or {})}
        kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
        self.logger.log(level, "%s", text, **kwargs)
        if self._run.log_room > 0:
            self._run.log_room -= 1
            exc = kwargs.get("exc_info")
            if exc and (exc := exc if isinstance(exc, BaseException) else sys.exception()):
                text += "\n" + hide("".join(format_exception(exc))).encode(errors="backslashreplace").decode()
            self._run.logs.append((logging.getLevelName(level), text[:_MAX_LINE]))
            if (on_log := self._run.on_log) and asyncio._get_running_loop() is not self._run.loop:
                on_log()
