"""Checks the options of a start, whether a client, the ingest stream or a parent run gives them."""

from collections.abc import Iterable, Mapping
from typing import Any, cast, get_args

from ..model.bounds import MAX_PRIORITY, MAX_TAG, MAX_TAGS, check_text
from ..model.durations import Duration, Moment, moment_ms, to_ms
from ..model.errors import LimitExceededError
from ..model.metadata import check_metadata
from ..model.options import Budget, budget_spec
from ..protocol.records import IfExists, StartSpec


def note_if_exists(spec: StartSpec, if_exists: IfExists) -> None:
    """Say what the start does if its id is taken. A child has no such choice."""
    if if_exists == "keep":
        return
    if if_exists not in get_args(IfExists):
        raise ValueError(f'if_exists must be "keep", "replace_ended" or "error", not {if_exists!r:.100}.')
    spec["if_exists"] = if_exists


def start_spec(
    run_id: str,
    workflow: str,
    *,
    start_at: Moment | None = None,
    delay: Duration | None = None,
    tags: Iterable[str] | None = None,
    inherit_tags: bool = False,
    priority: int = 0,
    fair_key: str | None = None,
    metadata: Mapping[str, str] | None = None,
    budget: Budget | None = None,
    **unknown: Any,
) -> StartSpec:
    """Check a start's options, and give the beginnings of the run's record."""
    if "if_exists" in unknown:
        raise TypeError("a child takes no if_exists. Give it a run_id that is free, or none.")
    if unknown:
        raise TypeError(
            f"unknown start option {next(iter(unknown))!r}. The options are run_id, if_exists, start_at, "
            "delay, tags, inherit_tags, priority, fair_key, metadata and budget; "
            "a workflow's arguments go in its one input."
        )
    spec = cast(StartSpec, {"id": run_id, "workflow": workflow, **budget_spec(budget)})
    if start_at is not None and delay is not None:
        raise ValueError("give start_at or delay, not both.")
    if start_at is not None:
        spec["start_at"] = moment_ms(start_at, "start_at")
    if delay is not None:
        spec["delay"] = to_ms(delay, "delay")
    if tags:
        spec["tags"] = check_tags(tags)
    if inherit_tags:
        if inherit_tags is not True:
            raise TypeError(f"inherit_tags must be true or false, not {inherit_tags!r:.100}.")
        spec["inherit_tags"] = True
    if priority:
        if type(priority) is not int or abs(priority) > MAX_PRIORITY:
            raise ValueError(f"priority must be a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}.")
        spec["priority"] = priority
    if fair_key is not None:
        spec["fair_key"] = check_text(fair_key, "fair_key", MAX_TAG)
    if metadata is not None and (checked := check_metadata(metadata)):
        spec["metadata"] = checked
    return spec


def check_tags(tags: Iterable[str]) -> list[str]:
    """Give each tag once, in order."""
    if isinstance(tags, dict):
        raise TypeError('tags are a list of text, like ["customer:42"], not a dict.')
    unique: dict[str, None] = {}
    for tag in [tags] if isinstance(tags, str) else tags:
        unique[check_text(tag, "a tag", MAX_TAG)] = None
        if len(unique) > MAX_TAGS:
            raise LimitExceededError(f"a run may have {MAX_TAGS} tags. Put data in its input.")
    return list(unique)
