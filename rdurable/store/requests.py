"""The operations that bring work in. They are values, since both a client and the ingest stream send them."""

from typing import Any, NamedTuple, TypeAlias

from ..protocol.records import StartSpec


class Start(NamedTuple):
    spec: StartSpec
    input: str

    @property
    def key(self) -> str:
        return self.spec["id"]

    def operation(self) -> tuple[Any, ...]:
        return "start", self.spec, self.input


class Signal(NamedTuple):
    token: str
    payload: str
    id: str | None  # a repeated one sends nothing
    ttl: int | None  # as it is stored

    def operation(self) -> tuple[Any, ...]:
        return "signal", self.token, self.payload, self.id or False, False if self.ttl is None else self.ttl


class SignalWithStart(NamedTuple):
    start: Start
    signal: Signal

    @property
    def key(self) -> str:
        return self.start.key

    def operation(self) -> tuple[Any, ...]:
        return "signal_with_start", self.start.spec, self.start.input, *self.signal.operation()[1:]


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


Request: TypeAlias = Start | Signal | SignalWithStart | Publish
