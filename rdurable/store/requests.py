"""The operations that bring work in. They are values, since both a client and the ingest stream send them."""

from typing import Any, NamedTuple, TypeAlias

from ..payloads.layer import Payloads
from ..protocol.records import StartSpec


class Start(NamedTuple):
    spec: StartSpec
    input: str

    @property
    def key(self) -> str:
        return self.spec["id"]

    def operation(self) -> tuple[Any, ...]:
        return "start", self.spec, self.input

    async def sealed(self, payloads: Payloads) -> "Start":
        return self._replace(input=await payloads.seal(self.input)) if payloads.seals else self


class Signal(NamedTuple):
    token: str
    payload: str
    id: str | None  # a repeated one sends nothing
    ttl: int | None  # as it is stored

    def operation(self) -> tuple[Any, ...]:
        return "signal", self.token, self.payload, self.id or False, False if self.ttl is None else self.ttl

    async def sealed(self, payloads: Payloads) -> "Signal":
        return self._replace(payload=await payloads.seal(self.payload)) if payloads.seals else self


class SignalWithStart(NamedTuple):
    start: Start
    signal: Signal

    @property
    def key(self) -> str:
        return self.start.key

    def operation(self) -> tuple[Any, ...]:
        return "signal_with_start", self.start.spec, self.start.input, *self.signal.operation()[1:]

    async def sealed(self, payloads: Payloads) -> "SignalWithStart":
        return SignalWithStart(await self.start.sealed(payloads), await self.signal.sealed(payloads))


class Publish(NamedTuple):
    event: str
    payload: str
    fields: Any  # `codec.fields` of the payload, which waits and triggers are matched against
    id: str | None
    buffer: bool

    @property
    def key(self) -> str:
        return self.event

    def operation(self) -> tuple[Any, ...]:
        return "publish", self.event, self.payload, self.fields, self.id or False, self.buffer

    async def sealed(self, payloads: Payloads) -> "Publish":
        """`fields` stay those of the plain payload, so a match never depends on a key."""
        return self._replace(payload=await payloads.seal(self.payload)) if payloads.seals else self


Request: TypeAlias = Start | Signal | SignalWithStart | Publish
