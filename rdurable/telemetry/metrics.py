"""Prometheus metrics: what this process's workers do, and the state of their namespaces."""

import asyncio
import heapq
import time
from collections.abc import Iterator
from contextlib import suppress
from wsgiref.simple_server import WSGIServer

try:
    from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, Metric
    from prometheus_client.exposition import generate_latest, start_http_server
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('metrics need prometheus-client: pip install "rdurable[otel]"') from error

from ..client.core import internals
from ..client.engine import Engine
from ..model.errors import RDurableError
from ..model.settings import Settings
from ..protocol.commands import ContinueAsNew, Finish, RecordAttempt
from ..protocol.records import Entry
from ..protocol.waits import ANSWERED
from ..runtime.calls import Output
from ..runtime.steps import stem
from ..store.stats import Scraped, scrape
from ..worker import hooks
from ..worker.hooks import AttemptView, Hook, PassHook, PassStart
from ..worker.setup import RUNNING
from . import _outcomes
from ._gauges import gauges

__all__ = ["disable_metrics", "enable_metrics", "exposition", "serve_metrics"]

_PATIENCE = 2  # seconds; Prometheus gives up on a scrape after ten, and then learns nothing
_DELAYS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_DURATIONS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
_LIFETIMES = (0.01, 0.1, 1, 10, 60, 600, 3600, 6 * 3600, 86_400, 7 * 86_400, 30 * 86_400)


class _Collector(Hook):
    def __init__(self, registry: CollectorRegistry) -> None:
        self.registry = registry
        self._own = CollectorRegistry()
        self.runs = self._histogram(
            "run_duration", "From a generation's start to its end.", _LIFETIMES, "outcome"
        )
        self.steps = self._histogram(
            "step_duration", "How long each attempt at a step took.", _DURATIONS, "function", "outcome"
        )
        self.timers = self._histogram("timer_lateness", "From a timer's moment to the code waking.", _DELAYS)
        self.signals = self._histogram(
            "signal_latency", "From a signal or event meeting its wait to the code waking.", _DELAYS, "kind"
        )
        self.replays = self._counter("replays", "Passes that ran a workflow's code again from the top.")
        self.replayed = self._counter("replayed_entries", "Journal entries that were read for replays.")

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        labels = ("namespace", "workflow", *labels)
        return Histogram(f"rdurable_{name}_seconds", text, labels, registry=self._own, buckets=buckets)

    def _counter(self, name: str, text: str) -> Counter:
        return Counter(f"rdurable_{name}", text, ("namespace", "workflow"), registry=self._own)

    def follow(self, start: PassStart) -> PassHook | None:
        return None if "hidden" in start.current.record else _Pass(self, start)

    def describe(self) -> Iterator[Metric]:
        """Without this, registering would read Redis."""
        yield from self._own.collect()
        yield from gauges({})

    def collect(self) -> Iterator[Metric]:
        yield from self._own.collect()
        served = {setup.settings.namespace: setup.settings for setup in RUNNING.copy()}
        yield from gauges({namespace: _read(settings) for namespace, settings in served.items()})


def _read(settings: Settings) -> Scraped | None:
    """Not through the worker's loop, which may be blocked, or be the one that is scraping."""
    with suppress(RDurableError):
        return scrape(settings, _PATIENCE)
    return None


class _Pass(PassHook):
    def __init__(self, metrics: _Collector, start: PassStart) -> None:
        self._current, entries = start.current, start.entries
        record = self._current.record
        self._metrics = metrics
        self._labels = start.settings.namespace, record["workflow"]
        self._began = record["created" if record["generation"] == 1 else "began"] / 1000
        self._wakes: list[tuple[int, float, str]] = []  # outcomes on their way to the code: n, since, kind
        if self._current.replaying:
            metrics.replays.labels(*self._labels).inc()
            metrics.replayed.labels(*self._labels).inc(len(entries))
        for entry in entries:
            if entry.get("n", 0) > record.get("seen", 0):
                self.received(entry)

    def received(self, entry: Entry) -> None:
        kind, status = entry["kind"], entry["status"]
        if status == "TIMED_OUT" or (status == "COMPLETED" and kind == "sleep"):
            if entry["wake"] < entry["ended"] + 1:  # or it was answered by hand
                heapq.heappush(self._wakes, (entry["n"], max(entry["wake"], entry["started"]), "timer"))
        elif status == "COMPLETED" and (kind in ANSWERED or kind == "request"):
            # A stamp is finer than `ended`, but is from before the wait if the signal was buffered.
            sent = int(entry.get("origin", {}).get("stamp", 0)) / 1000
            heapq.heappush(self._wakes, (entry["n"], max(sent, entry["ended"]), kind))

    def advanced(self, output: Output) -> None:
        while self._wakes and self._wakes[0][0] <= (self._current.seen or 0):
            _, since, kind = heapq.heappop(self._wakes)
            delay = max(0, time.time() - since / 1000)
            if kind == "timer":
                self._metrics.timers.labels(*self._labels).observe(delay)
            else:
                self._metrics.signals.labels(*self._labels, kind).observe(delay)

    def attempt_ended(self, attempt: AttemptView, outcome: RecordAttempt | None) -> None:
        if attempt.began:
            # Not the step's name, which may hold an order number and would make a series for each.
            series = self._metrics.steps.labels(
                *self._labels, stem(attempt.step.fn), _outcomes.of_attempt(outcome)
            )
            series.observe(time.monotonic() - attempt.began)

    def ended(self, ending: Finish | ContinueAsNew) -> None:
        outcome = _outcomes.of_generation(ending)
        self._metrics.runs.labels(*self._labels, outcome).observe(max(0, time.time() - self._began))


_collector: _Collector | None = None


def enable_metrics(registry: CollectorRegistry = REGISTRY) -> None:
    """Measure every worker of this process, into `registry` in place of any earlier one."""
    global _collector
    if not (_collector and _collector.registry is registry):
        disable_metrics()
        collector = _Collector(registry)
        registry.register(collector)
        _collector = collector
        hooks.SHARED["metrics"] = collector


def disable_metrics() -> None:
    """Stop measuring, and take the metrics out of their registry."""
    global _collector
    if _collector:
        del hooks.SHARED["metrics"]
        _collector.registry.unregister(_collector)
        _collector = None


def serve_metrics(port: int, host: str = "127.0.0.1") -> WSGIServer:
    """Enable metrics unless they are on, and serve their registry over HTTP from a thread."""
    registry = _collector.registry if _collector else REGISTRY
    server, _ = start_http_server(port, host, registry)
    enable_metrics(registry)
    return server


async def exposition(engine: Engine) -> bytes:
    """The gauges of the engine's namespace, in Prometheus's text format."""
    replies = None
    with suppress(RDurableError, TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            replies = await internals(engine).store().counting.scrape()

    class Gauges:
        def collect(self) -> Iterator[Metric]:
            return gauges({internals(engine).settings.namespace: replies})

    return generate_latest(Gauges())
