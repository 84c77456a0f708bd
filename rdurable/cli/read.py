"""The commands that read runs."""

import asyncio
from json import loads
from shlex import quote
from typing import TYPE_CHECKING, Annotated

from rich.text import Text
from typer import Argument, Option

from ..model.errors import RDurableError
from ..model.records import ENDED, RunInfo, RunStatus, Stats
from . import run_log, run_view
from .base import Json, Run, command
from .filters import Filters
from .inputs import read_duration
from .output import (
    brief,
    clip,
    colour,
    console,
    count,
    draw,
    listing,
    note,
    print_json,
    relative,
    say,
    span,
    status,
    table,
    text,
)
from .timeline import timeline

if TYPE_CHECKING:
    from ..client.engine import Engine

PANEL = "Read"
_ENTRIES = 60
_SHORT_OUTPUT = 1024  # bytes; a listing gives only the size of a longer one

AlwaysJson = Annotated[bool, Option("--json", help="Changes nothing: the output is always JSON.")]


@command(PANEL, "runs", "runs --status failed --workflow checkout --ended-since 2h")
async def runs(
    engine: "Engine",
    filters: Filters,
    limit: Annotated[int, Option("--limit", "-n", min=1, metavar="N", help="How many.")] = 20,
    cursor: Annotated[str | None, Option("--cursor", metavar="CURSOR", help="From an earlier page.")] = None,
    json: Json = False,
) -> None:
    """List runs, newest first."""
    from ..client.core import internals

    page = await filters.page(engine, limit, cursor, payloads=json)
    if json:
        return print_json(page)
    room = console().width * 3 // 5
    details = await asyncio.gather(*(_detail(engine, run) for run in page))
    rows = [
        (run.id, run.workflow, status(run.status), relative(run.created_at), clip(detail, room))
        for run, detail in zip(page, details, strict=True)
    ]
    settings = internals(engine).settings
    empty = "No run matches" if filters else f"Namespace {settings.namespace} has no runs"
    if filters.archived:
        empty += " in the archive."
    else:
        empty += " in Redis. --archived looks in the archive." if settings.archive else "."
    listing(["RUN!", "WORKFLOW", "STATUS!", "CREATED!", "DETAIL"], rows, empty)
    if page.cursor:
        note(f"For older runs, add --cursor {page.cursor}")


async def _detail(engine: "Engine", run: RunInfo) -> str:
    from ..client import admin

    if run.status != "completed":
        return run_view.reason(run)
    output = await admin.short_output(engine, run.id, _SHORT_OUTPUT)
    if isinstance(output, int):
        return f"({count(output, 'byte')})"
    return "" if output in (None, "null") else brief(loads(output), 60)


@command(PANEL, "show order-42")
async def show(
    engine: "Engine",
    run: Run,
    all: Annotated[
        bool, Option("--all", help=f"The whole journal, not its last {_ENTRIES} entries.")
    ] = False,
    previous: Annotated[bool, Option("--previous", help="The journal of the generation before.")] = False,
    json: Json = False,
) -> None:
    """Show a run: its timeline, its children, and what it waits for."""
    handle = engine.handle(run)
    info = await handle.info()
    if previous and info.generation == 1:
        raise RDurableError(f"run {run} has not continued as new, so it has no previous generation.")
    journal = await handle.journal(info.generation - previous)
    if json:
        return print_json({"run": info, "journal": journal})
    draw(run_view.facts(info))
    if shown := journal if all else journal[-_ENTRIES:]:
        say()
        draw(timeline(shown))
    if len(shown) < len(journal):
        say(
            text(f"These are the last {len(shown)} of {len(journal):,} entries. --all shows the rest.", "dim")
        )
    if (tree := await run_view.family(engine, info)).children:
        say()
        draw(tree)
    if failure := run_view.failure(info, journal):
        say()
        say(failure)
    for advice, line in run_view.next_steps(info):
        say()
        for each in advice:
            say(each)
        say(" ", text(f"rdurable {line}", "bold"))


@command(PANEL, "logs order-42 --follow")
async def logs(
    engine: "Engine",
    run: Run,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the run ends.")] = False,
    json: Annotated[bool, Option("--json", help="Print a JSON object a line.")] = False,
) -> None:
    """Print a run's journal and log lines in the order of time."""
    async for line in run_log.lines(engine.handle(run), follow):
        print_json(line, one_line=True) if json else say(run_log.as_text(line))


@command(PANEL, "result order-42 --timeout 30s")
async def result(
    engine: "Engine",
    run: Run,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="Give up after this long.")] = None,
    json: AlwaysJson = False,
) -> None:
    """Wait for a run to end, and print its result.

    Exits 1 if it failed or was cancelled.
    """
    await print_result(engine, run, read_duration(timeout, "--timeout"))


async def print_result(engine: "Engine", run: str, timeout: str | None = None) -> None:
    from ..client import admin

    handle = engine.handle(run)
    if (await admin.outline(engine, run)).status not in ENDED:
        note(f"Waiting for run {run}. It goes on if you press Ctrl-C.")
    print_json(await handle.result(timeout))


@command(PANEL, "get order-42 progress")
async def get(
    engine: "Engine",
    run: Run,
    key: Annotated[str, Argument(metavar="KEY", help="As given to ctx.set_event.")],
    wait: Annotated[str | None, Option(metavar="DURATION", help="Wait this long for it to be set.")] = None,
    json: AlwaysJson = False,
) -> None:
    """Print a value that a run has published."""
    value = await engine.get_event(run, key, wait=read_duration(wait, "--wait"), default=...)
    if value is ...:
        hint = "" if wait else f" To wait for it: rdurable get {quote(run)} {quote(key)} --wait 30s"
        raise RDurableError(f"run {run} has published no value under {key!r}.{hint}")
    print_json(value)


@command(PANEL, "stats")
async def stats(engine: "Engine", json: Json = False) -> None:
    """Count runs, queues, buffers and workers."""
    found = await engine.stats()
    if json:
        return print_json(found)
    used = [each for each in RunStatus if found.by_status[each]]
    totals = [(Text("all", "bold"), found.by_status)] if len(found.by_workflow) > 1 else []
    rows = [
        (name, *(text(f"{counts[each]:,}", colour(each) if counts[each] else "dim") for each in used))
        for name, counts in [*found.by_workflow.items(), *totals]
        if any(counts.values())
    ]
    if rows:
        draw(table(["WORKFLOW", *(f"{each.upper()}>" for each in used)], rows))
        say()
    waited = f", the first for {span(found.queue_age_ms / 1000)}" if found.queue_depth else ""
    most = f" of {found.max_memory_bytes / 2**20:,.1f} MiB" if found.max_memory_bytes else ""
    facts = {
        "Queue": f"{count(found.queue_depth, 'run')} ready{waited}",
        "Timers": f"{found.timers:,}",
        "Buffers": f"{count(found.buffered_tokens, 'token')}, {count(found.buffered_event_names, 'event')}",
        "Memory": f"{found.memory_bytes / 2**20:,.1f} MiB{most}",
        "Workers": len(found.workers) or text("none", "yellow"),
    }
    draw(table(["!", ""], [(text(name, "dim"), value) for name, value in facts.items()]))
    if workers := [
        (each.id, f"{each.running:,}/{each.concurrency:,}", f"{each.warm:,}", ", ".join(each.workflows))
        for each in found.workers
    ]:
        say()
        draw(table(["WORKER!", "RUNNING>", "WARM>", "WORKFLOWS"], workers))
    if len(found.partitions) + len(found.missing_partitions) > 1:
        say()
        _draw_partitions(found)


def _draw_partitions(found: Stats) -> None:
    rows: dict[int, tuple[str | Text, ...]] = {
        each.partition: (
            f"{each.runs:,}",
            f"{each.unsent:,}",
            span(each.unsent_age_ms / 1000) if each.unsent else "",
        )
        for each in found.partitions
    }
    rows |= dict.fromkeys(found.missing_partitions, (text("down", "red"), "", ""))
    draw(
        table(["PARTITION>", "RUNS>", "UNSENT>", "OLDEST>"], [(str(key), *rows[key]) for key in sorted(rows)])
    )
