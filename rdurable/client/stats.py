"""Adds up the counts of a namespace's partitions."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

from ..model.records import PartitionStats, RunStatus, Stats, WorkerInfo
from ..protocol.homes import worker_of
from ..protocol.replies import StoredStats
from ..runtime.updates import PREFIX
from ..store.stats import NamespaceStats


def add_up(found: NamespaceStats) -> Stats:
    parts = found.by_partition.values()
    by_workflow: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for part in parts:
        for name, counts in part["counts"].items():
            by_workflow[name].update(counts)
    totals = sum(by_workflow.values(), Counter[str]())
    queues = [(depth, part["now"] - since) for part in parts for depth, since in part["queues"].values()]
    nodes = {part["node"]: _memory(part["memory"]) for part in parts}.values()
    return Stats(
        by_status=_by_status(totals),
        by_workflow={name: _by_status(counts) for name, counts in sorted(by_workflow.items())},
        queue_depth=sum(depth for depth, _ in queues),
        queue_age_ms=max((age for _, age in queues), default=0),
        timers=sum(part["timers"] for part in parts),
        buffered_tokens=sum(part["tokens"] for part in parts),
        buffered_event_names=sum(part["events"] for part in parts),
        workers=_workers(parts),
        memory_bytes=sum(used for used, _ in nodes),
        max_memory_bytes=sum(most for _, most in nodes) if all(most for _, most in nodes) else None,
        partitions=[_partition(*each) for each in found.by_partition.items()],
        missing_partitions=found.missing,
    )


def _by_status(counts: Counter[str]) -> dict[RunStatus, int]:
    return {status: counts[status] for status in RunStatus}


def _memory(info: str) -> tuple[int, int]:
    """The bytes that a server uses, and the most that it may, or 0."""
    fields = dict(re.findall(r"^(used_memory|maxmemory):(\d+)", info, re.MULTILINE))
    return int(fields["used_memory"]), int(fields.get("maxmemory", 0))


def _workers(parts: Collection[StoredStats]) -> list[WorkerInfo]:
    """Each partition knows only of its own runs on a worker."""
    workers: dict[str, WorkerInfo] = {}
    for session_id, (offer, free_slots, owned) in (
        each for part in parts for each in part["workers"].items()
    ):
        name = worker_of(session_id)
        if name not in workers:
            serves = [
                f"{each} v{version}" for each, version in offer["serves"] if not each.startswith(PREFIX)
            ]
            workers[name] = WorkerInfo(session_id, sorted(serves), offer["concurrency"], 0, 0)
        known, running = workers[name], offer["concurrency"] - free_slots
        workers[name] = replace(known, running=known.running + running, warm=known.warm + owned - running)
    return sorted(workers.values(), key=lambda worker: worker.id)


def _partition(partition: int, part: StoredStats) -> PartitionStats:
    outboxes = part["outboxes"].values()
    return PartitionStats(
        partition,
        runs=sum(sum(counts.values()) for counts in part["counts"].values()),
        unsent=sum(count for count, _ in outboxes),
        unsent_age_ms=max([0, *(part["now"] - posted for _, posted in outboxes)]),
    )
