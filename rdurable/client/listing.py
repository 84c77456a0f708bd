"""Gives callers a page of runs."""

from ..model.options import check_count
from ..model.records import RunPage
from ..store.listing import RunFilter
from . import views
from .core import Client


async def list_runs(
    client: Client, wanted: RunFilter, limit: int = 50, cursor: str | None = None, *, payloads: bool
) -> RunPage:
    """Up to `limit` runs older than `cursor`. Without `payloads`, their input and output are None."""
    if cursor is not None and not (isinstance(cursor, str) and cursor.isascii() and cursor.isdecimal()):
        raise ValueError("cursor must be the `cursor` of an earlier page.")
    check_count(limit, "limit", 1)
    runs, cursor = await client.store().listing.page(wanted, limit, cursor, payloads=payloads)
    return RunPage([views.run_info(found) for found in runs], cursor)
