"""The commands that list and tidy what is registered or buffered."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from ..model.durations import to_ms
from .base import Json, command
from .completion import workflow_names
from .inputs import read_duration
from .output import clip, count, listing, note, print_json, progress, relative, report, status, text

if TYPE_CHECKING:
    from ..client.admin import Buffer, WorkflowInfo
    from ..client.engine import Engine
    from ..store.admin import BufferKind

PANEL = "Manage"

Workflow = Annotated[
    str | None, Argument(metavar="WORKFLOW", help="The workflow's name.", autocompletion=workflow_names)
]
Drop = Annotated[Literal["drop"] | None, Argument(metavar="ACTION", help="Leave it out to list.")]
OlderThan = Annotated[str | None, Option(metavar="DURATION", help="Only what has been buffered this long.")]
Limit = Annotated[int, Option("--limit", "-n", min=1, metavar="N", help="How many to list.")]


def _named(name: str | None, what: str, usage: str) -> str:
    if name is None:
        raise ValueError(f"name the {what}: rdurable {usage} {what.upper()}")
    return name


@command(PANEL, "workflows", "workflows forget old_report")
async def workflows(
    engine: "Engine",
    action: Annotated[
        Literal["forget"] | None, Argument(metavar="ACTION", help="Leave it out to list.")
    ] = None,
    workflow: Workflow = None,
    json: Json = False,
) -> None:
    """List the registered workflows, or forget one.

    Forgetting drops the triggers and the schedule of a workflow that no worker serves. Its runs stay.
    """
    from ..client import admin

    if action:
        await admin.forget_workflow(engine, _named(workflow, "workflow", "workflows forget"))
        return report(json, {"workflow": workflow}, f"Forgot workflow {workflow}.")
    found = await admin.workflows(engine)
    if json:
        return print_json(found)
    rows = [
        (
            each.name,
            each.version,
            each.queue,
            _workers(each) if each.workers else text("none", "yellow"),
            ", ".join(each.on_event),
        )
        for each in found
    ]
    empty = "No workflow is registered. A worker registers its own: rdurable worker APP"
    listing(["WORKFLOW", "VERSION>", "QUEUE", "WORKERS>", "STARTED BY EVENTS"], rows, empty)


def _workers(workflow: "WorkflowInfo") -> str:
    """The count, and its split unless all of them serve just the latest version."""
    if list(workflow.workers_by_version) == [workflow.version]:
        return str(workflow.workers)
    split = ", ".join(f"v{version}: {count}" for version, count in workflow.workers_by_version.items())
    return f"{workflow.workers} ({split})"


@command(PANEL, "schedules", "schedules pause nightly_report")
async def schedules(
    engine: "Engine",
    action: Annotated[
        Literal["pause", "resume", "trigger"] | None, Argument(metavar="ACTION", help="Leave it out to list.")
    ] = None,
    workflow: Workflow = None,
    json: Json = False,
) -> None:
    """List the schedules, or pause, resume or trigger one."""
    from ..client import schedules as cron

    if action:
        name = _named(workflow, "workflow", f"schedules {action}")
        if action == "trigger":
            run = await cron.trigger_schedule(engine, name)
            return report(json, {"workflow": name, "id": run}, run)
        await (cron.pause_schedule if action == "pause" else cron.resume_schedule)(engine, name)
        done = f"{action.capitalize()}d the schedule of {name}."
        return report(json, {"workflow": name, "paused": action == "pause"}, done)
    found = await cron.schedules(engine)
    if json:
        return print_json(found)
    rows: list[tuple[object, ...]] = []
    for each in found:
        ticks = [f"{tick:%a %Y-%m-%d %H:%M}" for tick in each.next_ticks]
        first = status("paused") if each.paused else ticks[0] if ticks else "never"
        rows.append((each.workflow, each.expression, each.tz, first, each.last_run))
        rows += [("", "", "", text(tick, "dim"), "") for tick in ticks[1:]]
    empty = "No schedule is registered. A worker registers its workflows' schedules."
    listing(["WORKFLOW", "CRON!", "ZONE", "NEXT TICKS!", "LAST RUN"], rows, empty)
    for each in found:
        if each.held_up:
            note(f"{each.workflow}: {each.held_up}")


@command(PANEL, "signals", "signals drop packed:42", "signals drop --older-than 30d")
async def signals(
    engine: "Engine",
    action: Drop = None,
    token: Annotated[str | None, Argument(metavar="TOKEN", help="Or --older-than, for all tokens.")] = None,
    older_than: OlderThan = None,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    """List the buffered signals, or drop stale ones."""
    buffers = _Buffers(engine, "signals", "signal", "token")
    await (buffers.drop(token, older_than, json) if action else buffers.list(older_than, limit, json))


@command(PANEL, "events", "events drop user.created --older-than 7d")
async def events(
    engine: "Engine",
    action: Drop = None,
    event: Annotated[str | None, Argument(metavar="EVENT", help="Or --older-than, for all events.")] = None,
    older_than: OlderThan = None,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    """List the buffered events, or drop stale ones."""
    buffers = _Buffers(engine, "events", "event", "event")
    await (buffers.drop(event, older_than, json) if action else buffers.list(older_than, limit, json))


@dataclass(frozen=True)
class _Buffers:
    engine: "Engine"
    kind: "BufferKind"
    item: str
    key: str

    async def _stale(self, older_than: str | None) -> Sequence["Buffer"]:
        """Every buffer that holds something this old, oldest first."""
        from ..client import admin

        age = timedelta(milliseconds=to_ms(older_than or 0, "--older-than"))
        found, now = await admin.buffers(self.engine, self.kind), await admin.now(self.engine)
        return [buffer for buffer in found if now - buffer.oldest_at >= age]

    async def list(self, older_than: str | None, limit: int, json: bool) -> None:
        from ..client import admin

        found = await self._stale(older_than)
        shown = await admin.previews(self.engine, self.kind, found[:limit])
        if json:
            print_json(shown)
        else:
            rows = [
                (
                    each.name,
                    f"{each.count:,}",
                    relative(each.oldest_at),
                    relative(each.expires_at) if each.expires_at else "never",
                    clip(each.payload, 60) if each.payload else f"({count(each.payload_bytes, 'byte')})",
                )
                for each in shown
            ]
            empty = f"No {self.item} is buffered{' that is so old' if older_than else ''}."
            listing([self.key.upper(), "BUFFERED>", "OLDEST!", "EXPIRES!", "PAYLOAD"], rows, empty)
        if len(found) > limit:
            note(f"These are the oldest {limit:,} of {len(found):,}. --limit shows more.")

    async def drop(self, name: str | None, older_than: str | None, json: bool) -> None:
        from ..client import admin

        if name is None and older_than is None:
            raise ValueError(f"name the {self.key}, or pass --older-than to drop from all of them.")
        read_duration(older_than, "--older-than")
        names = [each.name for each in await self._stale(older_than)] if name is None else [name]
        before, dropped = await admin.ago(self.engine, older_than), 0
        with progress("Dropping", len(names)) as advance:
            for done, each in enumerate(names, 1):
                dropped += await admin.drop_buffered(self.engine, self.kind, each, before)
                advance(done, len(names))
        report(json, {"dropped": dropped}, f"Dropped {count(dropped, self.item)}.")
