"""OpenTelemetry spans: for each generation of a run, each traced message it takes, and each step attempt.

A run's span outlives any one process, so no process holds it open. Its ids are derived from the run's
record, which lets every worker put spans under it, and the worker that ends the run sends it whole.
"""

from contextvars import ContextVar
from functools import cached_property
from hashlib import blake2b
from typing import Any

from pydantic_core import from_json, to_json

try:
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'tracing needs OpenTelemetry: pip install "rdurable[otel]" opentelemetry-sdk'
    ) from error

from ..model.minted import hide
from ..protocol import senders
from ..protocol.commands import BeginCall, ContinueAsNew, Finish, RecordAttempt, Take
from ..protocol.records import StartSpec
from ..runtime.calls import Output
from ..runtime.messages import Message
from ..runtime.steps import stem
from ..worker import hooks
from ..worker.hooks import AttemptView, Hook, PassHook, PassStart
from . import _outcomes
from ._names import StepNames

__all__ = ["disable_tracing", "enable_tracing"]

_W3C = TraceContextTextMapPropagator()
_KNOWN: ContextVar[trace.SpanContext] = ContextVar("rdurable run span")


class _RunIds:
    """The id generator of the tracer of runs. The API has no other way to give a span a known id."""

    def generate_trace_id(self) -> int:
        return _KNOWN.get().trace_id

    def generate_span_id(self) -> int:
        return _KNOWN.get().span_id

    def is_trace_id_random(self) -> bool:
        return False


def enable_tracing(provider: trace.TracerProvider | None = None) -> None:
    """Trace every engine and worker of this process, through `provider` or else the global one."""
    provider = provider or trace.get_tracer_provider()
    runs: Any = provider.get_tracer("rdurable.runs")
    if isinstance(runs, trace.NoOpTracer):  # as under OTEL_SDK_DISABLED
        return disable_tracing()
    if not hasattr(runs, "id_generator"):
        raise TypeError(
            f"tracing needs a TracerProvider of opentelemetry-sdk, not a {type(provider).__name__}. "
            "Pass one, or call opentelemetry.trace.set_tracer_provider first."
        )
    runs.id_generator = _RunIds()
    hooks.SHARED["tracing"] = _Tracing(runs, provider.get_tracer("rdurable.steps"))


def disable_tracing() -> None:
    """Stop tracing starts, and the passes that begin from now on."""
    hooks.SHARED.pop("tracing", None)


def _carrier(parent: context.Context | None) -> dict[str, str]:
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, parent)
    return carrier


def _under(span: trace.SpanContext) -> context.Context:
    return trace.set_span_in_context(trace.NonRecordingSpan(span), context.Context())


def _marked(payload: str, span: trace.SpanContext) -> str:
    is_sampled = span.is_valid and span.trace_flags.sampled
    return senders.mark(payload, senders.Sender(span.trace_id, span.span_id) if is_sampled else None)


def _sent_in(message: Message) -> context.Context:
    assert message.sender
    return _under(trace.SpanContext(*message.sender, True, trace.TraceFlags(trace.TraceFlags.SAMPLED)))


class _Tracing(Hook):
    def __init__(self, runs: Any, steps: trace.Tracer) -> None:
        self._runs, self._steps, self._names = runs, steps, StepNames()

    def starting(self, start: StartSpec) -> None:
        if carrier := _carrier(None):
            start["trace"] = carrier

    def sending(self, payload: str) -> str:
        return _marked(payload, trace.get_current_span().get_span_context())

    def follow(self, start: PassStart) -> PassHook | None:
        if "hidden" in start.current.record:
            return None
        return _Pass(self._runs, self._steps, self._names, start)


class _Pass(PassHook):
    def __init__(self, runs: Any, steps: trace.Tracer, names: StepNames, start: PassStart) -> None:
        self._current = start.current
        record = self._record = start.current.record
        self._runs, self._steps, self._names = runs, steps, names
        self._open: dict[AttemptView, trace.Span] = {}
        self._name = f"run {record['workflow']}"
        self._attributes: dict[str, str | int] = {
            "rdurable.namespace": start.settings.namespace,
            "rdurable.workflow": record["workflow"],
            "rdurable.version": record["version"],
            "rdurable.run_id": hide(record["id"]),
            "rdurable.generation": record["generation"],
            "rdurable.worker": start.worker_id,
        }

    @cached_property
    def _above(self) -> context.Context:
        """`trace` passes down a family unchanged, so it holds even below a worker that traces nothing."""
        return _W3C.extract(self._record.get("parent_span") or self._record.get("trace") or {})

    @cached_property
    def _own(self) -> trace.SpanContext:
        return self._derive(self._name, self._above)

    def _derive(self, name: str, parent: context.Context, *part: int) -> trace.SpanContext:
        """The ids of the run's span, or of a part of the run, which every worker works out alike."""
        identity = [*(self._record.get(field) for field in ("id", "stamp", "generation", "retried")), *part]
        digest = blake2b(to_json([self._attributes["rdurable.namespace"], identity]), digest_size=24).digest()
        above = trace.get_current_span(parent).get_span_context()
        trace_id = above.trace_id or int.from_bytes(digest[:16])
        result = self._runs.sampler.should_sample(
            parent, trace_id, name, trace.SpanKind.CONSUMER, self._attributes, ()
        )
        flags = trace.TraceFlags(above.trace_flags & ~trace.TraceFlags.SAMPLED | result.decision.is_sampled())
        return trace.SpanContext(trace_id, int.from_bytes(digest[16:]), False, flags, result.trace_state)

    def _start(
        self, own: trace.SpanContext, name: str, parent: context.Context, **options: Any
    ) -> trace.Span:
        token = _KNOWN.set(own)
        try:
            span: trace.Span = self._runs.start_span(
                name, parent, trace.SpanKind.CONSUMER, self._attributes, **options
            )
        finally:
            _KNOWN.reset(token)
        return span

    def _name_of(self, message: Message) -> str:
        return f"{message.kind} {self._record['workflow']}"

    def _span_of(self, message: Message) -> trace.SpanContext:
        return self._derive(self._name_of(message), _sent_in(message), message.number)

    def _parent_of(self, call: str) -> trace.SpanContext:
        """The span of the last message that the call's task knows of, if that was traced. Else the run's."""
        messages, point = self._current.messages, self._current.retry.causes.after.get(call)
        message = messages.latest(point) if messages and point else None
        # A retry keeps the messages that were taken before it, but gives the run a new span.
        if message and message.sender and message.number > self._record.get("taken", 0):
            return self._span_of(message)
        return self._own

    def advanced(self, output: Output) -> None:
        for command in output.commands:
            if isinstance(command, Take):
                self._taken(command.name)
            elif isinstance(command, BeginCall):
                self._pass_on(command)

    def _taken(self, wait: str) -> None:
        message = self._current.messages.taken.get(wait) if self._current.messages else None
        if message and message.sender:
            links = [trace.Link(self._own)]
            span = self._start(self._span_of(message), self._name_of(message), _sent_in(message), links=links)
            span.set_attributes({"rdurable.message": hide(message.about)})
            span.end()

    def _pass_on(self, call: BeginCall) -> None:
        name, kind = call.entry["name"], call.entry["kind"]
        if kind in ("child", "start") and (child := call.args.get("run")):
            child["parent_span"] = _carrier(_under(self._parent_of(name)))
        elif kind in ("send", "ask"):
            call.args["payload"] = _marked(call.args["payload"], self._parent_of(name))

    def attempt_began(self, attempt: AttemptView) -> None:
        name, parent = hide(attempt.name), self._parent_of(attempt.name)
        span = self._open[attempt] = self._steps.start_span(
            "step " + self._names.of(self._record["workflow"], name, stem(attempt.step.fn)),
            _under(parent),
            attributes={**self._attributes, "rdurable.step": name, "rdurable.attempt": attempt.number},
            links=None if parent is self._own else [trace.Link(self._own)],
        )
        context.attach(trace.set_span_in_context(span))  # the attempt's context ends with it

    def attempt_ended(self, attempt: AttemptView, outcome: RecordAttempt | None) -> None:
        if span := self._open.pop(attempt, None):
            error = outcome.text if outcome and outcome.status != "COMPLETED" else None
            _end(span, _outcomes.of_attempt(outcome), error)

    def ended(self, ending: Finish | ContinueAsNew) -> None:
        record = self._record
        began = max(record["created" if record["generation"] == 1 else "began"], record.get("retried", 0))
        span = self._start(self._own, self._name, self._above, start_time=began * 10**6)
        error = ending.text if isinstance(ending, Finish) and ending.status == "failed" else None
        _end(span, _outcomes.of_generation(ending), error)


def _end(span: trace.Span, outcome: str, error: str | None) -> None:
    span.set_attribute("rdurable.outcome", outcome)
    if error and span.is_recording():
        cause = from_json(hide(error))
        span.set_attribute("error.type", cause["type"])
        span.set_status(trace.StatusCode.ERROR, f"{cause['type']}: {cause['message']}")
        span.add_event(
            "exception",
            {
                "exception.type": cause["type"],
                "exception.message": cause["message"],
                "exception.stacktrace": cause.get("traceback", ""),
            },
        )
    span.end()
