"""Requests, as workflow code takes, answers and sends them. lua/lib/requests.lua carries them."""

import asyncio
import secrets
from collections.abc import Coroutine
from hashlib import blake2b
from itertools import count
from typing import Any, Generic, Literal, TypeVar

from pydantic_core import to_json

from ..model import codec
from ..model.bounds import MAX_ID, MAX_NAME, check_text
from ..model.errors import DuplicateStepError, PayloadError, RequestFailedError, describe
from ..model.forms import NO_DEFAULT
from ..model.options import present
from ..protocol.commands import RefuseRequest
from . import waits
from .calls import Call
from .passes import Pass

Value = TypeVar("Value", covariant=True)

_TIMED_OUT = object()
_MAX_REASON = 8 * MAX_ID


def check_name(request: str) -> str:
    return check_text(request, "a request's name", MAX_NAME)


def key_for(request: str, id: str | None) -> str:
    """What callers know a request by. Redis keeps the answer for repeats only if it starts with "i"."""
    if id is None:
        return "o" + secrets.token_hex(20)
    parts = to_json([request, check_text(id, "id", MAX_ID)])
    return "i" + blake2b(parts, digest_size=20).hexdigest()


def _failure(reason: str) -> str:
    return to_json({"type": RequestFailedError.__name__, "message": reason}).decode()


class Request(Generic[Value]):
    """A call to this run, whose caller is waiting. Answer it once, from any task of this generation."""

    def __init__(self, run: Pass, entry: str, name: str, value: Value) -> None:
        self.name = name
        self.value = value
        self._run = run
        self._entry = entry
        self._answered = False

    def __repr__(self) -> str:
        return f"<Request {self._entry!r}>"

    def reply(self, value: Any = None) -> Coroutine[Any, Any, None]:
        """Give the caller this value."""
        limit = self._run.settings.max_payload_bytes
        return self._answer("replied", codec.encode(value, f"the reply to {self.name}", limit, Any))

    def fail(self, reason: str) -> Coroutine[Any, Any, None]:
        """Raise RequestFailedError in the caller. The run goes on."""
        return self._answer("failed", _failure(reason and check_text(reason, "reason", _MAX_REASON)))

    def _answer(self, status: Literal["replied", "failed"], text: str) -> Coroutine[Any, Any, None]:
        run = self._run
        if self._answered:
            raise DuplicateStepError(
                f'run {run.record["id"]} has already answered "{self._entry}". '
                "Call reply or fail once for each request."
            )
        name = run.take_name(f"{self._entry}:reply")
        self._answered = True
        return self._send(
            waits.request(name, "response", {"to": self._entry, "status": status, "reply": text})
        )

    async def _send(self, call: Call) -> None:
        try:
            await waits.value(self._run, call)
        except asyncio.CancelledError:
            self._answered = False  # it may not have been sent, and clean-up may want to answer
            raise


def take(run: Pass, request: str, options: waits.WaitOptions) -> Coroutine[Any, Any, Any]:
    args: dict[str, Any] = {}
    entry = waits.wait_fields(args, options["timeout"], options["label"])
    entry["about"] = check_name(request)
    name = run.take_name(f"request:{request}", options["name"])
    return _take(run, waits.request(name, "request", args, **entry), args, entry, options)


async def _take(
    run: Pass, call: Call, args: dict[str, Any], entry: dict[str, Any], options: waits.WaitOptions
) -> Any:
    """A value that does not fit the type is the caller's mistake: the caller fails, and the wait goes on."""
    first, default = call.name, options["default"]
    for turn in count(2):
        try:
            value = await waits.value(
                run, call, options["type"], NO_DEFAULT if default is NO_DEFAULT else _TIMED_OUT
            )
        except PayloadError as misfit:
            if not run.replaying:
                run.send(RefuseRequest(call.name, _failure(describe(misfit)["message"])))
        else:
            return default if value is _TIMED_OUT else Request(run, call.name, entry["about"], value)
        name = run.reserve(f"{first}:{turn}")
        # A wait that a retry has discarded gets its whole timeout again.
        follows = {} if name in run.journal else {"follows": call.name}
        call = waits.request(name, "request", args | follows, **entry)


def ask(
    run: Pass, run_id: str, request: str, value: Any, id: str | None, options: waits.WaitOptions
) -> Coroutine[Any, Any, Any]:
    run_id, request = check_text(run_id, "run_id", 2 * MAX_ID), check_name(request)
    args = present(
        name=request,
        payload=codec.encode(value, f"request {request}", run.settings.max_payload_bytes, Any),
        key=None if id is None else key_for(request, id),
    )
    return waits.ask(run, "ask", f"ask:{request}", args, {"about": run_id}, **options)
