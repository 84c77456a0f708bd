"""The command that prints a run's stream."""

import sys
from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from .base import Run, command
from .output import note, print_json, safe
from .read import PANEL

if TYPE_CHECKING:
    from ..client.engine import Engine
    from ..model.records import Chunk


@command(PANEL, "stream chat-7", "stream chat-7 --name progress --json")
async def stream(
    engine: "Engine",
    run: Run,
    name: Annotated[str, Option("--name", metavar="NAME", help="As given to rdurable.emit.")] = "default",
    after: Annotated[str | None, Option("--after", metavar="CURSOR", help="From --json's output.")] = None,
    json: Annotated[bool, Option("--json", help="Print a JSON object a line.")] = False,
) -> None:
    """Print a run's stream until the run ends.

    Text runs on as it was emitted, and any other value is a line of JSON.
    """
    from ..client.core import internals
    from ..client.streams import decoded, read_batches

    in_line = False
    async with aclosing(read_batches(internals(engine), engine.handle(run).id, name, after)) as batches:
        async for batch in batches:
            for stored in batch:
                if json:
                    print_json(decoded(stored, None), one_line=True)
                else:
                    in_line = _show(decoded(stored, None), in_line)
            sys.stdout.flush()
    if in_line:
        print()


def _show(chunk: "Chunk[Any]", in_line: bool) -> bool:
    """`in_line` says that the last text left its line unfinished. Gives the same for the next chunk."""
    if isinstance(chunk.value, str):
        print(safe(chunk.value, lines=True), end="")
        return not chunk.value.endswith("\n") if chunk.value else in_line
    if in_line:
        print()
    if chunk.reset:
        sys.stdout.flush()  # the note goes to standard error
        note(f"What step {chunk.step} emitted so far is void.")
    else:
        print_json(chunk.value, one_line=True)
    return False
