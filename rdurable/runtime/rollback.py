"""The undos that a pass has noted, and running them."""

import asyncio
from typing import NamedTuple

from ..model.errors import StepError
from ..protocol.commands import Failing, Undoing
from .passes import Pass
from .steps import Step, perform


class Undo(NamedTuple):
    name: str
    step: Step
    undoes: str | None
    noted_at: int


class Undos:
    def __init__(self, run: Pass) -> None:
        self._run = run
        self._pending: list[Undo] = []
        self._turn = asyncio.Lock()
        self.final = False  # the body has ended, so a cancellation has nothing left to interrupt
        self.done: list[Undo] = []
        self.failures: list[StepError] = []
        self.cut = 0  # the number of the earliest outcome that was rolled back

    def note(self, name: str, step: Step, undoes: str | None) -> None:
        step.after_commit, step.keeps_result = True, False
        self._pending.append(Undo(name, step, undoes or self._run.last_step, self._run.position + 1))

    async def run_all(self) -> list[StepError]:
        """Run the undos, latest first, and give the errors of those that failed."""
        failures = []
        async with self._turn:
            while self._pending:
                undo = self._pending[-1]
                number = self._run.names.get(undo.undoes or "") or undo.noted_at
                self.cut = min(self.cut or number, number)
                seen = self._run.loop.branch.seen
                is_new = not self._run.has_settled(undo.name)
                if is_new and self._run.cancelled:
                    self._run.send(Undoing(undo.name, number))
                try:
                    await perform(self._run, undo.name, undo.step)
                except StepError as error:
                    failures.append(error)
                else:
                    self.done.append(undo)
                # Only now, so that an undo which a cancellation interrupted is taken up again.
                self._pending.remove(undo)
                branch = self._run.loop.branch
                branch.seen = seen._replace(failures=branch.seen.failures)  # an undo is not a step to undo
        self.failures += failures
        return failures

    async def run_at_end(self) -> None:
        """Stop the body's other tasks, which may be at the very steps to undo, and then run the undos."""
        if not self._pending:
            return
        self.final = True
        self._run.send(Failing())
        if others := [task for task in self._run.loop.live_tasks() if task is not asyncio.current_task()]:
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
        await self.run_all()
