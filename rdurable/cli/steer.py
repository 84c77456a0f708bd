"""The commands that steer runs: some by id, or many by filter."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ..model import errors
from ..model.missing import missing_so_far, named
from ..model.records import ENDED, RunStatus
from .base import Json, command
from .completion import run_ids
from .filters import Filters
from .inputs import interruptible
from .output import complain, count, draw, note, print_json, progress, safe, say, table, warn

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


@command(
    PANEL, "retry order-42 --from-step charge --preview", "retry --cause-type TimeoutError --ended-since 2h"
)
async def retry(
    engine: "Engine",
    choice: Choice,
    filters: Filters,
    from_step: Annotated[str | None, Option(metavar="NAME", help="Run again from this step.")] = None,
    to_version: Annotated[
        int | None, Option(metavar="N", min=1, help="Go on under this version of the workflow.")
    ] = None,
    preview: Annotated[
        bool, Option("--preview", help="List the completed steps that would run again, and change nothing.")
    ] = False,
) -> None:
    """Reopen failed runs, keeping the results before the failure.

    A cancelled run is reopened only by its id, or with --status cancelled.
    """
    asked = choice.runs or filters.status
    among = {RunStatus.FAILED, RunStatus.CANCELLED} if asked else {RunStatus.FAILED}
    action = Action(
        "retry", "Retried", among, lambda run: engine.retry(run, from_step, to_version=to_version)
    )
    runs = await action.choose(engine, choice, filters)
    if preview:
        return _print_preview(await _preview(engine, runs, from_step, bool(filters)), choice.json)
    if to_version and runs:
        await _warn_unless_served(engine, runs[0], to_version)
    if filters and runs and not choice.yes:
        note((await _preview(engine, runs, from_step, True)).total())
    await action.perform(engine, runs, choice, filters)


async def _warn_unless_served(engine: "Engine", run: str, version: int) -> None:
    from ..client import admin

    with suppress(errors.RunNotFoundError):  # which the retry reports
        wanted = f"{(await admin.outline(engine, run)).workflow} v{version}"
        if not any(wanted in worker.workflows for worker in (await engine.stats()).workers):
            warn(f"no live worker runs {wanted}, so a run that is retried waits for one.")


@dataclass(frozen=True)
class Preview:
    """For each run, the completed steps that a retry would repeat, or why it would be refused."""

    repeats: dict[str, list[str]]
    failed: dict[str, str]

    def total(self) -> str:
        steps = count(sum(map(len, self.repeats.values())), "completed step")
        return f"Retrying {count(len(self.repeats), 'run')} will repeat {steps}."


async def _preview(engine: "Engine", runs: list[str], from_step: str | None, filtered: bool) -> Preview:
    repeats: dict[str, list[str]] = {}

    async def look(run: str) -> None:
        repeats[run] = await engine.preview_retry(run, from_step)

    failed: dict[str, str] = {}
    await _for_each(runs, look, "Counting steps", failed, filtered)
    return Preview({run: repeats[run] for run in runs if run in repeats}, failed)


def _print_preview(preview: Preview, json: bool) -> None:
    if json:
        print_json({"repeats": preview.repeats, "errors": preview.failed})
    else:
        if rows := [(run, step) for run, steps in preview.repeats.items() for step in steps]:
            draw(table(["RUN!", "STEP"], rows))
        _complain_of(preview.failed)
        note(f"{preview.total()} Nothing was changed.")
    if preview.failed:
        raise typer.Exit(1)


@command(PANEL, "delete order-42", "delete --status completed --before 2d")
async def delete(engine: "Engine", choice: Choice, filters: Filters) -> None:
    """Remove ended runs."""
    from ..client.core import internals
    from ..client.listing import delete_listed

    client = internals(engine)
    # `Engine.delete` takes an id's earlier runs out of the archive too, and those may not match.
    spares_earlier = filters and (filters.archived or await client.store().archive.status())
    act = partial(delete_listed, client) if spares_earlier else engine.delete
    await Action("delete", "Deleted", ENDED, act).apply(engine, choice, filters)


@dataclass(frozen=True)
class Action:
    verb: str
    past: str
    among: Collection[RunStatus]
    act: Callable[[str], Awaitable[None]]

    async def apply(self, engine: "Engine", choice: Choice, filters: Filters) -> None:
        await self.perform(engine, await self.choose(engine, choice, filters), choice, filters)

    async def choose(self, engine: "Engine", choice: Choice, filters: Filters) -> list[str]:
        if bool(choice.runs) == bool(filters):
            problem = "both run ids and filters" if filters else "no run"
            raise ValueError(
                f"{problem} given. Pass ids, as in `rdurable {self.verb} order-42`, "
                f"or filters, as in `rdurable {self.verb} --workflow checkout`."
            )
        return list(dict.fromkeys(choice.runs)) if choice.runs else await self._find(engine, filters)

    async def perform(self, engine: "Engine", runs: list[str], choice: Choice, filters: Filters) -> None:
        if filters and runs and not (choice.dry_run or choice.yes):
            self._confirm(len(runs))
        done: list[str] = []
        failed: dict[str, str] = {}

        async def one(run: str) -> None:
            if not choice.dry_run:
                await self.act(run)
            elif not filters:
                await self._rehearse(engine, run)
            done.append(run)

        try:
            await _for_each(runs, one, self.past, failed, bool(filters))
        finally:  # also at Ctrl-C or an outage, to say how far it got
            self._report(choice, done, failed, len(runs))
        if failed or (filters and missing_so_far()):
            raise typer.Exit(1)

    async def _find(self, engine: "Engine", filters: Filters) -> list[str]:
        """Oldest first, so that a parent comes before its children and retried runs keep their order."""
        if filters.archived and self.verb != "delete":
            raise ValueError(f"{self.verb} applies only to runs that are in Redis. Leave out --archived.")
        if not filters.statuses() & set(self.among):
            raise ValueError(f"the filter leaves nothing to {self.verb}: {self._applies()}")
        runs: list[str] = []
        with progress("Finding runs") as advance:
            async for run in filters.every(engine, self.among):
                runs.append(run)
                advance(len(runs), None)
        return runs[::-1]

    def _applies(self) -> str:
        *rest, last = [each for each in RunStatus if each in self.among]
        return f"{self.verb} applies to a run that is {', '.join(rest)}{' or ' * bool(rest)}{last}."

    async def _rehearse(self, engine: "Engine", run: str) -> None:
        from ..client import admin

        if (status := (await admin.outline(engine, run)).status) not in self.among:
            raise errors.RunStateError(f'run "{run}" is {status}, and {self._applies()}')

    def _confirm(self, number: int) -> None:
        if sys.stdin.isatty() and sys.stderr.isatty():
            but = f", leaving out {named(missing)} (down)" if (missing := missing_so_far()) else ""
            with interruptible():
                typer.confirm(f"{self.verb.capitalize()} {count(number, 'run')}{but}?", abort=True, err=True)

    def _report(self, choice: Choice, done: list[str], failed: dict[str, str], total: int) -> None:
        if choice.json:
            missing = {"missing_partitions": missing_so_far()} if missing_so_far() else {}
            return print_json({"dry_run": choice.dry_run, "runs": done, "errors": failed, **missing})
        _complain_of(failed)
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


async def _for_each(
    runs: list[str], act: Callable[[str], Awaitable[None]], label: str, failed: dict[str, str], filtered: bool
) -> None:
    """Act on each run under a progress bar, and put the reason for each refusal in `failed`."""

    async def one(run: str) -> None:
        try:
            await act(run)
        except (*_GONE, errors.RunStateError, errors.WaitNotFoundError) as error:
            # What a filter found may have ended since, as a child does when its parent is cancelled.
            if not (filtered and isinstance(error, _GONE)):
                failed[run] = str(error)

    with progress(label, len(runs)) as advance:
        for at in range(0, len(runs), _AT_ONCE):
            await asyncio.gather(*map(one, runs[at : at + _AT_ONCE]))
            advance(min(at + _AT_ONCE, len(runs)), len(runs))


def _complain_of(failed: dict[str, str]) -> None:
    for message in list(failed.values())[:_SHOWN]:
        complain(message)
    if len(failed) > _SHOWN:
        note(f"And {count(len(failed) - _SHOWN, 'more error')}. --json lists them all.")
