"""Sends a model's text to the run's stream as it arrives, from inside that call's step."""

from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

from pydantic_ai import (
    AgentStreamEvent,
    ModelMessage,
    ModelResponse,
    ModelSettings,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from ...runtime.streams import emit, retract


def can_stream(model: Model) -> bool:
    """pydantic-ai has no flag for this."""
    match model:
        case WrapperModel() if type(model).request_stream is WrapperModel.request_stream:
            # One that only overrides `request`, such as a cache, would be passed over.
            return type(model).request is WrapperModel.request and can_stream(model.wrapped)
        case WrapperModel():
            return can_stream(model.wrapped)
        case FallbackModel():
            return False  # once a stream has begun it would no longer fall back
        case FunctionModel():
            return model.stream_function is not None
    return type(model).request_stream is not Model.request_stream


async def _emitting(events: AsyncIterable[AgentStreamEvent], stream: str) -> AsyncIterator[AgentStreamEvent]:
    try:
        async for event in events:
            match event:
                case (
                    PartStartEvent(part=TextPart(content=text))
                    | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                ) if text:
                    emit(text, stream)
            yield event
    except Exception:
        retract()  # a fallback model answers in another step, which would leave this half an answer standing
        raise


class EmittingModel(WrapperModel):
    """Streams a plain request. The step keeps its name, so turning the stream on or off changes no run."""

    def __init__(self, wrapped: Model, stream: str) -> None:
        super().__init__(wrapped)
        self._stream = stream

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        if not can_stream(self.wrapped):
            response = await self.wrapped.request(messages, model_settings, model_request_parameters)
            for part in response.parts:
                if isinstance(part, TextPart) and part.content:
                    emit(part.content, self._stream)
            return response
        async with self.wrapped.request_stream(
            messages, model_settings, model_request_parameters
        ) as streamed:
            async for _ in _emitting(streamed, self._stream):
                pass
        return streamed.get()


def emitting_handler(stream: str, own: EventStreamHandler[Any] | None) -> EventStreamHandler[Any]:
    """For a request that the agent streams anyway. The application's `own` handler may stop early."""

    async def handler(ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]) -> None:
        events = _emitting(events, stream)
        if own:
            await own(ctx, events)
        async for _ in events:
            pass

    return handler
