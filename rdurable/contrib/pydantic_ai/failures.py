"""Carries pydantic-ai's errors from a step to the agent.

A failed step raises `StepError`, but the agent acts on an error's class: `ModelFallback`, for one, moves on
after a `ModelAPIError`. So the last attempt stores its error in `details`, and the workflow rebuilds it.
"""

from collections.abc import Mapping
from datetime import timedelta
from functools import cache
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai.durable_exec import is_non_retryable, model_error_retry_after
from pydantic_core import from_json, to_json

from ... import NonRetryableError, RetryAfter, StepError, current_step, parse_duration

_KEY = "pydantic_ai"
_MAX_FIELD_BYTES = 8_000  # a provider's reply can be any size, and `details` holds 64,000 bytes
_LONGEST_RETRY_AFTER = "1h"

# The others hold live objects, or are results that pydantic-ai records by itself.
_CARRIED = (
    exceptions.ModelAPIError,
    exceptions.RetryModelRequest,
    exceptions.SuspendedResponseExpired,
    exceptions.UnexpectedModelBehavior,
    exceptions.UsageLimitExceeded,
    exceptions.UserError,
)
_CLASSES: dict[str, type[Exception]] = {
    name: value
    for name, value in vars(exceptions).items()
    if isinstance(value, type) and issubclass(value, _CARRIED)
}
_NAMES = {cls: name for name, cls in _CLASSES.items()}


def for_step(error: Exception, options: Mapping[str, Any]) -> Exception:
    """Give what an attempt that ended in `error` should raise."""
    if isinstance(error, exceptions.RetryModelRequest) and not isinstance(error.model, str | None):
        error = exceptions.UserError(
            "a step can ask for another model only by name. "
            "Add the model to RDurableDurability(models=...), and give RetryModelRequest its key."
        )
    if is_non_retryable(error) or (isinstance(error, _CARRIED) and _is_final(error, options)):
        return _final_class(type(error).__name__)(str(error), _details(error))
    longest = parse_duration(options.get("max_backoff") or _LONGEST_RETRY_AFTER) / 1000
    seconds = model_error_retry_after(error, maximum=longest) if isinstance(error, _CARRIED) else None
    return error if seconds is None else RetryAfter(timedelta(seconds=seconds), str(error))


def for_agent(failure: StepError) -> Exception | None:
    """Give the pydantic-ai error that a step failed with, if it was one."""
    record = failure.details.get(_KEY) if isinstance(failure.details, dict) else None
    if record is None:
        return None
    # The nearest class that this version of pydantic-ai has. Their constructors have no common form.
    cls = next(_CLASSES[name] for name in record["classes"] if name in _CLASSES)
    error = cls.__new__(cls)
    error.args = (failure.message,)
    vars(error).update(record["fields"])
    return error


def _is_final(error: Exception, options: Mapping[str, Any]) -> bool:
    if isinstance(error, exceptions.ModelRequestRejectedError | exceptions.RetryModelRequest):
        return True
    retry_if = options.get("retry_if")
    return current_step().attempt > options.get("retries", 0) or bool(retry_if and not retry_if(error))


@cache
def _final_class(name: str) -> type[NonRetryableError]:
    """Journals and listings show a failure by its class's name, which should stay that of the cause."""
    return type(name, (NonRetryableError,), {})


def _details(error: Exception) -> dict[str, Any] | None:
    if not isinstance(error, _CARRIED):
        return None
    classes = [_NAMES[cls] for cls in type(error).__mro__ if cls in _NAMES]
    fields = {name: _storable(value) for name, value in vars(error).items() if not name.startswith("_")}
    return {_KEY: {"classes": classes, "fields": fields}}


def _storable(value: object) -> Any:
    try:
        data = to_json(value, fallback=str, inf_nan_mode="null")
    except ValueError:  # such as a reply that is not UTF-8
        value = ascii(value)
        data = to_json(value)
    if len(data) <= _MAX_FIELD_BYTES:
        return from_json(data)
    text = value.encode() if isinstance(value, str) else data
    return text[:_MAX_FIELD_BYTES].decode(errors="ignore") + "..."
