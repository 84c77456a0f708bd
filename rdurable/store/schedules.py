"""Lists and steers schedules. A schedule has its workflow's name."""

from ..protocol.replies import Schedules
from .homes import Topic


class Scheduling(Topic):
    async def all(self) -> Schedules:
        return Schedules(*await self._homes.whole_namespace().read.call("schedules"))

    async def set_paused(self, workflow: str, paused: bool) -> None:
        await self._homes.home(workflow).steer.call("pause_schedule", workflow, paused)

    async def trigger(self, workflow: str) -> str:
        """Start a run now, and give its id."""
        run_id: str = await self._homes.home(workflow).admit.call("trigger_schedule", workflow)
        return run_id
