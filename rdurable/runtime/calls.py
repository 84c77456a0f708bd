"""What workflow code asks of a pass, and what the pass asks of its worker."""

import asyncio
from typing import Any

from ..protocol.commands import Command, Ending
from ..protocol.records import Entry
from .definitions import Workflow
from .loop import Callback
from .steps import Step


class Call:
    """A journal entry that the code awaits. Its outcome goes to a future, or to a timer's callback."""

    __slots__ = ("args", "begun", "entry", "kind", "name", "outlasts_wait", "step", "target", "wake")

    def __init__(
        self,
        name: str,
        kind: str,
        entry: Entry | None = None,
        args: dict[str, Any] | None = None,
        step: Step | None = None,
    ) -> None:
        self.name = name
        self.kind = kind
        self.entry = entry
        self.args = args
        self.step = step
        self.begun = False
        self.outlasts_wait = False  # it goes on if the code stops waiting, which may wait for it again
        self.wake = 0  # roughly when a timer that this pass set is due
        self.target: asyncio.Future[Entry] | Callback


class Output:
    """What one `advance` produced. If there is an `ending`, it is also the last of the commands."""

    __slots__ = ("commands", "ending", "to_attempt", "to_stop", "workflows")

    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.to_attempt: list[Call] = []  # steps
        self.to_stop: list[str] = []  # the names of steps that the code has given up
        self.workflows: list[Workflow[Any, Any]] = []  # those of the children and entities that it used
        self.ending: Ending | None = None
