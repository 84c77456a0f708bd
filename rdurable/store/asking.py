"""Sends a request to a live run, and waits for the answer."""

from ..protocol.replies import Answer
from .awaited import AwaitedRun
from .homes import Topic


class Asking(Topic):
    async def request(self, run_id: str, name: str, key: str, payload: str, timeout: float | None) -> Answer:
        """A request whose `key` is known is not sent again. It outlives a TimeoutError."""
        home, run = self._homes.home(run_id), AwaitedRun(run_id)
        address, payload = home.notices.address, await self._payloads.seal(payload)

        async def look() -> Answer | None:
            if run.incarnation is False:
                reply = await home.admit.call("request", run_id, name, key, payload, address)
            else:
                reply = await home.steer.call("await_answer", run_id, key, address, run.incarnation)
            if isinstance(reply, list):
                return Answer(*reply)
            run.found(reply)
            return None

        def in_notice(_: str, status: str, text: str, incarnation: int = 0) -> Answer | None:
            return Answer(status, text) if incarnation == run.incarnation else None

        status, text = await home.notices.until(key + run_id, look, timeout, pushed=in_notice)
        if key.startswith("o"):  # Not waited for: if this fails, the answer expires by itself.
            home.steer.call("forget_answer", run_id, key).add_done_callback(lambda done: done.exception())
        return Answer(status, await self._payloads.open(text))
