"""Reopens a failed or cancelled run."""

from ..store.client import Store


async def retry(store: Store, run_id: str, from_step: str | None) -> None:
    cursor = "0"
    while cursor := await store.steer.call("retry", run_id, from_step or False, cursor):
        pass
