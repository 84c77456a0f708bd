"""Turns entries of the ingest stream into the requests that `Engine` would have sent."""

import asyncio
import json
import logging
import secrets
from contextlib import AsyncExitStack
from typing import Any

from pydantic_core import to_json

from ..model import codec
from ..model.bounds import MAX_ID, check_text
from ..model.durations import expiry_ms
from ..model.errors import LimitExceededError, RDurableError, StoreFormatError, describe
from ..model.forms import NO_INPUT
from ..model.minted import hide
from ..model.settings import Settings
from ..payloads.layer import Payloads
from ..protocol import senders
from ..protocol.records import StartSpec
from ..runtime.definitions import name_of, note_none, stored_expiry
from ..runtime.starts import note_if_exists, start_spec
from ..store.carrier import Carrier
from ..store.ingest import IngestStore, Prepared, Rejection
from ..store.requests import Publish, Request, Signal, SignalWithStart, Start
from ..store.stream import Stream
from ..store.trouble import Trouble

log = logging.getLogger("rdurable.worker")

_START = (
    "start",
    "input",
    "run_id",
    "if_exists",
    "delay",
    "start_at",
    "tags",
    "inherit_tags",
    "priority",
    "fair_key",
    "metadata",
    "traceparent",
)
_SIGNAL = ("signal", "payload", "id", "ttl", "traceparent")
_FIELDS = {
    ("start",): _START,
    ("signal",): _SIGNAL,
    ("start", "signal"): tuple(dict.fromkeys(_START + _SIGNAL)),
    ("publish",): ("publish", "payload", "id", "buffer"),
}
_JSON = ("input", "payload", "start_at", "tags", "inherit_tags", "priority", "metadata", "buffer")
_MAX_OPTION = 128 * 1024  # room for the most tags, however they are escaped
_KEPT_FIELDS, _KEPT_BYTES = 12, 2000  # of a rejected entry, and of each of its values
_STAND_BACK = 0.25  # seconds
_WAIT_FOR_ROUTE = 0.002  # seconds; earlier entries for the token are on their way through another partition


async def ingest(settings: Settings, payloads: Payloads, carrier: Carrier, trouble: Trouble) -> None:
    """Apply entries until cancelled. Whatever holds them up is noted in `trouble`."""
    store, stream, until = IngestStore(settings, trouble, carrier), Stream(settings, trouble), None
    async with AsyncExitStack() as stack:
        stack.push_async_callback(store.close)
        stack.push_async_callback(stream.close)
        while True:
            entries, applied = await stream.read(until), 0
            try:
                applied, until = await _apply(store, payloads, entries, settings)
                trouble.clear()
            except StoreFormatError:
                raise
            except RDurableError as error:
                if trouble.note(str(error)):
                    log.error("the ingest stream is held up: %s", error)
            if not applied:
                # It is held up, or another worker is keeping up and a whole fleet need not read along.
                until = None
                await asyncio.sleep(_STAND_BACK)


async def _apply(
    store: IngestStore, payloads: Payloads, entries: list[tuple[bytes, list[bytes]]], settings: Settings
) -> tuple[int, str | None]:
    """Give how many of the entries this worker was first to apply, and the id up to which to read next."""
    size = sum(len(part) for _, parts in entries for part in parts)
    left = [await _prepare(id.decode(), parts, payloads, settings) for id, parts in entries]
    total, read_until = 0, None
    while left:
        done, applied, refusal, read_until = await store.apply(left, size)
        for entry_id, action, _ in left[done - applied : done]:
            if isinstance(action, Rejection):
                log.warning("ingest entry %s is set aside: %s", entry_id, action.reason)
        total += applied
        del left[:done]
        if refusal:
            entry_id, action, _ = left[0]
            if isinstance(action, Rejection):
                raise RDurableError(f"cannot set ingest entry {entry_id} aside: {refusal}")
            _, parts = entries[-len(left)]
            left[0] = Prepared(entry_id, await _rejection(refusal, parts).sealed(payloads))
        elif not done and settings.partition_count > 1:
            await asyncio.sleep(_WAIT_FOR_ROUTE)
    return total, read_until


async def _prepare(id: str, parts: list[bytes], payloads: Payloads, settings: Settings) -> Prepared:
    action = await _action(parts, settings.max_payload_bytes).sealed(payloads)
    if settings.partition_count == 1:
        return Prepared(id, action)
    return Prepared(id, action, (await _rejection("", parts).sealed(payloads)).fields)


def _action(parts: list[bytes], max_bytes: int) -> Request | Rejection:
    try:
        return _request(_read(parts, max_bytes), max_bytes)
    except Exception as error:  # whatever is wrong with one entry, the next must not wait
        return _rejection(describe(error)["message"], parts)


def _read(parts: list[bytes], max_bytes: int) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        name = key[:100].decode(errors="backslashreplace")
        if name in fields:
            raise ValueError(f"field {name!r} is there twice. Add one entry for each message.")
        if len(value) > (limit := max_bytes if name in ("input", "payload") else _MAX_OPTION):
            raise LimitExceededError(
                f"field {name!r} is over {limit:,} bytes. Store large data elsewhere and pass a reference."
            )
        try:
            fields[name] = json.loads(value) if name in _JSON else value.decode()
        except UnicodeDecodeError:
            raise ValueError(f"field {name!r} is not UTF-8. Send binary data as base64 in JSON.") from None
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f'field {name!r} is not JSON: {error}. Text needs its quotes, like "paid".'
            ) from None
    return fields


def _request(fields: dict[str, Any], max_bytes: int) -> Request:
    verbs = tuple(verb for verb in ("start", "signal", "publish") if verb in fields)
    if verbs not in _FIELDS:
        raise ValueError("an entry needs a field named signal, publish or start, or both start and signal.")
    if unknown := [name for name in fields if name not in _FIELDS[verbs]]:
        raise ValueError(f"unknown field {unknown[0]!r}. This entry takes: {', '.join(_FIELDS[verbs])}.")
    payload = codec.encode(fields.get("payload"), "the payload", max_bytes)
    id = check_text(fields["id"], "id", MAX_ID) if "id" in fields else None
    if "publish" in verbs:
        if not isinstance(buffer := fields.get("buffer", True), bool):
            raise ValueError("buffer must be true or false.")
        event = check_text(fields["publish"], "an event's name", MAX_ID)
        return Publish(event, payload, codec.fields(payload), id, buffer)
    if "start" not in verbs:
        return _signal(fields, payload, id)
    start = Start(_spec(fields), codec.encode(fields.get("input"), "the input", max_bytes))
    return SignalWithStart(start, _signal(fields, payload, id)) if "signal" in verbs else start


def _signal(fields: dict[str, Any], payload: str, id: str | None) -> Signal:
    life = stored_expiry(expiry_ms(fields["ttl"], "ttl")) if "ttl" in fields else None
    payload = senders.mark(payload, senders.from_traceparent(fields.get("traceparent", "")))
    return Signal(check_text(fields["signal"], "a token", MAX_ID), payload, id, life)


def _spec(fields: dict[str, Any]) -> StartSpec:
    workflow = name_of(fields["start"])
    run_id = check_text(fields.get("run_id", f"{workflow}-{secrets.token_hex(10)}"), "run_id", MAX_ID)
    if not isinstance(fields.get("tags", []), list):
        raise ValueError('tags must be a JSON list, like ["customer:42"].')
    options = {
        name: fields[name]
        for name in ("delay", "start_at", "metadata", "tags", "inherit_tags", "priority", "fair_key")
        if name in fields
    }
    spec = start_spec(run_id, workflow, **options)
    note_if_exists(spec, fields.get("if_exists", "keep"))
    note_none(spec, workflow, fields.get("input", NO_INPUT))
    if fields.get("traceparent"):
        spec["trace"] = {"traceparent": check_text(fields["traceparent"], "traceparent", MAX_ID)}
    return spec


def _rejection(reason: str, parts: list[bytes]) -> Rejection:
    texts = [
        hide(part[: 4 * _KEPT_BYTES].decode(errors="backslashreplace"))[:_KEPT_BYTES]
        + ("..." if len(part) > _KEPT_BYTES else "")
        for part in parts[: 2 * _KEPT_FIELDS]
    ]
    return Rejection(hide(reason), to_json(dict(zip(texts[::2], texts[1::2], strict=True))).decode())
