"""Counts the failed runs of the whole namespace by their cause, a page at a time."""

from collections.abc import AsyncIterator
from dataclasses import replace

from pydantic_core import from_json

from ..model.records import FailureGroup
from ..protocol.failures import Failure, read_failure
from .batcher import Batcher
from .homes import Topic
from .listing import newest_stamps

_Cause = tuple[str, str | None, str]  # the workflow, the step and the class of the error


class Failures(Topic):
    async def groups(self, workflow: str | None, ended_since: int) -> list[FailureGroup]:
        """Largest first."""
        found = await self._homes.ask_each(lambda home: _groups(home.read, workflow, ended_since))
        merged: dict[_Cause, FailureGroup] = {}
        for groups in found.values():
            for group in groups.values():
                _add(merged, group)
        return sorted(
            merged.values(), key=lambda each: (-each.count, each.workflow, each.step or "", each.cause_type)
        )


def _add(groups: dict[_Cause, FailureGroup], more: FailureGroup) -> None:
    """A group keeps its first example."""
    cause = more.workflow, more.step, more.cause_type
    known = groups.get(cause)
    groups[cause] = replace(known, count=known.count + more.count) if known else more


async def _groups(batcher: Batcher, workflow: str | None, ended_since: int) -> dict[_Cause, FailureGroup]:
    failed = await newest_stamps(batcher, {"statuses": ["failed"]}) if workflow is None else [workflow]
    groups: dict[_Cause, FailureGroup] = {}
    for name in failed:
        async for failure, count, example in _tallies(batcher, name, ended_since):
            _add(groups, FailureGroup(name, failure.step, failure.cause_type, count, example))
    return groups


async def _tallies(
    batcher: Batcher, workflow: str, ended_since: int
) -> AsyncIterator[tuple[Failure, int, str]]:
    """Failures, each with a count of runs and one of their ids. A failure may come many times."""
    before = False
    while True:
        groups, errors, before = await batcher.call("failures", workflow, ended_since, before)
        for group in groups:
            yield Failure(group["cause_type"], group.get("step")), group["count"], group["example"]
        for run_id, error in errors.items():
            yield read_failure(run_id, from_json(error)), 1, run_id
        if not before:
            return
