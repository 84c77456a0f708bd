"""Printing. Whatever is shown passes through `safe`, so users' text is never markup or an escape."""

import dataclasses
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from rich.console import Console, RenderableType
from rich.highlighter import JSONHighlighter
from rich.table import Table
from rich.text import Text

from ..model.durations import format_duration

# Controls, line separators, overrides of the writing direction, and what is not valid Unicode.
_UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDEST_WHOLE = 44  # a wider cell is folded, since it would push other columns off the screen
_COLOURS = {
    name: colour
    for colour, names in {
        "green": "completed ok",
        "red": "failed broken breaks error critical",
        "yellow": "paused retrying timed_out warning",
        "blue": "running",
        "cyan": "suspended sleeping waiting_event waiting_approval waiting_child",
        "dim": "cancelled debug",
    }.items()
    for name in names.split()
}


def safe(text: object, lines: bool = False) -> str:
    """Spell out control characters. Line breaks stay only with `lines`."""
    shown = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))
    return shown if lines else shown.replace("\n", "\\n")


def text(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text(safe("" if value is None else value), style)


def colour(status: str) -> str:
    return _COLOURS.get(status.lower(), "")


def status(name: str) -> Text:
    return text(name, colour(name))


def console(stderr: bool = False) -> Console:
    """Output that goes to a pipe is not wrapped, so that grep finds whole lines."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def say(*parts: object) -> None:
    """Print a line that only the terminal wraps, so that what is copied from it stays whole."""
    console().print(*map(text, parts), soft_wrap=True)


def prose(*parts: object, stderr: bool = False) -> None:
    """Print a sentence, which a terminal gets wrapped between words."""
    console(stderr).print(*map(text, parts))


def note(message: str) -> None:
    prose(text(message, "dim"), stderr=True)


def warn(message: str) -> None:
    prose(Text("Warning:", "bold yellow"), message, stderr=True)


def complain(message: str) -> None:
    prose(Text("Error:", "bold red"), Text(safe(message, lines=True)), stderr=True)


def draw(renderable: RenderableType) -> None:
    screen = console()
    with screen.capture() as drawn:
        screen.print(renderable)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def table(headers: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """A header that ends in ">" aligns its column right. One that ends in "!" is the last to wrap."""
    headers, cells = list(headers), [[*map(text, row)] for row in rows]
    titles = [header.rstrip(">!") for header in headers]
    made = Table(box=None, pad_edge=False, header_style="bold", show_header=any(titles))
    for at, (header, title) in enumerate(zip(headers, titles, strict=True)):
        column, justify = [row[at] for row in cells], "right" if header.endswith(">") else "left"
        whole = header.endswith(("!", ">")) and all(cell.cell_len <= _WIDEST_WHOLE for cell in column)
        made.add_column(title, justify=justify, overflow="fold", no_wrap=whole)  # type: ignore[arg-type]
    for row in cells:
        made.add_row(*row)
    return made


def listing(headers: Iterable[str], rows: list[Any], empty: str) -> None:
    draw(table(headers, rows)) if rows else note(empty)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def to_json(value: Any, indent: int | None = None, ascii: bool = False) -> str:
    encoded = json.dumps(value, default=_plain, ensure_ascii=ascii, indent=indent)
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded)


def print_json(value: Any, one_line: bool = False) -> None:
    """Coloured and indented for a person; one line of ASCII, which no pipe can garble, for a program."""
    if sys.stdout.isatty():
        say(JSONHighlighter()(to_json(value, None if one_line else 2)))
    else:
        print(to_json(value, ascii=True))


def report(json: bool, value: Any, message: str = "") -> None:
    print_json(value) if json else say(message)


@contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Callable[[int, int | None], None]]:
    """Give `advance(done, total)`, which moves a bar on a terminal. The bar is wiped at the end."""
    if total == 1 or not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (what, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def brief(value: Any, most: int = 200) -> str:
    return clip(to_json(value), most)


def clip(line: str, most: int) -> str:
    return line if len(line) <= most else line[: most - 1] + "…"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    """A length of time in its two largest units."""
    if seconds < 60:
        return (
            f"{max(0, round(seconds * 1000))}ms" if seconds < 1 else f"{seconds:.1f}".removesuffix(".0") + "s"
        )
    return "".join(re.findall(r"\d+\D+", format_duration(round(seconds) * 1000))[:2])


def relative(moment: datetime) -> str:
    ahead = round((moment - datetime.now(UTC)).total_seconds())
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago" if ahead else "now"


def when(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC ({relative(moment)})"
