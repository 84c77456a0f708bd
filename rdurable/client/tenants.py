"""The backlog by fair key, for the dashboard."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from .core import internals
from .engine import Engine


@dataclass(frozen=True)
class TenantQueue:
    key: str
    waiting: int
    workflows: list[str]  # the one with the most runs first


async def tenant_queues(engine: Engine, enough: int) -> tuple[list[TenantQueue], bool]:
    """The keys that have runs waiting for a worker, longest queue first, and whether all were counted."""
    queued = await internals(engine).store().tenants.queued(enough)
    by_key: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (key, workflow), count in sorted(queued.runs.items()):
        by_key[key][workflow] = count
    queues = [
        TenantQueue(key, counts.total(), [workflow for workflow, _ in counts.most_common()])
        for key, counts in by_key.items()
    ]
    return sorted(queues, key=lambda queue: -queue.waiting), queued.is_whole
