"""The gauges of whole namespaces, which are read from Redis at each scrape."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily

from ..client import views
from ..protocol.replies import IngestStatus, StoredStats
from ..runtime.updates import PREFIX

Counts = tuple[StoredStats, IngestStatus]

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
}


def gauges(namespaces: Mapping[str, Counts | None]) -> Iterator[GaugeMetricFamily]:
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


def _samples(found: StoredStats, ingest: IngestStatus) -> Iterator[tuple[str, list[str], float]]:
    stats = views.stats(found)
    # An empty queue is a zero, not a gap in the graph.
    queues = dict.fromkeys(stats.by_workflow, (0, 0))
    for queue, (depth, since) in found["queues"].items():
        workflow = queue.split("|", 2)[2].removeprefix(PREFIX)
        total, age = queues.get(workflow, (0, 0))
        queues[workflow] = total + depth, max(age, found["now"] - since)
    for workflow, counts in stats.by_workflow.items():
        for status, count in counts.items():
            yield "runs", [workflow, status], count
    for workflow, (depth, age) in queues.items():
        yield "queue_depth", [workflow], depth
        yield "queue_age_seconds", [workflow], age / 1000
    yield "timers", [], stats.timers
    yield "workers", [], len(stats.workers)
    yield "ingest_waiting", [], ingest["waiting"]
    yield "ingest_rejected", [], ingest["rejected"]
