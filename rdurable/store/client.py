"""Everything that a client can ask of Redis, by topic, on one event loop."""

import asyncio
import os
import weakref
from contextlib import suppress

from ..model.settings import Settings
from .admin import Admin
from .archive import Archive
from .asking import Asking
from .blobs import BlobReferences
from .control import Control
from .endings import Endings
from .failures import Failures
from .following import Streams
from .homes import Homes
from .limits import Limits
from .listing import Listing
from .notices import Awaited
from .runs import Runs
from .schedules import Scheduling
from .sending import Sending
from .stats import Counting
from .tenants import Tenants
from .waits import Waits


class Store:
    """It disconnects by itself if `owner` is freed first."""

    def __init__(self, settings: Settings, owner: object) -> None:
        self.homes = homes = Homes(settings)
        self.sending = Sending(homes)
        self.asking = Asking(homes)
        self.runs = self.runs_in_redis = Runs(homes)
        self.control = Control(homes)
        self.waits = Waits(homes)
        self.streams = Streams(homes, settings.request_timeout / 1000)
        self.listing = Listing(homes)
        self.failures = Failures(homes)
        self.counting = Counting(homes)
        self.endings = Endings(homes)
        self.tenants = Tenants(homes)
        self.schedules = Scheduling(homes)
        self.admin = Admin(homes)
        self.limits = Limits(homes)
        self.blob_references = BlobReferences(homes)
        self.archive = Archive(homes, settings)
        if settings.archive:
            from . import archived

            self.sending = archived.SendingWithArchive(homes, self.archive)
            self.asking = archived.AskingWithArchive(homes, self.archive)
            self.waits = archived.WaitsWithArchive(homes, self.archive)
            self.runs = archived.RunsOrArchived(homes, self.archive)
            self.control = archived.ControlWithArchive(homes, self.archive)
        self.finalizer = weakref.finalize(owner, self._abandon, asyncio.get_running_loop(), os.getpid())
        self.finalizer.atexit = False

    def has_failed(self) -> bool:
        """Whether any try to reach Redis has failed."""
        return any(home.has_failed() for home in self.homes.all)

    def awaited(self) -> list[Awaited]:
        """The runs, replies and chunks that callers are waiting for."""
        return [key for home in self.homes.all for key in home.notices.awaited()]

    def _abandon(self, loop: asyncio.AbstractEventLoop, pid: int) -> None:
        """Disconnect for an owner that was freed unclosed, which can happen on any thread."""
        if pid == os.getpid():
            with suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(self.homes.stop)

    async def close(self) -> None:
        self.finalizer.detach()
        await self.homes.close()
