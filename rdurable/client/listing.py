"""Gives callers a page of runs."""

from collections.abc import AsyncIterator
from contextlib import suppress

from ..model.errors import RunNotFoundError, StoreUnavailableError
from ..model.missing import left_out, noting_missing
from ..model.options import check_count
from ..model.records import RunInfo, RunPage
from ..store.listing import RunFilter
from . import views
from .arguments import run_filter
from .core import Client

_PAGE = 200


class ArchivedId(str):
    """A run's id as the archive lists it. Several runs there may have that id, and `stamp` says which."""

    stamp: str


async def list_runs(
    client: Client,
    wanted: RunFilter,
    limit: int = 50,
    cursor: str | None = None,
    *,
    payloads: bool,
    archived: bool = False,
) -> RunPage:
    """Up to `limit` runs older than `cursor`. Without `payloads`, their input and output are None."""
    if cursor is not None and not (isinstance(cursor, str) and cursor.isascii() and cursor.isdecimal()):
        raise ValueError("cursor must be the `cursor` of an earlier page.")
    check_count(limit, "limit", 1)
    source = client.store().archive if archived else client.store().listing
    with noting_missing() as missing:
        runs, cursor = await source.page(wanted, limit, cursor, payloads=payloads)
    return RunPage([views.run_info(found) for found in runs], cursor, sorted(missing))


async def children(client: Client, parent: RunInfo, limit: int, statuses: list[str] | None = None) -> RunPage:
    """A run's newest children, from Redis and the archive. A `cursor` says only that there are more."""
    live = await list_runs(client, run_filter(statuses, parent=parent.id), limit, payloads=False)
    if live.cursor or not client.settings.archive:
        return live
    with suppress(RunNotFoundError):
        record = (await client.store().runs_in_redis.outline(parent.id))["record"]
        if record.get("children", 0) <= len(live.runs):
            return live
    wanted = run_filter(
        statuses, parent=parent.id, since=parent.created_at
    )  # not those of an earlier run of its id
    try:
        archived = await list_runs(client, wanted, limit, payloads=False, archived=True)
    except StoreUnavailableError:  # an outage of the archive must not hide a run that Redis has
        return live
    by_id = {run.id: run for run in [*reversed(archived.runs), *reversed(live.runs)]}
    runs = sorted(by_id.values(), key=lambda run: run.created_at)[::-1]
    return RunPage(runs[:limit], archived.cursor or ("more" if len(runs) > limit else None))


async def run_ids(
    client: Client, wanted: RunFilter, archived: bool, cursor: str | None = None
) -> AsyncIterator[str]:
    """Every run that matches, newest first. Those of the archive are `ArchivedId`s.

    If a partition is down, it gives the runs of the others and then raises.
    """
    skipped: set[int] = set()
    source = client.store().archive if archived else client.store().listing
    while True:
        with noting_missing() as missing:
            runs, cursor = await source.page(wanted, _PAGE, cursor, payloads=False)
        skipped |= missing
        for found in runs:
            run_id = found["record"]["id"]
            if archived:
                run_id = ArchivedId(run_id)
                run_id.stamp = found["record"]["stamp"]
            yield run_id
        if cursor is None:
            break
    if skipped:
        raise StoreUnavailableError(left_out(skipped))


async def delete_listed(client: Client, run_id: str) -> None:
    """Delete the one run that a filter found, and no other that the archive has under its id."""
    store = client.store()
    if isinstance(run_id, ArchivedId):
        stamp_in_redis = None
        with suppress(RunNotFoundError):
            stamp_in_redis = (await store.runs_in_redis.outline(run_id))["record"]["stamp"]
        if stamp_in_redis != run_id.stamp:
            return await store.archive.delete(run_id, run_id.stamp, alone=True)
    await store.control.delete(run_id, alone=True)
