"""Checks callers' arguments, and turns them into what the store takes."""

import secrets
from collections.abc import Collection, Iterable
from typing import Any, TypedDict, Unpack

from ..model import codec
from ..model.bounds import MAX_ID, MAX_TAG, MAX_TAGS, check_text
from ..model.durations import Duration, Moment, expiry_ms, moment_ms, to_ms
from ..model.options import StartOptions, check_count
from ..model.records import ENDED, RunStatus
from ..protocol.records import IfExists
from ..runtime.definitions import Workflow, encode_input, name_of, note_none, stored_expiry
from ..runtime.starts import note_if_exists, start_spec
from ..store.listing import RunFilter
from ..store.requests import Publish, Signal, Start
from .core import Client

# A derived id is longer than any that a caller may choose: an entity's holds its class and its key.
_MAX_STORED_ID = 2 * MAX_ID
MAX_WAIT_ID = _MAX_STORED_ID + 30


class RunOptions(StartOptions, total=False):
    """Options of `engine.start` and `engine.run`."""

    run_id: str | None
    if_exists: IfExists


class SignalOptions(RunOptions, total=False):
    """Options of `engine.signal_with_start`."""

    payload: Any
    id: str | None
    ttl: Duration | None


class RunFilters(TypedDict, total=False):
    """The filters of `engine.list_runs`, as `engine.export_runs` takes them."""

    status: str | Iterable[str] | None
    workflow: Workflow[Any, Any] | str | None
    version: int | None
    tag: str | Iterable[str] | None
    parent: str | None
    since: Moment | None
    ended_since: Moment | None
    cause_type: str | None
    failed_step: str | None


def check_id(run_id: str) -> str:
    return check_text(run_id, "run_id", _MAX_STORED_ID)


def check_step(from_step: str | None) -> str | None:
    return None if from_step is None else check_text(from_step, "from_step", _MAX_STORED_ID)


def seconds(timeout: Duration | None, what: str) -> float | None:
    return None if timeout is None else to_ms(timeout, what) / 1000


def with_metadata(client: Client, options: Any) -> Any:
    """A start's options, once the middleware has added to their metadata."""
    if client.hooks.middleware:
        options["metadata"] = client.hooks.before_start(options.get("metadata"))
    return options


def start(
    client: Client,
    /,
    workflow: Workflow[Any, Any] | str,
    input: Any,
    run_id: str | None = None,
    if_exists: IfExists = "keep",
    **options: Unpack[StartOptions],
) -> tuple[Start, Any]:
    """Give the request, and the type of the run's result."""
    workflow = client.resolve(workflow)
    name = name_of(workflow)
    run_id = f"{name}-{secrets.token_hex(10)}" if run_id is None else check_text(run_id, "run_id", MAX_ID)
    text = encode_input(workflow, input, client.settings.max_payload_bytes)
    spec = start_spec(run_id, name, **with_metadata(client, options))
    note_if_exists(spec, if_exists)
    note_none(spec, workflow, input)
    client.hooks.starting(spec)
    return Start(spec, text), None if isinstance(workflow, str) else workflow.output_type


def signal(client: Client, token: str, payload: Any, id: str | None, ttl: Duration | None) -> Signal:
    token = check_text(token, "a token", MAX_ID)
    life = None if ttl is None else stored_expiry(expiry_ms(ttl, "ttl"))
    text = client.hooks.sending(client.encode(payload, "a signal's payload"))
    return Signal(token, text, _message_id(id), life)


def event(client: Client, name: str, payload: Any, id: str | None, buffer: bool) -> Publish:
    name = check_text(name, "an event's name", MAX_ID)
    text = client.encode(payload, "an event's payload")
    return Publish(name, text, codec.fields(text), _message_id(id), bool(buffer))


def _message_id(id: str | None) -> str | None:
    return None if id is None else check_text(id, "id", MAX_ID)


def run_filter(
    status: str | Iterable[str] | None = None,
    workflow: Workflow[Any, Any] | str | None = None,
    version: int | None = None,
    tag: str | Iterable[str] | None = None,
    parent: str | None = None,
    since: Moment | None = None,
    *,
    ended_since: Moment | None = None,
    cause_type: str | None = None,
    failed_step: str | None = None,
) -> RunFilter:
    wanted: RunFilter = {}
    if status is not None:
        given = [status] if isinstance(status, str) else status
        wanted["statuses"] = list({parse_status(each) for each in given})
    if workflow is not None:
        wanted["workflow"] = name_of(workflow)
    if version is not None:
        wanted["version"] = check_count(version, "version", 1)
    if tag is not None:
        wanted["tags"] = _tags(tag)
    if parent is not None:
        wanted["parent"] = check_id(parent)
    if since is not None:
        wanted["since"] = str(moment_ms(since, "since"))
    if ended_since is not None:
        wanted["ended_since"] = moment_ms(ended_since, "ended_since")
        _narrow(wanted, ENDED)
    if cause_type is not None:
        wanted["cause_type"] = _class_name(cause_type)
        _narrow(wanted, {RunStatus.FAILED})
    if failed_step is not None:
        wanted["failed_step"] = check_text(failed_step, "failed_step", _MAX_STORED_ID)
        _narrow(wanted, {RunStatus.FAILED})
    return wanted


def _narrow(wanted: RunFilter, statuses: Collection[RunStatus]) -> None:
    wanted["statuses"] = [each for each in wanted.get("statuses", statuses) if each in statuses]


def _class_name(given: str) -> str:
    """A traceback shows a class with its module, which is not stored."""
    if isinstance(given, type):
        raise TypeError(f"cause_type is the name of a class. Pass {given.__name__!r}.")
    return check_text(given, "cause_type", MAX_ID).strip().rpartition(".")[2]


def _tags(given: str | Iterable[str]) -> list[str]:
    if isinstance(given, dict):
        raise TypeError('tag is a text or a list of them, like ["customer:42", "eu"], not a dict.')
    many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    tags = {check_text(tag, "a tag", MAX_TAG) for tag in (given if many else [given])}
    if len(tags) > MAX_TAGS:
        raise ValueError(f"a run must have every tag that is given, and none has more than {MAX_TAGS}.")
    return list(tags)


def parse_status(text: str) -> RunStatus:
    try:
        return RunStatus(text.strip().lower().replace("canceled", "cancelled"))
    except ValueError:
        raise ValueError(f"unknown status {text!r}. Use one of: {', '.join(RunStatus)}.") from None
