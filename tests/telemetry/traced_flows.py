"""A workflow whose worker process notes its spans in the file that SPANS_FILE names."""

import json
import os

from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import rdurable
from rdurable.telemetry.tracing import enable_tracing
from tests.processes import note


@rdurable.workflow
async def relay(ctx):
    first = await ctx.step("first", os.getpid)
    await ctx.wait_for_signal("go")
    return [first, await ctx.step("second", os.getpid)]


class Noting(SpanProcessor):
    def on_end(self, span):
        note(os.environ["SPANS_FILE"], json.dumps([span.name, span.context.trace_id, span.parent.span_id]))


if "SPANS_FILE" in os.environ:
    provider = TracerProvider()
    provider.add_span_processor(Noting())
    enable_tracing(provider)
