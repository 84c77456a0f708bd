"""The one thread that renews a worker's leases in all of its partitions."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any

from ..store.shared_wires import SharedWires


class LeaseThread:
    """It has its own event loop and connections, so a silent node delays no other's renewals."""

    def __init__(self, wires: SharedWires) -> None:
        self.wires = wires  # for its loop only
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="rdurable lease", daemon=True)
        self._thread.start()

    def spawn(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _run(self) -> None:
        try:
            self._loop.run_until_complete(self._serve())
        finally:
            self._loop.close()  # it does not wait for a look at the slot map, which a frozen node can hold up

    async def _serve(self) -> None:
        await self._stop.wait()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self.wires.close()
        await asyncio.sleep(0)  # transports close their sockets in a later turn

    async def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        await asyncio.to_thread(self._thread.join)
