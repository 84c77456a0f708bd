"""Starts runs, and sends signals, events, updates and entity operations."""

import secrets
from contextlib import suppress
from typing import Any

from ..model.errors import RunClosedError
from ..model.records import Delivery
from ..protocol.replies import Outcome
from .awaited import AwaitedRun
from .homes import Home, Topic
from .requests import Publish, Signal, SignalWithStart, Start
from .runs import opened


class Sending(Topic):
    async def start(self, start: Start | SignalWithStart) -> bool:
        """Gives whether the run was created."""
        start = await start.sealed(self._payloads)
        home = self._homes.home(start.key)
        created: bool = await home.admit.call(*start.operation())
        if isinstance(start, SignalWithStart) and (other := self._homes.home(start.signal.token)) is not home:
            await self._homes.carrier.insist(
                home.partition, other.partition
            )  # or a later signal could pass it
        return created

    async def run(self, start: Start) -> Outcome:
        """Start a run unless it exists, and wait for its end."""
        start = await start.sealed(self._payloads)
        outcome = await _start_and_wait(self._homes.home(start.key), start.operation(), start.key, None)
        return await opened(outcome, self._payloads)

    async def signal(self, signal: Signal) -> Delivery:
        signal = await signal.sealed(self._payloads)
        return Delivery(*await self._homes.home(signal.token).admit.call(*signal.operation()))

    async def publish(self, event: Publish) -> int:
        """Gives how many waits and triggers it reached."""
        batcher, event = self._homes.home(event.key).admit, await event.sealed(self._payloads)
        while (reached := await batcher.call(*event.operation())) is False:
            pass  # an earlier publish is still fanning out, and each try does a part of that
        return int(reached)

    async def update(self, run_id: str, validator: Start, timeout: float) -> Outcome | None:
        """Start the hidden run that validates an update, wait for its end, and delete it.

        Gives None if it had not ended in time, and was cancelled. It lives with the run that it is for.
        """
        home, validator_id = self._homes.home(run_id), validator.key
        validator = await validator.sealed(self._payloads)
        outcome: Outcome | None
        try:
            outcome = await _start_and_wait(home, _update(run_id, validator), validator_id, timeout)
        except TimeoutError:
            with suppress(RunClosedError):  # it has ended after all
                await home.steer.call("cancel", validator_id, "", True)
                return None
            outcome = await AwaitedRun(validator_id).ask_for_outcome(home)
        await home.steer.call("delete", validator_id)
        return await opened(outcome, self._payloads) if outcome else None

    async def send_to_entity(self, run_id: str, workflow: str, request: str) -> None:
        request = await self._payloads.seal(request)
        await self._homes.home(run_id).admit.call("operate", run_id, workflow, request)

    async def call_entity(self, run_id: str, workflow: str, request: str, timeout: float | None) -> str:
        """Gives the reply, as JSON. The operation outlives a TimeoutError."""
        home, key, sent = self._homes.home(run_id), secrets.token_hex(16), False
        request = await self._payloads.seal(request)

        async def look() -> str | None:
            nonlocal sent
            if sent:
                return await home.steer.call("reply", key) or None
            reply_to = {"client": home.notices.address, "key": key}
            await home.admit.call("operate", run_id, workflow, request, reply_to)
            sent = True
            return None

        reply = await home.notices.until(key, look, timeout)
        # Not waited for: if this fails, the reply expires by itself.
        home.steer.call("forget_reply", key).add_done_callback(lambda done: done.exception())
        return await self._payloads.open(reply)


def _update(run_id: str, validator: Start) -> tuple[Any, ...]:
    return "update", run_id, validator.spec, validator.input


async def _start_and_wait(home: Home, start: tuple[Any, ...], run_id: str, timeout: float | None) -> Outcome:
    """The operation that starts the run also asks for notice of its end, which saves a round trip."""
    run = AwaitedRun(run_id)

    async def look() -> Outcome | None:
        if run.incarnation is False:
            created, run.incarnation = await home.admit.call(*start, home.notices.address)
            if created:
                return None
        return await run.ask_for_outcome(home)

    return await home.notices.until(run_id, look, timeout, pushed=run.outcome_in_notice)
