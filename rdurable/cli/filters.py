"""The options that choose runs, shared by `runs` and the bulk actions."""

from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from ..model.missing import missing_so_far
from ..model.records import ENDED, RunInfo, RunPage, RunStatus
from .completion import run_ids, workflow_names
from .inputs import read_moment

if TYPE_CHECKING:
    from ..client.engine import Engine
    from ..store.listing import RunFilter

_PAGE = 500


def _option(name: str, metavar: str, help: str, complete: Callable[..., list[str]] | None = None) -> object:
    return Option(name, metavar=metavar, help=help, autocompletion=complete, rich_help_panel="Filters")


@dataclass(frozen=True)
class Filters:
    status: Annotated[
        list[str] | None,
        _option("--status", "STATUS", f"{', '.join(RunStatus)}. May repeat.", lambda: [*map(str, RunStatus)]),
    ] = None
    workflow: Annotated[str | None, _option("--workflow", "NAME", "Of this workflow.", workflow_names)] = None
    version: Annotated[int | None, _option("--version", "N", "On this version.")] = None
    tag: Annotated[
        list[str] | None, _option("--tag", "TAG", "With this tag. If it repeats, with all of them.")
    ] = None
    parent: Annotated[str | None, _option("--parent", "RUN", "Children of this run.", run_ids)] = None
    since: Annotated[str | None, _option("--since", "TIME", 'Created since: "2h", "2030-01-31 UTC".')] = None
    before: Annotated[str | None, _option("--before", "TIME", "Created before.")] = None
    ended_since: Annotated[str | None, _option("--ended-since", "TIME", "Ended since.")] = None
    cause_type: Annotated[
        str | None, _option("--cause-type", "CLASS", "Failed with this root cause, as `failures` names it.")
    ] = None
    failed_step: Annotated[str | None, _option("--failed-step", "NAME", "Failed in this step.")] = None
    paused_by: Annotated[
        Literal["code-error", "budget-pause", "manual-pause"] | None,
        _option("--paused-by", "REASON", "code-error, budget-pause or manual-pause."),
    ] = None
    archived: Annotated[
        bool, Option("--archived", help="Look in the archive, not in Redis.", rich_help_panel="Filters")
    ] = False

    def __bool__(self) -> bool:
        """`--archived` only says where to look, so `delete --archived` does not mean every run."""
        return self != Filters(archived=self.archived)

    def statuses(self) -> set[RunStatus]:
        from ..client.arguments import parse_status

        named = {parse_status(each) for value in self.status or () for each in value.split(",")}
        given = named or set(RunStatus)
        if self.ended_since is not None:
            given &= ENDED
        if self.cause_type is not None or self.failed_step is not None:
            given &= {RunStatus.FAILED}
        return given & {RunStatus.PAUSED} if self.paused_by else given

    async def page(
        self,
        engine: "Engine",
        limit: int,
        cursor: str | None,
        among: Collection[RunStatus] = (*RunStatus,),
        *,
        payloads: bool = False,
    ) -> RunPage:
        """The next `limit` runs that match and have a status `among` these, newest first."""
        from ..client.core import internals
        from ..client.listing import list_runs

        wanted, cursor = self._wanted(among), self._first_cursor() if cursor is None else cursor
        if wanted is None:
            return RunPage([], None)
        runs: list[RunInfo] = []
        while len(runs) < limit:
            page = await list_runs(
                internals(engine),
                wanted,
                limit - len(runs),
                cursor,
                payloads=payloads,
                archived=self.archived,
            )
            runs += [
                run
                for run in page
                if not self.paused_by or any(w.reason == self.paused_by for w in run.waits)
            ]
            if (cursor := page.cursor) is None:
                break
        return RunPage(runs, cursor, missing_so_far())

    async def every(self, engine: "Engine", among: Collection[RunStatus]) -> AsyncIterator[str]:
        """The ids of all the runs that match, as `listing.run_ids` gives them."""
        from ..client.core import internals
        from ..client.listing import run_ids as matching_ids

        if self.archived and (wanted := self._wanted(among)):
            async for run_id in matching_ids(internals(engine), wanted, True, self._first_cursor()):
                yield run_id
            return
        cursor = None
        while True:
            page = await self.page(engine, _PAGE, cursor, among)
            for run in page:
                yield run.id
            if (cursor := page.cursor) is None:
                return

    def _wanted(self, among: Collection[RunStatus]) -> "RunFilter | None":
        """None if no status is left."""
        from ..client.arguments import run_filter

        since, ended_since = (
            read_moment(self.since, "--since"),
            read_moment(self.ended_since, "--ended-since"),
        )
        if not (statuses := self.statuses() & set(among)):
            return None
        return run_filter(
            statuses,
            self.workflow,
            self.version,
            self.tag,
            self.parent,
            since,
            ended_since=ended_since,
            cause_type=self.cause_type,
            failed_step=self.failed_step,
        )

    def _first_cursor(self) -> str | None:
        before = read_moment(self.before, "--before")
        return None if before is None else f"{before}000"  # a cursor is a time of creation, in microseconds
