"""Reads one run. Each method raises RunNotFoundError if there is none."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..payloads.layer import Payloads
from ..protocol.records import Entry
from ..protocol.replies import Outcome, StoredLogLine, StoredRun
from .awaited import AwaitedRun
from .homes import Home, Topic
from .journal import read_journal
from .refusals import WritesRefusedError

T = TypeVar("T")


class Runs(Topic):
    """What describes a run shows why in place of a value that cannot be read, unless it is `exact`."""

    async def outline(self, run_id: str, *, exact: bool = False) -> StoredRun:
        """The run without its input and output."""
        found: StoredRun = await self._homes.home(run_id).read.call("outline", run_id)
        return await self._opener(exact).run(found)

    async def info(self, run_id: str, *, exact: bool = False) -> StoredRun:
        home = self._homes.home(run_id)
        return await self._opener(exact).run(await with_input(home, await home.read.call("info", run_id)))

    async def watch(self, run: AwaitedRun, pick: Callable[[StoredRun], T | None]) -> T:
        """Show `pick` the run now and after each change, until it gives something."""
        home = self._homes.home(run.id)

        async def look() -> T | None:
            found = await home.steer.call("info", run.id, home.notices.address, run.incarnation)
            run.found(found["record"].get("incarnation"))
            await with_input(home, found)
            return pick(await self._opener().run(found))

        return await home.notices.until(run.id, look)

    async def outcome(self, run_id: str, timeout: float | None) -> Outcome:
        """Wait for the run's end, or raise TimeoutError."""
        home, run = self._homes.home(run_id), AwaitedRun(run_id)

        async def look() -> Outcome | None:
            try:
                return await run.ask_for_outcome(home)
            except WritesRefusedError:
                # Asking for a notice is a write, but a result that is there already can be read.
                ended = await home.confirmed.call("result", run_id, False, run.incarnation)
                if isinstance(ended, list):
                    return Outcome(*ended)
                raise

        return await opened(
            await home.notices.until(run_id, look, timeout, pushed=run.outcome_in_notice), self._payloads
        )

    async def short_output(self, run_id: str, most: int) -> str | int | None:
        """The output as JSON, or its size if that is over `most` bytes."""
        found = await self._homes.home(run_id).read.call("short_output", run_id, most)
        return await self._opener().value(found) if isinstance(found, str) else found or None

    async def value(self, run_id: str, key: str) -> str | None:
        """What the run has published under `key`, as JSON, once the replicas have it too."""
        text, *_ = await self._homes.home(run_id).confirmed.call("value", run_id, key)
        return await self._payloads.open(text) if text else None

    async def peek_value(self, run_id: str, key: str) -> str | None:
        """Like `value`, but it neither waits for replicas nor writes."""
        text, *_ = await self._homes.home(run_id).read.call("value", run_id, key)
        return await self._payloads.open(text) if text else None

    async def wait_for_value(self, run_id: str, key: str, timeout: float) -> str | None:
        """Gives None if the run ends, or the time is up, before the value is set."""
        home, run = self._homes.home(run_id), AwaitedRun(run_id)

        async def look() -> list[Any] | None:
            found = await home.steer.call("value", run_id, key, home.notices.address, run.incarnation)
            text, ended, run.incarnation = found
            return found if text or ended else None

        try:
            text, *_ = await home.notices.until(run_id, look, timeout)
        except TimeoutError:
            return None
        return await self._payloads.open(text) if text else None

    async def journal(self, run_id: str, generation: int | None, *, exact: bool = False) -> list[Entry]:
        entries = await read_journal(self._homes.home(run_id).read, run_id, generation)
        await self._opener(exact).entries(entries)
        return entries

    async def superseded(self, run_id: str) -> list[Entry]:
        """For each retry, the entries that it discarded, in the order they ended, and then the ending."""
        batcher = self._homes.home(run_id).read
        found: list[Entry] = []
        while page := await batcher.call("superseded", run_id, len(found)):
            found += page
        await self._opener(exact=True).entries(found)
        return in_order_of_retries(found)

    async def logs(self, run_id: str) -> list[StoredLogLine]:
        """The lines that the run had when the read began, less any that newer ones have pushed out since."""
        batcher = self._homes.home(run_id).read
        lines, position, end = await batcher.call("log_page", run_id, 0, False)
        while position < end:
            page, position, end = await batcher.call("log_page", run_id, position, end)
            lines += page
        opener = self._opener()
        return [StoredLogLine(at, level, opener.words(message)) for at, level, message in lines]


def in_order_of_retries(superseded: list[Entry]) -> list[Entry]:
    return sorted(superseded, key=lambda each: (each["superseded_by"], each.get("n", float("inf"))))


async def opened(outcome: Outcome, payloads: Payloads) -> Outcome:
    return Outcome(outcome.run_id, outcome.status, await payloads.open(outcome.text))


async def with_input(home: Home, found: StoredRun) -> StoredRun:
    """Fetch an input that was too large to come with the output. Raises RunNotFoundError."""
    if found.get("input_apart"):
        found["input"] = await home.read.call("input", found["record"]["id"], found["record"]["stamp"])
    return found
