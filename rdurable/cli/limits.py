"""The command that lists the limits in use."""

from typing import TYPE_CHECKING

from .base import Json, command
from .output import listing, note, print_json
from .registry import PANEL, Limit

if TYPE_CHECKING:
    from ..client.engine import Engine


@command(PANEL, "limits")
async def limits(engine: "Engine", limit: Limit = 50, json: Json = False) -> None:
    """List the limits that steps hold or wait for."""
    from ..client.limits import limits_in_use

    found = await limits_in_use(engine)
    if json:
        print_json(found[:limit])
    else:
        rows = [
            (
                use.name,
                use.key or "",
                f"{use.holders:,}" + (f" of {use.concurrency:,}" if use.concurrency else ""),
                use.rate or "",
                f"{use.waiters:,}",
            )
            for use in found[:limit]
        ]
        listing(
            ["LIMIT", "KEY", "HOLDERS>", "RATE!", "WAITERS>"], rows, "No step holds a limit or waits for one."
        )
    if len(found) > limit:
        note(f"These are the busiest {limit:,} of {len(found):,}. --limit shows more.")
