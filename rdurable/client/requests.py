"""Calls a live run, and gives its reply."""

from typing import Any

from ..model import codec
from ..model.durations import Duration, format_duration
from ..model.errors import RequestFailedError, RunClosedError
from ..runtime.requests import check_name, key_for
from .arguments import check_id, seconds
from .core import Client


async def request(
    client: Client, run_id: str, name: str, value: Any, timeout: Duration | None, type: Any, id: str | None
) -> Any:
    run_id, name, limit = check_id(run_id), check_name(name), seconds(timeout, "timeout")
    key, payload = key_for(name, id), client.hooks.sending(client.encode(value, f"request {name}"))
    try:
        answer = await client.store().asking.request(run_id, name, key, payload, limit)
    except TimeoutError:
        hint = (
            "Give a request an id to ask again safely." if id is None else "Repeat its id to get the reply."
        )
        waited = format_duration(round((limit or 0) * 1000))
        raise TimeoutError(
            f"run {run_id} has not replied to request {name} after {waited}. "
            f"The request has not been withdrawn. {hint}"
        ) from None
    if answer.status == "replied":
        return codec.decode(answer.text, type, f"the reply to {name}")
    error = codec.decode(answer.text)
    raise (RunClosedError if error["type"] == RunClosedError.__name__ else RequestFailedError)(
        error["message"]
    )
