"""Reopens a failed or cancelled run, says what that would repeat, and reads what it superseded."""

from ..protocol.records import Entry
from ..store.client import Store


async def retry(store: Store, run_id: str, from_step: str | None) -> None:
    cursor = "0"
    while cursor := await store.steer.call("retry", run_id, from_step or False, cursor):
        pass


async def preview(store: Store, run_id: str, from_step: str | None) -> list[str]:
    """Name the completed steps, children and messages that `retry` would repeat, oldest first."""
    numbers: dict[str, int] = {}
    cursor = "0"
    while True:
        cursor, page = await store.read.call("preview_retry", run_id, from_step or False, cursor)
        numbers.update(page)
        if cursor == "0":
            return sorted(numbers, key=numbers.__getitem__)


async def superseded(store: Store, run_id: str) -> list[Entry]:
    """For each retry, the entries that it discarded, in the order they ended, and then the run's ending."""
    found: list[Entry] = []
    while page := await store.read.call("superseded", run_id, len(found)):
        found += page
    return sorted(found, key=lambda each: (each["superseded_by"], each.get("n", float("inf"))))
