"""Reads a journal of any length, a page at a time."""

from ..protocol.records import Entry
from .batcher import Batcher


async def read_journal(batcher: Batcher, run_id: str, generation: int | None) -> list[Entry]:
    entries: dict[str, Entry] = {}  # a scan may give an entry twice
    cursor = "0"
    while True:
        cursor, generation, page = await batcher.call("journal", run_id, generation or False, cursor)
        entries.update((entry["name"], entry) for entry in page)
        if cursor == "0":
            return list(entries.values())
