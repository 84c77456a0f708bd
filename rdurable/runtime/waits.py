"""Journal entries: how each is asked for, and what workflow code sees of its outcome."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypedDict, cast

from ..model import codec, errors, minted
from ..model.bounds import MAX_ID, MAX_MATCH_KEYS, check_text
from ..model.codec.outlines import outline_of
from ..model.durations import Timeout, moment_ms, to_datetime, to_ms
from ..model.forms import NO_DEFAULT, NO_TYPE
from ..model.options import present
from ..model.records import Approval
from ..protocol.commands import RefuseAnswer, Take, TakeEvent
from ..protocol.failures import read_failure
from ..protocol.homes import home_of
from ..protocol.records import Entry
from ..protocol.senders import sender_of
from ..protocol.waits import ANSWERED, INSTANT, WAITS
from . import values
from .calls import Call
from .messages import KINDS, Messages
from .passes import Pass
from .steps import Step

if TYPE_CHECKING:
    from ..model.forms import D, Form, T


class WaitOptions(TypedDict, total=False):
    """Options that every wait takes."""

    timeout: Timeout | None
    default: Any
    type: Any
    label: str | None
    name: str | None


def request(name: str, kind: str, args: dict[str, Any], **entry: Any) -> Call:
    """`entry` is stored in the journal and `args` is not; lua/ops/calls.lua reads both."""
    status = None if kind in INSTANT else WAITS[kind].status
    return Call(name, kind, cast(Entry, present(name=name, kind=kind, status=status, **entry)), args)


def ask(
    run: Pass,
    kind: str,
    stem: str,
    args: dict[str, Any],
    entry: dict[str, Any],
    /,
    *,
    timeout: Timeout | None = None,
    default: Any = NO_DEFAULT,
    type: Any = None,
    label: str | None = None,
    name: str | None = None,
) -> Coroutine[Any, Any, Any]:
    """Take the next name, and give the coroutine that waits for that entry's value."""
    waiting = wait_fields(args, timeout, label)
    return value(run, request(run.take_name(stem, name), kind, args, **entry, **waiting), type, default)


def wait_fields(args: dict[str, Any], timeout: Timeout | None, label: str | None) -> dict[str, Any]:
    fields: dict[str, Any] = {} if label is None else {"label": check_text(label, "a label", MAX_ID)}
    if isinstance(timeout, datetime):
        fields["wake"] = moment_ms(timeout, "timeout")
    elif timeout is not None:
        args["delay"] = to_ms(timeout, "timeout")
    return fields


async def value(run: Pass, call: Call, type: Any = None, default: Any = NO_DEFAULT) -> Any:
    args = None
    if type is not None and call.kind in ANSWERED and call.entry and (outline := outline_of(type)):
        call.entry["expects"], args = outline, call.args
    entry = await run.outcome(call)
    if entry["status"] == "TIMED_OUT" and default is not NO_DEFAULT:
        run.retry.defaulted(call.name)
        return default
    if entry["status"] != "COMPLETED":
        error = _error(run, entry)
        run.retry.blame(error, call.name)
        raise error
    if call.kind in ("child", "start", "entity", "ask"):
        run.retry.completed(call.name)
    elif call.kind in KINDS and ((sender := sender_of(entry.get("output", ""))) or run.messages):
        run.messages = run.messages or Messages()
        run.messages.take(run.loop.branch, entry, sender)
    misfit = None
    try:
        result = _read(run, entry, type)
    except errors.PayloadError as error:
        if "by_hand" in entry and "misfit" not in entry and not run.replaying and call.entry:
            # It fitted the outline, which lacks the type's validators. A person's slip must not fail a run.
            run.send(RefuseAnswer(call.name))
            again = Call(call.name, call.kind, {**call.entry, "refused": str(error)[:2000]}, args)
            return await value(run, again, type, default)
        misfit = errors.PayloadError(f'"{call.name}" of run {run.record["id"]} got a bad payload: {error}')
    if "misfit" in entry:
        misfit = misfit or errors.PayloadError(f'"{call.name}" got a payload that did not fit its type.')
    elif misfit and run.replaying:
        run.pause(misfit)
        return await run.never()
    if not run.replaying and ("origin" in entry or misfit):
        run.send(Take(call.name, misfit=misfit is not None))
        if "recipient" in entry.get("origin", ()):
            run.send(TakeEvent(entry["origin"]["stamp"]))
    if misfit:
        run.retry.blame(misfit, call.name)
        raise misfit
    return result


def _read(run: Pass, entry: Entry, type: Any) -> Any:
    if entry["kind"] == "approval" and type in (None, Approval):
        return Approval(**codec.decode(entry["output"]), at=to_datetime(entry["ended"]))
    return values.of_entry(run, entry, type)


def _error(run: Pass, entry: Entry) -> Exception:
    if entry["status"] == "TIMED_OUT":
        return errors.SignalTimeoutError(
            f'"{entry["name"]}" of run {run.record["id"]} timed out. Catch this error, or pass default=.'
        )
    cause = codec.decode(entry["error"])
    if "child" in cause:
        inner = cause["error"]
        return errors.ChildError(
            entry["about"],
            inner["type"],
            inner["message"],
            cause["child"] == "cancelled",
            cause_type=read_failure(entry["about"], inner).cause_type,
        )
    error: Exception = getattr(errors, cause["type"])(cause["message"])
    return error


class _UnstorableResult(errors.StepError, errors.SerializationError):
    """Caught as either."""


_UnstorableResult.__name__ = _UnstorableResult.__qualname__ = "SerializationError"


async def perform(run: Pass, name: str, step: Step) -> Any:
    entry = await run.outcome(Call(name, "step", step=step))
    if entry["status"] == "COMPLETED":
        run.retry.completed(name)
        try:
            return values.of_entry(run, entry, step.type) if step.keeps_result else None
        except errors.PayloadError as misfit:
            run.pause(
                errors.PayloadError(f'the recorded result of step "{name}" no longer fits its type: {misfit}')
            )
            return await run.never()
    if step.timeout is not None:
        run.retry.left_a_step = True
    cause = codec.decode(entry["error"])
    kind = _UnstorableResult if cause["type"] == "SerializationError" else errors.StepError
    error = kind(
        name, cause["type"], cause["message"], cause.get("details"), cause["traceback"], entry["attempts"]
    )
    run.retry.blame(error, name)
    raise error


def for_signal(run: Pass, token: str, options: WaitOptions) -> Coroutine[Any, Any, Any]:
    token = check_text(token, "a token", MAX_ID)
    if token.startswith(minted.PREFIX):  # a secret must not become part of a name
        return ask(run, "webhook", "webhook:wait", {"token": token}, {}, **options)
    return ask(run, "signal", f"signal:{token}", {"token": token}, {"about": token}, **options)


def for_event(run: Pass, event: str, match: Any, options: WaitOptions) -> Coroutine[Any, Any, Any]:
    event = check_text(event, "an event's name", MAX_ID)
    text = codec.encode({} if match is None else match, "match", run.settings.max_payload_bytes)
    if not text.startswith("{"):
        raise TypeError('match must be a dict of the fields that must be equal, like {"order": 42}.')
    fields = codec.fields(text)
    if len(fields) > MAX_MATCH_KEYS:
        raise errors.LimitExceededError(
            f"match has {len(fields):,} keys; the limit is {MAX_MATCH_KEYS}. Match on an id."
        )
    entry = {"about": event, "shape": "".join(sorted(fields)), "match": text if fields else None}
    return ask(run, "event", f"event:{event}", {"fields": fields}, entry, **options)


def mint(run: Pass, name: str, route: str, approval: str | None = None) -> Call:
    partitions = run.settings.partition_count
    home, secret = home_of(run.record["id"], partitions), minted.mint()
    while home_of(secret, partitions) != home:  # whoever holds it must find the run's partition
        secret = minted.mint()
    output = codec.encode([secret, f"{run.settings.public_url or ''}{route}{secret}"], "a URL", 2**20)
    return request(name, "secret", present(secret=secret, output=output, approval=approval))


@dataclass(frozen=True)
class Webhook:
    """A URL that only its holder can post to. Each post is a signal on `token`."""

    token: str = field(repr=False)
    url: str = field(repr=False)
    _run: Pass = field(repr=False, compare=False)

    def wait(
        self,
        *,
        timeout: Timeout | None = None,
        default: "D" = NO_DEFAULT,
        type: "Form[T]" = NO_TYPE,
        label: str | None = None,
        name: str | None = None,
    ) -> "Coroutine[Any, Any, T | D]":
        """Take the oldest post, or wait for one."""
        options = WaitOptions(timeout=timeout, default=default, type=type, label=label, name=name)
        return ask(self._run, "webhook", "webhook:wait", {"token": self.token}, {}, **options)


async def webhook(run: Pass, name: str) -> Webhook:
    token, url = await value(run, mint(run, name, "/api/webhooks/"))
    return Webhook(token, url, run)


async def approval(
    run: Pass, call: Call, notify: Callable[[str], object] | None, type: Any, default: Any
) -> Any:
    if notify is None:
        return await value(run, call, type, default)
    _, url = await value(run, mint(run, run.reserve(f"{call.name}:link"), "/approvals/", call.name))
    step = Step(run.settings, notify, (url,), retries=run.settings.max_retries)
    step.after_commit, step.keeps_result = True, False
    # The wait opens first, so that the link works from the moment it is sent.
    decision = run.loop.create_task(value(run, call, type, default))
    notified = run.loop.create_task(perform(run, run.reserve(f"{call.name}:notify"), step))
    try:
        await asyncio.wait([decision, notified], return_when=asyncio.FIRST_COMPLETED)
        if notified.done():
            notified.result()
        return await decision
    finally:
        decision.cancel()
        notified.cancel()
