"""The gauges of whole namespaces, which are read from Redis at each scrape."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily

from ..client.stats import add_up
from ..protocol.replies import IngestStatus
from ..runtime.updates import PREFIX
from ..store.stats import NamespaceStats, Scraped

# Each has a `namespace` label before these.
_GAUGES = {
    "up": ("Whether Redis answered this scrape.", []),
    "runs": ("Runs in Redis. Ended runs count until their retention is over.", ["workflow", "status"]),
    "queue_depth": ("Runs that are ready and wait for a worker.", ["workflow"]),
    "queue_age_seconds": ("How long the run at the head of the queue has been ready.", ["workflow"]),
    "timers": ("Timers that are set.", []),
    "workers": ("Workers that hold a lease.", []),
    "ingest_waiting": ("Entries of the ingest stream that are not applied yet.", []),
    "ingest_rejected": ("Entries of the ingest stream that are set aside.", []),
    "partition_up": (
        "Whether the partition answered. The other gauges leave out those that did not.",
        ["partition"],
    ),
    "unsent_messages": ("Messages that have yet to reach other partitions.", ["partition"]),
    "unsent_age_seconds": ("How long the oldest of those has waited.", ["partition"]),
}


def gauges(namespaces: Mapping[str, Scraped | None]) -> Iterator[GaugeMetricFamily]:
    """Takes each namespace's stats and ingest status, or None where Redis gave none."""
    families = {
        name: GaugeMetricFamily(f"rdurable_{name}", text, labels=["namespace", *labels])
        for name, (text, labels) in _GAUGES.items()
    }
    for namespace, replies in namespaces.items():
        families["up"].add_metric([namespace], replies is not None)
        for name, labels, value in _samples(*replies) if replies else ():
            families[name].add_metric([namespace, *labels], value)
    yield from families.values()


def _samples(found: NamespaceStats, ingest: IngestStatus | None) -> Iterator[tuple[str, list[str], float]]:
    stats = add_up(found)
    # An empty queue is a zero, not a gap in the graph.
    queues = dict.fromkeys(stats.by_workflow, (0, 0))
    for part in found.by_partition.values():
        for queue, (depth, since) in part["queues"].items():
            workflow = queue.split("|", 2)[2].removeprefix(PREFIX)
            total, age = queues.get(workflow, (0, 0))
            queues[workflow] = total + depth, max(age, part["now"] - since)
    for workflow, counts in stats.by_workflow.items():
        for status, count in counts.items():
            yield "runs", [workflow, status], count
    for workflow, (depth, age) in queues.items():
        yield "queue_depth", [workflow], depth
        yield "queue_age_seconds", [workflow], age / 1000
    yield "timers", [], stats.timers
    yield "workers", [], len(stats.workers)
    if ingest:
        yield "ingest_waiting", [], ingest["waiting"]
        yield "ingest_rejected", [], ingest["rejected"]
    if len(stats.partitions) + len(found.missing) > 1:
        for partition in found.missing:
            yield "partition_up", [str(partition)], 0
        for each in stats.partitions:
            yield "partition_up", [str(each.partition)], 1
            yield "unsent_messages", [str(each.partition)], each.unsent
            yield "unsent_age_seconds", [str(each.partition)], each.unsent_age_ms / 1000
