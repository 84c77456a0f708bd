"""The command that shows the archive's backlog, changes a namespace's archive or switches it off."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from ..model.errors import RDurableError
from .base import Json, command
from .output import count, print_json, report, say, span, text
from .registry import PANEL

if TYPE_CHECKING:
    from ..client.engine import Engine


@command(PANEL, "archive", "archive adopt")
async def archive(
    engine: "Engine",
    action: Annotated[
        Literal["adopt", "off"] | None, Argument(metavar="ACTION", help="Leave it out to look.")
    ] = None,
    force: Annotated[bool, Option("--force", help="With off: give up what has not been copied.")] = False,
    json: Json = False,
) -> None:
    """Show what waits to be archived, or change the archive.

    `adopt` makes the database in RDURABLE_ARCHIVE this namespace's archive. `off` lets Redis remove ended
    runs without a copy, until a process with that setting next writes.
    """
    from ..client.core import internals

    client = internals(engine)
    archive, name = client.store().archive, client.settings.namespace
    if action == "adopt":
        await archive.adopt()
        return report(
            json, {"namespace": name}, f"Namespace {name} is archived in this database from now on."
        )
    status = await archive.status()
    waiting = status["waiting"] if status else 0
    if action == "off":
        if waiting and not force:
            raise RDurableError(
                f"the archive has yet to get {count(waiting, 'item')}. Let a worker copy, or add --force."
            )
        dropped = await archive.switch_off()
        return report(json, {"namespace": name, "dropped": dropped}, f"Namespace {name} has no archive now.")
    if not status:
        return report(json, {"on": False}, f"Namespace {name} has no archive.")
    if json:
        return print_json(
            {
                "on": True,
                "waiting": waiting,
                "waited_ms": status["waited"],
                "worker": status["worker"] or None,
                "trouble": status["trouble"] or None,
            }
        )
    oldest = f", the oldest for {span(status['waited'] / 1000)}" if waiting else ""
    say(text(f"Waiting to be archived: {count(waiting, 'item')}{oldest}."))
    say(text(f"Worker {status['worker']} is copying." if status["worker"] else "No worker is copying."))
    if status["trouble"]:
        say(text(f"The latest try failed: {status['trouble']}", "yellow"))
