"""`replay`: checks a workflow's code against a history that `handle.export()` saved."""

import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ..client.exports import EXPORT_FORMAT
from ..model.errors import ReplayMismatchError
from ..model.settings import Settings, load_settings
from ..runtime.definitions import Workflow
from ..runtime.entities import workflow_of
from ..runtime.replay import Difference, History, compare


def replay(workflow: Workflow[Any, Any] | type[Any], exported: Mapping[str, Any]) -> None:
    """Replay a saved history against this code. No server is needed and no step runs.

    Raises ReplayMismatchError if the code would break the run, and warns (UserWarning) of a change that
    the run would survive, such as a renamed step.
    """
    found = differences(workflow_of(workflow), exported, load_settings())
    for difference in found:
        if difference.severity == "breaks":
            raise ReplayMismatchError(describe(exported, difference)) from difference.cause
    for difference in found:
        warnings.warn(describe(exported, difference), stacklevel=2)


def differences(
    workflow: Workflow[Any, Any], exported: Mapping[str, Any], settings: Settings
) -> list[Difference]:
    if not isinstance(exported, Mapping) or not exported.keys() >= {"format", "run", "input", "journal"}:
        raise TypeError(
            f"replay needs the dict that `await handle.export()` gave, not this {type(exported).__name__}. "
            "Read a saved one with json.loads(path.read_bytes())."
        )
    if exported["format"] != EXPORT_FORMAT:
        raise ValueError(
            f"this history has format {exported['format']!r}, and this release reads {EXPORT_FORMAT}. "
            "Upgrade rdurable, or export the run again."
        )
    history = History(
        exported["run"],
        exported["input"] or "null",
        exported["journal"],
        exported.get("output"),
        exported.get("error"),
    )
    # The caller may be in a task, within which Python 3.14 lets no other loop's task run.
    with ThreadPoolExecutor(1, thread_name_prefix="rdurable-replay") as thread:
        return thread.submit(compare, workflow, history, settings).result()


def describe(exported: Mapping[str, Any], difference: Difference) -> str:
    run = exported["run"]
    return f"run {run['id']} ({run['workflow']} v{run['version']}): {difference.message}\n{difference.fix}"
