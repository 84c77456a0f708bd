"""What `rdurable doctor` says of the archive."""

from ..model.errors import RDurableError
from ..store.health import Finding
from .core import Client

_LATE = 60_000  # milliseconds


async def inspect(client: Client) -> list[Finding]:
    archive = client.store().archive
    status = await archive.status()
    trouble = status["trouble"] if status else None
    if client.settings.archive:
        try:
            await archive.check()
        except RDurableError as error:
            trouble = str(error)
    waiting = f"Items waiting for it: {status['waiting'] if status else 0:,}."
    if trouble:
        message = f"Ended runs cannot be archived: {repr(trouble)[1:-1]} {waiting}"
        fix = "Redis keeps them meanwhile, so its memory grows. They are copied once the archive works."
    elif not status:
        return []
    elif status["waiting"] and not status["worker"]:
        message = f"No worker is copying to the archive, so Redis keeps every ended run. {waiting}"
        fix = "Start a worker with the `archive` setting, or do without: rdurable archive off"
    elif status["waited"] > _LATE:
        message = f"The archive is more than a minute behind. {waiting}"
        fix = (
            "Redis keeps ended runs until they are copied. Check the load on the database and on the workers."
        )
    else:
        return [Finding("ok", "archive", "The archive is keeping up.")]
    return [Finding("warning", "archive", message, fix)]
