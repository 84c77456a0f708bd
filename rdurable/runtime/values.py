"""Reads stored values for workflow code, so that every pass sees the same ones.

JSON that lacks a field gets it from the field's `default_factory`, which may give another value each time.
So the first pass to read such a value has Redis store the JSON again, with what the factory made.
The worker begins no step until Redis has that.
"""

from typing import Any

from ..model import codec
from ..model.codec import notes
from ..model.errors import EntityError
from ..protocol import senders
from ..protocol.commands import StoreDefaults
from ..protocol.records import Entry
from .passes import Pass


def of_entry(run: Pass, entry: Entry, type: Any) -> Any:
    """Give an entry's output as `type`. Raises PayloadError."""
    text = entry.get("output", "null")
    if type is None:
        return codec.decode(text)
    if text == "null" and entry["kind"] == "entity":  # it has had no operation, so it is at its defaults
        text = "{}"
    name = entry["name"]
    what = f'the result of step "{name}"' if entry["kind"] == "step" else f'the value of "{name}"'
    value, stable = codec.decode_stable(text, type, what, run.settings.max_payload_bytes)
    if stable is not text:
        run.send(StoreDefaults(name, senders.mark(stable, senders.sender_of(text))))
    return value


def arguments(run: Pass, text: str) -> tuple[Any, ...]:
    """Give what the workflow's function takes after `ctx`. Raises PayloadError."""
    # The first pass stores its choice. So a run that has entries and a bare null began on the first release,
    # which gave it the default.
    is_none = text == "null" and "given_none" in run.record and run.record["generation"] == 1
    is_none = is_none and not run.journal and run.workflow.none_replaces_default
    found, stable = run.workflow.read_input(
        notes.GIVEN_NONE if is_none else text, run.settings.max_payload_bytes
    )
    if stable is not text:
        run.send(StoreDefaults(None, stable))
    return found


def of_reply(text: str, type: Any) -> Any:
    """Give the result in an entity's reply, which is [result] or [error type, message]."""
    reply = codec.decode(text)
    if len(reply) == 2:
        raise EntityError(*reply)
    return reply[0] if type is None else codec.decode(text[1:-1], type, "the reply of an entity")
