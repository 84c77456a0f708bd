"""The queue of what Redis owes the archive, for the thread that copies it."""

from typing import Any, Literal, TypedDict

from ..model.settings import Settings
from .link import BlockingLink

_ITEMS_PER_CALL = 200


class Turn(TypedDict):
    now: int
    waiting: int  # items in the queue
    scanning: bool  # there may be more runs that ended before the archive was switched on
    troubled: bool  # the latest try, by any worker, failed


class ArchiveQueue:
    """That of one partition. Each call blocks, is tried once, and is safe to repeat."""

    def __init__(self, settings: Settings, worker: str, partition: int) -> None:
        self._link = BlockingLink(settings, settings.request_timeout / 1000, worker, partition)
        self._worker = worker
        self._lease = settings.lease

    def take_turn(self) -> Turn | Literal[False]:
        turn: Turn | Literal[False] = self._link.call("archive_turn", self._worker, self._lease)[1]
        return turn

    def leave(self, trouble: str | None) -> None:
        self._link.call("archive_leave", self._worker, trouble or False)

    def belongs_in(self, database_id: str) -> bool:
        return bool(self._link.call("archive_in", database_id)[1])

    def page(self, after: str, resume: list[Any] | None) -> list[dict[str, Any]]:
        return list(self._link.call("archive_page", after, resume or False)[1])

    def forget(self, copied: list[tuple[str, str]]) -> None:
        """Takes each item with the stamp that it was queued at. Even none says that the archive works."""
        for start in range(0, len(copied) or 1, _ITEMS_PER_CALL):
            self._link.call("archived", copied[start : start + _ITEMS_PER_CALL])

    def close(self) -> None:
        self._link.close()
