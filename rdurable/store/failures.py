"""Counts the failed runs of the whole namespace by their cause, a page at a time."""

from collections import Counter
from collections.abc import AsyncIterator

from pydantic_core import from_json

from ..model.records import FailureGroup
from ..protocol.failures import Failure, read_failure
from .batcher import Batcher
from .homes import Topic
from .listing import newest_stamps


class Failures(Topic):
    async def groups(self, workflow: str | None, ended_since: int) -> list[FailureGroup]:
        """Largest first."""
        batcher = self._homes.whole_namespace().read
        failed = await newest_stamps(batcher, {"statuses": ["failed"]}) if workflow is None else [workflow]
        groups = []
        for name in failed:
            counts: Counter[Failure] = Counter()
            examples: dict[Failure, str] = {}
            async for failure, count, example in _tallies(batcher, name, ended_since):
                counts[failure] += count
                examples.setdefault(failure, example)
            groups += [
                FailureGroup(name, failure.step, failure.cause_type, count, examples[failure])
                for failure, count in counts.items()
            ]
        return sorted(groups, key=lambda each: (-each.count, each.workflow, each.step or "", each.cause_type))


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
