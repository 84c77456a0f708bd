"""A connection that listens to sharded channels, for one inbox or for all those of a node."""

import asyncio
from collections.abc import Callable
from typing import Any

import redis

from .refusals import FAULTS, refuses_writes
from .wire import Wire


class SlotMovedError(redis.ConnectionError):
    """One subscription is in the wrong place, and nothing is wrong with its connection."""


class Subscription:
    """Channels of one slot. `lost` gives the reason once they are no longer heard."""

    def __init__(self, channels: list[str], on_message: Callable[[bytes], None]) -> None:
        self.channels = [channel.encode() for channel in channels]
        self.on_message = on_message
        self.lost: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()

    def lose(self, reason: Exception) -> None:
        if not self.lost.done():
            self.lost.set_result(reason)


class Subscriber(Wire):
    """It pings Redis, since a peer that has vanished looks like one with nothing to say."""

    def __init__(self, connection: Any, patience: float) -> None:
        super().__init__(connection, patience)
        self._subscriptions: dict[bytes, Subscription] = {}  # by channel
        self._pinging = self._loop.create_task(self._keep_pinging(), name="rdurable ping")

    async def subscribe(self, subscription: Subscription) -> None:
        self._subscriptions.update(dict.fromkeys(subscription.channels, subscription))
        await self.command(self._patience, b"ssubscribe", *subscription.channels)

    def unsubscribe(self, subscription: Subscription) -> None:
        """It does not wait for Redis, and a refusal does not matter."""
        for channel in subscription.channels:
            del self._subscriptions[channel]
        if not self.retired:
            self._send((b"sunsubscribe", *subscription.channels)).reply.cancel()

    async def _keep_pinging(self) -> None:
        while not self.broken.done():
            await asyncio.sleep(self._patience)
            try:
                await self.command(self._patience, b"ping")
            except FAULTS as problem:
                if not refuses_writes(problem):  # a Redis that cannot save refuses PING too
                    self.abort(problem)

    def _on_reply(self, reply: Any) -> None:
        if isinstance(reply, Exception):
            return super()._on_reply(reply)
        if reply[0] == b"smessage":
            if subscription := self._subscriptions.get(reply[1]):
                subscription.on_message(reply[2])
            return None
        # Redis confirms each channel by itself, and also unsubscribes unasked, when a slot moves.
        asked = self._pending[0].args if self._pending else (None,)
        if asked[0] == b"ping" and (reply == b"PONG" or reply[0] == b"pong"):
            super()._on_reply(reply)
        elif asked[0] == reply[0] and reply[1] in asked:
            if asked[-1] == reply[1]:
                super()._on_reply(reply)
        elif reply[0] == b"sunsubscribe" and (subscription := self._subscriptions.get(reply[1])):
            subscription.lose(SlotMovedError("the namespace's slot has moved"))
        return None

    def abort(self, error: Exception) -> None:
        super().abort(error)
        self._pinging.cancel()
        for subscription in self._subscriptions.values():
            subscription.lose(error)

    async def close(self) -> None:
        await super().close()
        await asyncio.wait([self._pinging])
