"""The command that tidies the blob store."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from ..model.durations import to_ms
from .base import Json, command
from .output import count, report
from .registry import PANEL

if TYPE_CHECKING:
    from ..client.engine import Engine


@command(PANEL, "blobs gc", "blobs gc --grace 7d --dry-run")
async def blobs(
    engine: "Engine",
    action: Annotated[Literal["gc"], Argument(metavar="ACTION", help="gc is the only one.")],
    grace: Annotated[
        str, Option(metavar="DURATION", help="Keep every blob that is younger than this.")
    ] = "24h",
    dry_run: Annotated[bool, Option("--dry-run", help="Count, and delete nothing.")] = False,
    json: Json = False,
) -> None:
    """Delete the blobs that nothing refers to.

    It reads $RDURABLE_BLOB_STORE, and $RDURABLE_ARCHIVE if the namespace has an archive. Workers may go on.
    """
    from ..client.blobs import collect

    found = await collect(engine, to_ms(grace, "--grace"), dry_run=dry_run)
    message = (
        f"{'Would delete' if dry_run else 'Deleted'} {count(found.deleted, 'blob')} "
        f"({found.deleted_bytes / 1e6:,.1f} MB). Kept {found.in_use:,} in use, "
        f"and {found.too_new:,} younger than the grace period."
    )
    report(json, {**asdict(found), "dry_run": dry_run}, message)
