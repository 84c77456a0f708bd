"""The commands that go over many runs: `failures` and `export`."""

from collections.abc import AsyncIterator
from shlex import join
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from ..model.errors import PayloadUnavailableError, RunNotFoundError
from ..model.records import FailureGroup, RunStatus
from .base import Json, command
from .completion import run_ids, workflow_names
from .filters import Filters
from .inputs import read_moment
from .output import complain, count, listing, note, print_json, to_json
from .read import PANEL, AlwaysJson

if TYPE_CHECKING:
    from ..client.engine import Engine


@command(PANEL, "failures", "failures --workflow checkout --ended-since 2h")
async def failures(
    engine: "Engine",
    workflow: Annotated[
        str | None, Option(metavar="NAME", help="Of this workflow.", autocompletion=workflow_names)
    ] = None,
    ended_since: Annotated[
        str | None, Option(metavar="TIME", help='Failed since: "2h", "2030-01-31 08:00 UTC".')
    ] = None,
    json: Json = False,
) -> None:
    """Count failed runs by workflow, step and cause, largest group first."""
    groups = await engine.failures(workflow, read_moment(ended_since, "--ended-since"))
    if json:
        return print_json(groups)
    rows = [(f"{each.count:,}", each.workflow, each.step, each.cause_type, each.example) for each in groups]
    listing(["RUNS>", "WORKFLOW", "STEP", "CAUSE", "EXAMPLE!"], rows, "No failed run matches.")
    if groups:
        note(f"To list the first group: rdurable runs {_filters_for(groups[0], ended_since)}")


def _filters_for(group: FailureGroup, ended_since: str | None) -> str:
    options = {
        "--workflow": group.workflow,
        "--failed-step": group.step,
        "--cause-type": group.cause_type,
        "--ended-since": ended_since,
    }
    return join(word for flag, value in options.items() if value for word in (flag, value))


@command(
    PANEL,
    "export order-42 > tests/histories/order-42.json",
    "export --status failed --ended-since 2h > failed.jsonl",
)
async def export(
    engine: "Engine",
    filters: Filters,
    runs: Annotated[
        list[str] | None, Argument(metavar="RUN", help="Run ids, or use filters.", autocompletion=run_ids)
    ] = None,
    all: Annotated[bool, Option("--all", help="Every run of the namespace.")] = False,
    json: AlwaysJson = False,
) -> None:
    """Print a run's history, for rdurable.testing.replay, or many as JSON Lines."""
    from ..client.core import internals
    from ..client.exports import histories, history_of

    if bool(runs) == (all or bool(filters)):
        raise ValueError(
            f"{'both run ids and filters' if runs else 'no run'} given. Pass ids, as in "
            "`rdurable export order-42`, or filters, as in `rdurable export --workflow checkout`, or --all."
        )
    if runs and len(runs) == 1:
        return print_json(await engine.handle(runs[0]).export())
    missed: list[str] = []

    async def ids() -> AsyncIterator[str]:
        if runs:
            for run_id in dict.fromkeys(runs):
                yield engine.handle(run_id).id  # which checks it
        else:
            async for run_id in filters.every(engine, set(RunStatus)):
                yield run_id

    async def one(run_id: str) -> dict[str, Any] | None:
        try:
            return await history_of(internals(engine), run_id)
        except (PayloadUnavailableError, RunNotFoundError) as error:
            if runs or isinstance(error, PayloadUnavailableError):  # what a filter found may have expired
                missed.append(run_id)
                complain(f"run {run_id} was left out: {error}")
            return None

    exported = 0
    async for history in histories(ids(), one):
        print(to_json(history, ascii=True))
        exported += 1
    note(f"Exported {count(exported, 'run')}." + (f" Left out: {len(missed):,}." if missed else ""))
    if missed:
        raise typer.Exit(1)
