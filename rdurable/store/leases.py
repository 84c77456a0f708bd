"""Renews a worker's lease in one partition, away from the worker's event loop."""

import time
from typing import Any, Literal, NamedTuple

from pydantic_core import to_json

from ..model.settings import Settings
from .link import BlockingLink, Link, patience, unwrap
from .shared_wires import SharedWires


class Plea(NamedTuple):
    may_reap: bool
    trouble: str | Literal[False]  # what `doctor` should say of the worker
    stalled: bool  # its loop is blocked


class Renewal(NamedTuple):
    alive: bool  # False if the worker has been reaped
    deaf: bool  # its inbox is not subscribed on the primary
    timer_in: float | None  # seconds until a timer is due


def _renewal(delay: Any, state: Any) -> Renewal:
    return Renewal(bool(state), state == "deaf", None if delay is False else delay / 1000)


def _timeout(settings: Settings) -> float:
    return min(settings.lease / 2000, patience(settings))


class LeaseStore:
    """For a thread that keeps one lease. It makes one try each time."""

    def __init__(self, settings: Settings, partition: int, worker_id: str) -> None:
        self._id = worker_id
        self._lease_ms = settings.lease
        self._link = BlockingLink(settings, _timeout(settings), worker_id, partition)

    def renew(self, plea: Plea) -> Renewal:
        return _renewal(*self._link.call("renew", self._id, self._lease_ms, *plea))

    def close(self) -> None:
        self._link.close()


class SharedLeaseStore:
    """For an event loop that keeps the leases of many partitions."""

    def __init__(self, settings: Settings, partition: int, worker_id: str, wires: SharedWires) -> None:
        self._id = worker_id
        self._lease_ms = settings.lease
        self._timeout = _timeout(settings)
        # A renewal is safe to repeat and waits for no replica, so it travels as a read does.
        self._link = Link(
            settings, admits=False, writes=False, worker=worker_id, partition=partition, wires=wires
        )

    async def renew(self, plea: Plea) -> Renewal:
        op = to_json(["renew", self._id, self._lease_ms, *plea])
        delay, (result,), *_ = await self._link.send([op], time.monotonic() + self._timeout)
        return _renewal(delay, unwrap(result))
