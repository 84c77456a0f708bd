"""The command that prints a run's stream."""

import sys
from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated

from typer import Option

from .base import Run, command
from .output import note, print_json, safe
from .read import PANEL

if TYPE_CHECKING:
    from ..client.engine import Engine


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
    in_line = False
    async with aclosing(engine.handle(run).stream(name, after)) as chunks:
        async for chunk in chunks:
            if json:
                print_json(chunk, one_line=True)
            elif isinstance(chunk.value, str):
                print(safe(chunk.value, lines=True), end="")
                in_line = not chunk.value.endswith("\n") if chunk.value else in_line
            else:
                print(end="\n" if in_line else "", flush=True)
                in_line = False
                if chunk.reset:
                    note(f"What step {chunk.step} emitted so far is void.")
                else:
                    print_json(chunk.value, one_line=True)
            sys.stdout.flush()
    if in_line:
        print()
