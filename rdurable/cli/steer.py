"""The commands that steer runs: some by id, or many by filter."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ..model import errors
from ..model.records import ENDED, RunStatus
from .base import Json, command
from .completion import run_ids
from .filters import Filters
from .inputs import interruptible
from .output import complain, count, note, print_json, progress, safe, say

if TYPE_CHECKING:
    from ..client.engine import Engine

PANEL = "Steer"
_AT_ONCE = 50  # they share one script, which must stay short
_SHOWN = 20
_LIVE = frozenset(RunStatus) - ENDED
_GONE = (errors.RunNotFoundError, errors.RunClosedError)


@dataclass(frozen=True)
class Choice:
    runs: Annotated[
        list[str] | None, Argument(metavar="RUN", help="Run ids, or use filters.", autocompletion=run_ids)
    ] = None
    dry_run: Annotated[bool, Option("--dry-run", help="List the runs, and change nothing.")] = False
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first, as a filter does at a terminal.")] = (
        False
    )
    json: Json = False


@command(PANEL, 'cancel order-42 --reason "out of stock"', "cancel --workflow checkout --since 1h --dry-run")
async def cancel(
    engine: "Engine",
    choice: Choice,
    filters: Filters,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Kept with the run.")] = None,
    force: Annotated[bool, Option("--force", help="End it at once, and run none of its code.")] = False,
) -> None:
    """Cancel runs and their children, which may clean up first."""
    action = Action("cancel", "Cancelled", _LIVE, lambda run: engine.cancel(run, reason, force))
    await action.apply(engine, choice, filters)


@command(PANEL, "pause order-42", "pause --workflow checkout")
async def pause(engine: "Engine", choice: Choice, filters: Filters) -> None:
    """Have runs start nothing new. What arrives is kept."""
    await Action("pause", "Paused", _LIVE - {RunStatus.PAUSED}, engine.pause).apply(engine, choice, filters)


@command(PANEL, "resume order-42", "resume --paused-by code-error")
async def resume(engine: "Engine", choice: Choice, filters: Filters) -> None:
    """Let paused runs go on."""
    await Action("resume", "Resumed", {RunStatus.PAUSED}, engine.resume).apply(engine, choice, filters)


@command(PANEL, "retry order-42 --from-step charge", "retry --status failed --since 2h")
async def retry(
    engine: "Engine",
    choice: Choice,
    filters: Filters,
    from_step: Annotated[str | None, Option(metavar="NAME", help="Run again from this step.")] = None,
) -> None:
    """Reopen failed runs, keeping the results before the failure.

    A cancelled run is reopened only by its id, or with --status cancelled.
    """
    asked = choice.runs or filters.status
    among = {RunStatus.FAILED, RunStatus.CANCELLED} if asked else {RunStatus.FAILED}
    action = Action("retry", "Retried", among, lambda run: engine.retry(run, from_step))
    await action.apply(engine, choice, filters)


@command(PANEL, "delete order-42", "delete --status completed --before 2d")
async def delete(engine: "Engine", choice: Choice, filters: Filters) -> None:
    """Remove ended runs."""
    await Action("delete", "Deleted", ENDED, engine.delete).apply(engine, choice, filters)


@dataclass(frozen=True)
class Action:
    verb: str
    past: str
    among: Collection[RunStatus]
    act: Callable[[str], Awaitable[None]]

    async def apply(self, engine: "Engine", choice: Choice, filters: Filters) -> None:
        if bool(choice.runs) == bool(filters):
            problem = "both run ids and filters" if filters else "no run"
            raise ValueError(
                f"{problem} given. Pass ids, as in `rdurable {self.verb} order-42`, "
                f"or filters, as in `rdurable {self.verb} --workflow checkout`."
            )
        runs = list(dict.fromkeys(choice.runs)) if choice.runs else await self._find(engine, filters)
        if filters and runs and not (choice.dry_run or choice.yes):
            self._confirm(len(runs))
        done: list[str] = []
        failed: dict[str, str] = {}

        async def one(run: str) -> None:
            try:
                if not choice.dry_run:
                    await self.act(run)
                elif not filters:
                    await self._rehearse(engine, run)
                done.append(run)
            except (*_GONE, errors.RunStateError, errors.WaitNotFoundError) as error:
                # What a filter found may have ended since, as a child does when its parent is cancelled.
                if not (filters and isinstance(error, _GONE)):
                    failed[run] = str(error)

        try:
            with progress(self.past, len(runs)) as advance:
                for at in range(0, len(runs), _AT_ONCE):
                    await asyncio.gather(*map(one, runs[at : at + _AT_ONCE]))
                    advance(min(at + _AT_ONCE, len(runs)), len(runs))
        finally:  # also at Ctrl-C or an outage, to say how far it got
            self._report(choice, done, failed, len(runs))
        if failed:
            raise typer.Exit(1)

    async def _find(self, engine: "Engine", filters: Filters) -> list[str]:
        """Oldest first, so that a parent comes before its children and retried runs keep their order."""
        if not filters.statuses() & set(self.among):
            raise ValueError(f"the filter leaves nothing to {self.verb}: {self._applies()}")
        runs: list[str] = []
        with progress("Finding runs") as advance:
            async for run in filters.every(engine, self.among):
                runs.append(run.id)
                advance(len(runs), None)
        return runs[::-1]

    def _applies(self) -> str:
        *rest, last = [each for each in RunStatus if each in self.among]
        return f"{self.verb} applies to a run that is {', '.join(rest)}{' or ' * bool(rest)}{last}."

    async def _rehearse(self, engine: "Engine", run: str) -> None:
        if (status := (await engine._outline(run)).status) not in self.among:
            raise errors.RunStateError(f'run "{run}" is {status}, and {self._applies()}')

    def _confirm(self, number: int) -> None:
        if sys.stdin.isatty() and sys.stderr.isatty():
            with interruptible():
                typer.confirm(f"{self.verb.capitalize()} {count(number, 'run')}?", abort=True, err=True)

    def _report(self, choice: Choice, done: list[str], failed: dict[str, str], total: int) -> None:
        if choice.json:
            return print_json({"dry_run": choice.dry_run, "runs": done, "errors": failed})
        for message in list(failed.values())[:_SHOWN]:
            complain(message)
        if len(failed) > _SHOWN:
            note(f"And {count(len(failed) - _SHOWN, 'more error')}. --json lists them all.")
        if not total:
            note(f"No run matches. Note that {self._applies()}")
        elif choice.dry_run:
            sys.stdout.writelines(safe(run) + "\n" for run in done)
            note(f"Would {self.verb} {count(len(done), 'run')}. Nothing was changed.")
        elif total > 1:
            part = "" if len(done) == total else f"{len(done):,} of "
            say(f"{self.past} {part}{count(total, 'run')}.")
        elif done:
            say(f"{self.past} run {done[0]}.")
