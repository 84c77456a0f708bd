"""The one way to follow or change what an engine and its workers do. Middleware is its public part."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from ..model.metadata import check_metadata
from ..model.settings import Settings
from ..protocol.commands import ContinueAsNew, Finish, RecordAttempt
from ..protocol.records import Entry, StartSpec
from ..runtime.calls import Output
from ..runtime.passes import Pass
from ..runtime.steps import Step
from .middleware import Middleware, check_middleware, surrounds_steps

log = logging.getLogger("rdurable.telemetry")


class PassStart(NamedTuple):
    """A pass that has yet to run any code."""

    current: Pass
    entries: list[Entry]
    settings: Settings
    worker_id: str


class AttemptView(Protocol):
    name: str
    number: int
    step: Step
    began: float  # on the monotonic clock, or 0 if the body has not begun


class PassHook:
    """Follows one pass, on the worker's loop."""

    def received(self, entry: Entry) -> None:
        """An entry has changed in Redis."""

    def advanced(self, output: Output) -> None:
        """The code has run as far as it goes, and its commands are about to be sent."""

    def choose_step(self, name: str, step: Step) -> Step:
        """Give what is to be attempted in place of this step."""
        return step

    def attempt_began(self, attempt: AttemptView) -> None:
        """Called in the attempt's own context, just before the step's body."""

    def attempt_ended(self, attempt: AttemptView, outcome: RecordAttempt | None) -> None:
        """Also called for an attempt that never began. There is no outcome if it was stopped."""

    def ended(self, ending: Finish | ContinueAsNew) -> None:
        """Redis has accepted the generation's ending."""


class Hook:
    def starting(self, start: StartSpec) -> None:
        """A caller is starting a run, and its record may still be changed."""

    def sending(self, payload: str) -> str:
        """A caller is sending a signal or a request. Give the JSON to send."""
        return payload

    def follow(self, start: PassStart) -> PassHook | None:
        return None


# Telemetry is switched on for a whole process, so every engine has these beside its own.
SHARED: dict[str, Hook] = {}


class _Amended(dict[str, str]):
    """Metadata that the middleware has already seen."""


class Hooks:
    """The hooks of one engine."""

    def __init__(self, middleware: Iterable[Middleware] = ()) -> None:
        self.own: list[Hook] = []
        self.middleware: list[Middleware] = []
        self.around_steps: tuple[Middleware, ...] = ()  # only these cost an attempt anything
        self.add_middleware(middleware)

    def add_middleware(self, middleware: Iterable[Middleware]) -> None:
        self.middleware += check_middleware(middleware)
        self.around_steps = tuple(filter(surrounds_steps, self.middleware))

    def before_start(self, given: Mapping[str, str] | None) -> Mapping[str, str]:
        """Give a start's metadata. `engine.sync` asks first, to stay on its caller's thread."""
        if isinstance(given, _Amended):
            return given
        metadata = check_metadata(given)
        for each in self.middleware:
            each.before_start(metadata)
        return _Amended(metadata)

    def __bool__(self) -> bool:
        return bool(self.own or SHARED)

    def __iter__(self) -> Iterator[Hook]:
        return iter([*SHARED.values(), *self.own])

    def starting(self, start: StartSpec) -> None:
        if self:
            for hook in self:
                hook.starting(start)

    def sending(self, payload: str) -> str:
        if self:
            for hook in self:
                payload = hook.sending(payload)
        return payload

    def follow(self, start: PassStart) -> PassHook | None:
        followers = [follower for hook in self if (follower := _guarded(hook.follow, start))]
        return _Followers(followers) if followers else None


def _guarded(fn: Callable[..., Any], *args: Any) -> Any:
    try:
        return fn(*args)
    except Exception:  # samplers and span processors are the application's code
        log.exception("telemetry failed, and the run goes on without it")


class _Followers(PassHook):
    """Tells several hooks, and keeps the faults of those that only watch away from the run."""

    def __init__(self, followers: list[PassHook]) -> None:
        self._followers = followers

    def received(self, entry: Entry) -> None:
        for follower in self._followers:
            _guarded(follower.received, entry)

    def advanced(self, output: Output) -> None:
        for follower in self._followers:
            _guarded(follower.advanced, output)

    def choose_step(self, name: str, step: Step) -> Step:
        for follower in self._followers:
            step = follower.choose_step(name, step)
        return step

    def attempt_began(self, attempt: AttemptView) -> None:
        for follower in self._followers:
            _guarded(follower.attempt_began, attempt)

    def attempt_ended(self, attempt: AttemptView, outcome: RecordAttempt | None) -> None:
        for follower in self._followers:
            _guarded(follower.attempt_ended, attempt, outcome)

    def ended(self, ending: Finish | ContinueAsNew) -> None:
        for follower in self._followers:
            _guarded(follower.ended, ending)
