"""Answers a run's waits from outside: updates, approvals, and any open wait by hand."""

import secrets
from typing import Any

from ..model import codec, errors
from ..model.bounds import check_text
from ..model.codec import outlines, padding
from ..protocol.records import Entry, Record, StartSpec
from ..protocol.replies import StoredRun
from ..runtime.updates import PREFIX
from ..store.client import Store
from ..store.requests import Start
from . import views
from .arguments import MAX_WAIT_ID, check_id
from .core import Client


async def update(client: Client, run_id: str, update: str, value: Any, **target: Any) -> None:
    """Have a worker validate the value, in a hidden run. `target` names one wait to give it to."""
    request = {
        "run": run_id,
        "update": update,
        "value": client.encode(value, f"update {update}"),
        **target,
    }
    spec: StartSpec = {
        "id": PREFIX + secrets.token_hex(12),
        "workflow": PREFIX,
        "hidden": True,
        "retention": 600_000,
        "priority": 100,
    }
    text = codec.encode(request, f"update {update}", 7 * client.settings.max_payload_bytes + 10_000)
    text += padding.mark_of([request["value"]])
    timeout = client.settings.request_timeout / 1000
    outcome = await client.store().sending.update(run_id, Start(spec, text), timeout)
    if outcome is None:
        raise TimeoutError(
            f"no worker validated update {update} of run {run_id} within request_timeout, so it was "
            "withdrawn. Check that a worker runs this workflow."
        )
    try:
        reason = views.result_of(outcome, None)
    except errors.RunFailedError as failed:
        raise getattr(errors, failed.error_type, errors.RDurableError)(failed.message) from None
    if reason is not None:
        raise errors.UpdateRejectedError(reason)


async def decide(client: Client, run_id: str, name: str, decision: Any) -> None:
    if not isinstance(decision, dict):
        decision = {"approved": True if decision is None else decision}
    decision = {"approved": True, "by": None, "note": None, **decision}
    if (
        len(decision) > 3
        or not isinstance(decision["approved"], bool)
        or not all(isinstance(decision[part], str | None) for part in ("by", "note"))
    ):
        raise errors.PayloadError(
            'answer an approval with true, false or {"approved": true, "by": text, "note": text}.'
        )
    name = check_text(name, "an approval's name", MAX_WAIT_ID)
    text = client.encode(decision, "a decision")
    waits = client.store().waits
    _check_fit(await waits.find_approval(check_id(run_id), name), text)
    await waits.decide(run_id, name, text, decision["approved"])


def _check_fit(entry: Entry, text: str) -> None:
    if "expects" in entry and (misfit := outlines.misfit(entry["expects"], text)):
        raise errors.UpdateRejectedError(str(misfit)) if entry["kind"] == "update" else misfit


async def answer(client: Client, run_id: str, payload: Any, wait: str | None) -> None:
    store = client.store()
    found = await store.runs.outline(run_id, exact=True)
    entry = await _choose_wait(store, found, wait)
    # By id from here on, as the run may ask something else under this name meanwhile.
    wait_id = views.wait_id(found["record"], entry)
    if entry["kind"] == "update":
        _check_fit(entry, client.encode(payload, "an answer"))
        generation = found["record"]["generation"]
        return await update(
            client,
            run_id,
            entry["about"],
            payload,
            wait=entry["name"],
            generation=generation,
            wait_id=wait_id,
        )
    if entry["kind"] == "approval":
        return await decide(client, run_id, wait_id, payload)
    text = client.encode(payload, "an answer")
    if "match" in entry:
        bare, note = padding.unpack(text)
        given = {} if payload is None else codec.decode(bare)
        if not isinstance(given, dict):
            raise errors.PayloadError(
                f"this wait matches {entry['match']}, so answer it with an object or nothing."
            )
        text = client.encode({**given, **codec.decode(entry["match"])}, "an answer") + padding.pack(note)
    _check_fit(entry, text)
    await store.waits.answer(run_id, wait_id, text)


async def _choose_wait(store: Store, found: StoredRun, wait: str | None) -> Entry:
    run_id, entries = found["record"]["id"], views.open_waits(found)
    timers = [entry for entry in entries if _is_timer(entry)]
    answerable = [entry for entry in entries if views.answer_with(entry)]
    if wait is None:
        if "ended" in found["record"]:
            raise errors.RunClosedError(f'run "{run_id}" has already ended ({found["status"]}).')
        choices = answerable or timers
    else:
        choices = await _named_waits(store, found["record"], wait, answerable)
    if len(choices) == 1:
        return choices[0]
    names = ", ".join(f'"{entry["name"]}"' for entry in (choices or answerable + timers)[:10])
    if choices:
        raise errors.RunStateError(
            f'run "{run_id}" has several open waits. Name one as the wait to answer: {names}.'
        )
    what = "no wait that can be answered" if wait is None else f'no wait "{wait}" that can be answered'
    hint = f"These can: {names}." if names else f"It is {views.run_info(found).summary}."
    raise errors.WaitNotFoundError(f'run "{run_id}" has {what}. {hint}')


async def _named_waits(store: Store, record: Record, wait: str, answerable: list[Entry]) -> list[Entry]:
    wait = check_text(wait, "wait", MAX_WAIT_ID)
    by_token = [entry for entry in answerable if views.answer_with(entry) == wait][:1]
    if by_token and not await store.waits.has_entry(record["id"], wait):
        return by_token
    try:
        named = await store.waits.find_open(record["id"], record["generation"], wait)
    except errors.WaitNotFoundError:
        return []
    return [named] if views.answer_with(named) or _is_timer(named) else []


def _is_timer(entry: Entry) -> bool:
    return bool(entry["kind"] == "sleep" or entry["status"] == "RETRYING")
