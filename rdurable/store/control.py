"""Cancels, pauses, retries and deletes one run."""

from .homes import Topic


class Control(Topic):
    async def cancel(self, run_id: str, reason: str, force: bool) -> None:
        sealed = reason and self._payloads.seal_words(reason)
        await self._homes.home(run_id).steer.call("cancel", run_id, sealed, force)

    async def pause(self, run_id: str) -> None:
        await self._homes.home(run_id).steer.call("pause", run_id)

    async def resume(self, run_id: str) -> None:
        await self._homes.home(run_id).steer.call("resume", run_id)

    async def retry(
        self, run_id: str, from_step: str | None, to_version: int | None, *, ending: str | None = None
    ) -> None:
        """With `ending`, it is refused if the run has been retried or replaced since that one."""
        batcher, cursor = self._homes.home(run_id).steer, "0"
        options = to_version or False, ending or False
        while cursor := await batcher.call("retry", run_id, from_step or False, cursor, *options):
            pass

    async def preview_retry(self, run_id: str, from_step: str | None) -> list[str]:
        """Name the completed steps, children and messages that `retry` would repeat, oldest first."""
        batcher, cursor = self._homes.home(run_id).read, "0"
        numbers: dict[str, int] = {}
        while True:
            cursor, page = await batcher.call("preview_retry", run_id, from_step or False, cursor)
            numbers.update(page)
            if cursor == "0":
                return sorted(numbers, key=numbers.__getitem__)

    async def delete(self, run_id: str, *, alone: bool = False) -> None:
        """With `alone` the archive keeps the earlier runs of this id."""
        batcher = self._homes.home(run_id).steer
        while not await batcher.call("delete", run_id, alone):
            pass  # a large run takes several scripts
