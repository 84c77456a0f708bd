"""A process's log, as text or JSON. A line names its run and step where it has them."""

import logging
import os
import sys
from datetime import UTC, datetime
from typing import Any

from ..model.minted import hide
from ..runtime.steps import CURRENT
from .output import safe, to_json

_LEVELS = {"WARNING": "33", "ERROR": "31", "CRITICAL": "31"}


def configure(format: str, level: str = "info") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if format == "json" else _Text())
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.captureWarnings(True)


class _Json(logging.Formatter):
    def fields(self, record: logging.LogRecord) -> dict[str, Any]:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "message": hide(record.getMessage()),
        }
        if current := CURRENT.get(None):
            step = current()
            fields |= {"run_id": step.run_id, "step": step.name}
        fields |= {
            key: str(value) for key in ("run_id", "workflow", "step") if (value := vars(record).get(key))
        }
        if record.exc_info and record.exc_info[0]:
            fields["exception"] = hide(self.formatException(record.exc_info))
        return fields

    def format(self, record: logging.LogRecord) -> str:
        return to_json(self.fields(record), ascii=True)


class _Text(_Json):
    def format(self, record: logging.LogRecord) -> str:
        fields = self.fields(record)
        time, level = f"{fields['time']:%Y-%m-%dT%H:%M:%S}Z", f"{record.levelname:<7}"
        place = " ".join(safe(fields[key]) for key in ("run_id", "step") if key in fields)
        place = place and f"[{place}] "
        if sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
            time = f"\x1b[2m{fields['time']:%H:%M:%S}\x1b[0m"
            level = f"\x1b[{_LEVELS.get(record.levelname, '0')}m{level}\x1b[0m"
            place = place and f"\x1b[36m{place}\x1b[0m"
        message = "\n".join(fields[key] for key in ("message", "exception") if key in fields)
        # Indented, so that a message cannot pass for a line of its own.
        return f"{time} {level} {place}" + safe(message, lines=True).replace("\n", "\n    ")
