"""Lists and steers schedules. A schedule has its workflow's name."""

from ..protocol.replies import Schedules
from .homes import Topic


class Scheduling(Topic):
    async def all(self) -> Schedules:
        found = (await self._homes.ask_each(lambda home: home.read.call("schedules"))).values()
        by_workflow = {name: schedule for _, some in found for name, schedule in some.items()}
        return Schedules(max(now for now, _ in found), by_workflow)

    async def set_paused(self, workflow: str, paused: bool) -> None:
        await self._homes.home(workflow).steer.call("pause_schedule", workflow, paused)

    async def trigger(self, workflow: str) -> str:
        """Start a run now, and give its id."""
        run_id: str = await self._homes.home(workflow).admit.call("trigger_schedule", workflow)
        return run_id
