"""OpenTelemetry spans: one for each generation of a run, and one under it for each attempt at a step.

A run's span outlives any one process, so no process holds it open. Its ids are derived from the run's
record, which lets every worker put spans under it, and the worker that ends the run sends it whole.
"""

import re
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
from ..protocol.commands import BeginCall, ContinueAsNew, Finish, RecordAttempt
from ..protocol.records import StartSpec
from ..runtime.calls import Output
from ..worker import hooks
from ..worker.hooks import AttemptView, Hook, PassHook, PassStart
from . import _outcomes

__all__ = ["disable_tracing", "enable_tracing"]

_W3C = TraceContextTextMapPropagator()
_ENDING: ContextVar[trace.SpanContext] = ContextVar("rdurable run span")


class _RunIds:
    """The id generator of the tracer of runs. The API has no other way to give a span a known id."""

    def generate_trace_id(self) -> int:
        return _ENDING.get().trace_id

    def generate_span_id(self) -> int:
        return _ENDING.get().span_id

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


class _Tracing(Hook):
    def __init__(self, runs: Any, steps: trace.Tracer) -> None:
        self._runs, self._steps = runs, steps

    def starting(self, start: StartSpec) -> None:
        if carrier := _carrier(None):
            start["trace"] = carrier

    def follow(self, start: PassStart) -> PassHook | None:
        return None if "hidden" in start.current.record else _Pass(self._runs, self._steps, start)


class _Pass(PassHook):
    def __init__(self, runs: Any, steps: trace.Tracer, start: PassStart) -> None:
        record = self._record = start.current.record
        self._runs, self._steps = runs, steps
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
        identity = [self._record.get(field) for field in ("id", "stamp", "generation", "retried")]
        digest = blake2b(to_json([self._attributes["rdurable.namespace"], identity]), digest_size=24).digest()
        above = trace.get_current_span(self._above).get_span_context()
        trace_id = above.trace_id or int.from_bytes(digest[:16])
        result = self._runs.sampler.should_sample(
            self._above, trace_id, self._name, trace.SpanKind.CONSUMER, self._attributes, ()
        )
        flags = trace.TraceFlags(above.trace_flags & ~trace.TraceFlags.SAMPLED | result.decision.is_sampled())
        return trace.SpanContext(trace_id, int.from_bytes(digest[16:]), False, flags, result.trace_state)

    def _within(self) -> context.Context:
        return trace.set_span_in_context(trace.NonRecordingSpan(self._own), context.Context())

    def advanced(self, output: Output) -> None:
        for command in output.commands:
            if isinstance(command, BeginCall) and command.entry["kind"] in ("child", "start"):
                if child := command.args.get("run"):
                    child["parent_span"] = _carrier(self._within())

    def attempt_began(self, attempt: AttemptView) -> None:
        name = hide(attempt.name)
        attributes = {**self._attributes, "rdurable.step": name, "rdurable.attempt": attempt.number}
        span = self._open[attempt] = self._steps.start_span(
            "step " + re.sub(r"#\d+$", "", name), self._within(), attributes=attributes
        )
        context.attach(trace.set_span_in_context(span))  # the attempt's context ends with it

    def attempt_ended(self, attempt: AttemptView, outcome: RecordAttempt | None) -> None:
        if span := self._open.pop(attempt, None):
            error = outcome.text if outcome and outcome.status != "COMPLETED" else None
            _end(span, _outcomes.of_attempt(outcome), error)

    def ended(self, ending: Finish | ContinueAsNew) -> None:
        record = self._record
        began = max(record["created" if record["generation"] == 1 else "began"], record.get("retried", 0))
        token = _ENDING.set(self._own)
        try:
            span = self._runs.start_span(
                self._name, self._above, trace.SpanKind.CONSUMER, self._attributes, start_time=began * 10**6
            )
        finally:
            _ENDING.reset(token)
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
