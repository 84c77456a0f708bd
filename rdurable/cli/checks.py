"""The commands that find trouble: in code, in the live runs, and in Redis."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.padding import Padding
from rich.text import Text
from typer import Argument, Option

from ..model.errors import RDurableError
from .base import Json, Target, blame, command, short_path
from .output import count, draw, note, print_json, progress, prose, say, status, table, text

if TYPE_CHECKING:
    from ..check.lint import Finding
    from ..check.replay import ReplayReport
    from ..client.engine import Engine

PANEL = "Check"
_RUNS_NAMED = 5
_SEVERITIES = ("ok", "warning", "broken")  # the worst last, where the eye is


@command(PANEL, "check app.py", "check shop.flows:engine --replay --strict")
def check(
    app: Annotated[str, Argument(metavar="APP", help="A file, a folder, a module, or module:engine.")],
    target: Target,
    replay: Annotated[
        bool, Option("--replay", help="Also replay the live runs against this code. Writes nothing.")
    ] = False,
    strict: Annotated[
        bool,
        Option("--strict", help="Also exit 1 for a replay's warning, such as a step that would run again."),
    ] = False,
    json: Json = False,
) -> None:
    """Find what would not replay: in the code, and in the live runs.

    Exits 1 if the lint finds anything or a run would break. The lint of a folder imports nothing.
    """
    from ..check.lint import lint_file
    from . import apps

    if strict and not replay:
        raise ValueError("--strict needs --replay. The lint exits 1 for any finding without it.")
    folder = os.path.isdir(app)
    engine = apps.load(app, target.url, target.namespace) if replay or not folder else None
    files = apps.sources(engine) if engine and not folder else sorted(_python_files(app))
    if not files:
        raise ValueError(f"{app} holds no Python file.")
    try:
        findings = [found for file in files for found in lint_file(Path(short_path(str(file))))]
    except SyntaxError as error:
        raise RDurableError(blame(error)) from None
    if not json:
        _print_findings(findings, len(files))
    report = asyncio.run(_replay(engine)) if engine and replay else None
    if json:
        print_json({"findings": findings, "replay": report})
    elif report:
        _print_replay(report)
    severities = {problem.severity for problem in report.problems} if report else set()
    if findings or "breaks" in severities or (strict and "warning" in severities):
        raise typer.Exit(1)
    if "warning" in severities and not json:
        note("A warning does not change the exit status. To fail on one, add --strict.")


def _python_files(folder: str) -> Iterator[Path]:
    for root, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not (name[0] == "." or name == "node_modules" or Path(root, name, "pyvenv.cfg").exists())
        ]
        yield from (Path(root, name) for name in names if name.endswith(".py"))


def _indented(line: Text) -> None:
    draw(Padding.indent(line, 2))


def _print_findings(findings: list["Finding"], files: int) -> None:
    for each in findings:
        prose(text(f"{each.path}:{each.line}:", "bold"), text(f"[{each.rule}]", "red"), each.message)
        _indented(text(each.fix, "dim"))
    verdict = count(len(findings), "finding") if findings else "No findings"
    say(text(f"{verdict} in {count(files, 'file')}.", "red" if findings else "green"))


async def _replay(engine: "Engine") -> "ReplayReport":
    from ..check.replay import check_live_runs
    from ..client.core import internals
    from ..model.settings import redact

    async with engine:
        with progress("Replaying") as advance:
            report = await check_live_runs(engine, advance)
    if not (report.checked or report.skipped):  # a wrong address would otherwise pass as a safe deploy
        settings = internals(engine).settings
        place = f"{redact(settings.url)}, namespace {settings.namespace}"
        note(f"No run is live at {place}. If some should be, check --url and --namespace.")
    return report


def _print_replay(report: "ReplayReport") -> None:
    """One change often breaks thousands of runs in one way, so each way is told once."""
    ways: dict[tuple[str, str, str, str], list[str]] = {}
    for each in report.problems:
        ways.setdefault((each.severity, each.workflow, each.message, each.fix), []).append(each.run_id)
    for (severity, workflow, message, fix), runs in ways.items():
        more = f" and {len(runs) - _RUNS_NAMED:,} more" if len(runs) > _RUNS_NAMED else ""
        say()
        prose(status(severity), text(f"{count(len(runs), 'run')} of {workflow}:", "bold"), message)
        _indented(text(", ".join(runs[:_RUNS_NAMED]) + more))
        _indented(text(fix, "dim"))
    broken, warned = (
        {each.run_id for each in report.problems if each.severity == level} for level in ("breaks", "warning")
    )
    verdict = f"{len(broken):,} would break" if broken else "none would break"
    verdict += f", {len(warned - broken):,} with a warning" if warned - broken else ""
    skipped = f" Skipped {report.skipped:,}: ended meanwhile, or another app's." if report.skipped else ""
    if ways:
        say()
    colour = "red" if broken else "yellow" if warned else "green"
    say(text(f"Replayed {count(report.checked, 'live run')}: {verdict}.{skipped}", colour))


@command(PANEL, "doctor")
async def doctor(engine: "Engine", json: Json = False) -> None:
    """Check Redis's settings, and audit what is stored.

    Exits 1 if something is broken. A warning does not change the exit status.
    """
    from ..client.doctor import examine

    with progress("Examining"):
        findings = await examine(engine)
    broken, warnings = (sum(each.severity == level for each in findings) for level in ("broken", "warning"))
    if json:
        print_json(findings)
    else:
        rows = []
        for each in sorted(findings, key=lambda each: _SEVERITIES.index(each.severity)):
            lines = [text(each.message), text(each.fix, "dim")]
            rows.append((status(each.severity), each.topic, Text("\n").join(filter(None, lines))))
        draw(table(["!", "!", ""], rows))
        say()
        say(f"{broken or 'Nothing'} broken, {count(warnings, 'warning') if warnings else 'no warnings'}.")
    if broken:
        raise typer.Exit(1)
