"""Lists and steers schedules. A schedule has its workflow's name."""

from contextlib import suppress

from ..model.errors import RunNotFoundError
from ..protocol.replies import Schedules, StoredRun
from .homes import Topic
from .runs import Runs


class Scheduling(Topic):
    async def all(self) -> Schedules:
        found = (await self._homes.ask_each(lambda home: home.read.call("schedules"))).values()
        by_workflow = {name: schedule for _, some in found for name, schedule in some.items()}
        return Schedules(max(now for now, _ in found), by_workflow)

    async def last_run(self, run_id: str) -> StoredRun | None:
        """None if it has been removed, or if its partition is down."""
        partition = self._homes.home(run_id).partition
        with suppress(RunNotFoundError):
            found = await self._homes.ask_each(lambda _: Runs(self._homes).outline(run_id), among=[partition])
            return found.get(partition)
        return None

    async def set_paused(self, workflow: str, paused: bool) -> None:
        await self._homes.home(workflow).steer.call("pause_schedule", workflow, paused)

    async def trigger(self, workflow: str) -> str:
        """Start a run now, and give its id."""
        run_id: str = await self._homes.home(workflow).admit.call("trigger_schedule", workflow)
        return run_id
