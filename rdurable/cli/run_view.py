"""Draws a run: its facts, its journal as a timeline, what it waits for, and its children."""

from shlex import quote
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from ..model.records import ENDED, JournalEntry, RunInfo, Wait
from .output import brief, colour, safe, span, table, text, when

if TYPE_CHECKING:
    from ..client.engine import Engine

_CHILDREN_EACH, _CHILDREN_IN_ALL = 20, 100


def facts(info: RunInfo) -> Table:
    version = f" v{info.version}" if info.version else ""
    generation = f", generation {info.generation:,}" if info.generation > 1 else ""
    ended = info.status in ENDED
    rows = {
        "Run": text(info.id, "bold"),
        "Workflow": info.workflow + version + generation,
        "Status": text(state(info), colour(info.status)),
        "Cancelling": info.cancelling is not None and (info.cancelling or "no reason was given"),
        "Created": when(info.created_at),
        "Took": ended and span((info.updated_at - info.created_at).total_seconds()),
        "Parent": info.parent,
        "Tags": ", ".join(info.tags),
        "Kept": info.archived and "in the archive",
        "Metadata": ", ".join(f"{key}={value}" for key, value in sorted(info.metadata.items())),
        "Worker": not ended and info.worker,
        "Input": info.input is not None and brief(info.input, 500),
        "Output": info.status == "completed" and brief(info.output, 500),
    }
    return table(["!", ""], [(text(name, "dim"), value) for name, value in rows.items() if value])


def state(info: RunInfo) -> str:
    return info.summary if info.summary.startswith(info.status) else f"{info.status}: {info.summary}"


def reason(info: RunInfo) -> str:
    """The summary without the status that it may start with."""
    if info.status == "completed":
        return "" if info.output is None else brief(info.output, 60)
    return info.summary.removeprefix(info.status).lstrip(": ")


def failure(info: RunInfo, journal: list[JournalEntry]) -> Text | None:
    """The traceback of a run's error. Where a step's caused it, that is the one which tells why."""
    if not (info.error and info.status in ("failed", "paused")):
        return None
    from ..client import tracebacks

    error = tracebacks.cause(info.error, journal)
    return Text(safe(tracebacks.without_engine(error.traceback) or error, lines=True), "red")


def next_steps(info: RunInfo) -> list[tuple[list[str], str]]:
    """What can be done about the run, each with the command that does it."""
    run = quote(info.id)
    if info.status == "failed" and not info.archived:
        return [(["To run it again from the failure:"], f"retry {run}")]
    return [step for wait in info.waits if (step := _answer(wait, run))][:10]


def _answer(wait: Wait, run: str) -> tuple[list[str], str] | None:
    if wait.kind == "pause":
        return ["Once the code is fixed:" if wait.reason == "code-error" else "To go on:"], f"resume {run}"
    if wait.answer_with is None:
        return None
    what = f"Waiting for {wait.kind} {wait.answer_with}" + (f" ({wait.label})" if wait.label else "")
    notes = {
        "It asks": wait.message != wait.label and wait.message,
        "It matches": wait.match and brief(wait.match, 500),
        "It expects": wait.expects,
        "The last answer was refused": wait.refused,
    }
    advice = [f"{what}:", *(f"  {title}: {note}" for title, note in notes.items() if note)]
    if wait.kind == "approval":
        return advice, f"approve {run} {quote(wait.id)}"
    return advice, f"answer {run} {'JSON' if wait.expects else '[JSON]'} --wait {quote(wait.id)}"


async def family(engine: "Engine", root: RunInfo) -> Tree:
    """The run's descendants, level by level until the tree is too long to read."""
    from ..client.core import internals
    from ..client.listing import children

    tree = Tree(text(root.id, "bold"), guide_style="dim")
    branches = [(root, tree)]
    for run, branch in branches:
        room = max(0, min(_CHILDREN_EACH, _CHILDREN_IN_ALL - len(branches)))
        page = await children(internals(engine), run, room + 1)
        for child in reversed(page.runs[:room]):
            label = (text(child.id), text(child.workflow, "dim"), text(state(child), colour(child.status)))
            branches.append((child, branch.add(Text("  ").join(label))))
        if len(page.runs) > room:
            where = " --archived" if page.runs[-1].archived else ""
            branch.add(text(f"more: rdurable runs --parent {quote(run.id)}{where}", "dim"))
    return tree
