"""The growth set's targets and its table. "The same" and "flat" mean within 1.25 times."""

from argparse import Namespace

from bench.results import Results, Target, markdown, number

# Each is a function in `growth`. The slowest come last.
ITEMS = [
    "replay",
    "load",
    "sync",
    "delay",
    "idle",
    "profile",
    "fan-out",
    "rate-limit",
    "entity",
    "waiters",
    "buffered",
    "crowd",
]

Row = tuple[str, str, Target | None]


def _pair(
    label: str, figure: str, small: tuple[str, str], large: tuple[str, str], bound: float = 1.25
) -> list[Row]:
    """A figure in a small case and a large one, each given as its name and its words."""
    base = figure.format(small[0])
    relation, bound = ("≥", 1 / bound) if figure.endswith(".rate") else ("≤", bound)
    return [
        (label.format(small[1]), base, None),
        (label.format(large[1]), figure.format(large[0]), Target(relation, bound, base, "above")),
    ]


def _latency(label: str, name: str) -> list[Row]:
    return [(f"{label}, {cut} (ms)", f"{name}.{cut}", None) for cut in ("p50", "p99")]


def _rows(options: Namespace) -> list[Row]:
    def scaled(count: int) -> str:
        return f"{count // 10 if options.quick else count:,}"

    crowd = ("empty", "no"), ("crowded", f"{options.parked_runs:,}")
    others = ("few", "100"), ("many", f"{options.bystanders:,}")
    journals = ("short", scaled(1000)), ("long", scaled(10_000))
    maps = ("small", scaled(1000)), ("large", scaled(10_000))
    queues = ("small", scaled(5000)), ("large", scaled(50_000))
    ages = ("young", "100"), ("old", scaled(50_000))
    halves = ("young", "first"), ("old", "second")
    return [
        *_pair("Warm signal beside {} parked runs, p50 (ms)", "{}.warm.p50", *crowd),
        *_pair("Runs per second beside {} parked runs", "{}.throughput.rate", *crowd),
        ("Redis memory with those parked runs (MB)", "crowded.fill.mb", None),
        *_pair("Matched publish beside {} other waiters, p50 (ms)", "{}.publish.p50", *others),
        *_pair("Matched wait beside {} other buffered events, p50 (ms)", "{}.take.p50", *others),
        *_pair("Replay of {} entries, per second", "{}.replay.rate", *journals),
        ("The same, against the least allowed", "long.replay.rate", Target("≥", 50_000)),
        *_pair("Map of {} children, per child (µs)", "map.{}.us", *maps, bound=1.5),
        *_pair("Map of {} steps under a rate limit, per step (µs)", "limited.{}.us", *queues),
        *_latency("A one-step run during the larger", "limited.large"),
        *_pair("Entity call at operation {}, p50 (ms)", "{}.entity.p50", *ages, bound=1.2),
        *_pair("Entity storage, peak in the {} half (kB)", "{}.entity.kb", *halves),
        *_latency("Warm signal with 8 runs in flight", "load.light"),
        ("Runs per second meanwhile", "load.light.rate", None),
        *_latency("Warm signal with 64 runs in flight", "load.full"),
        ("Runs per second meanwhile", "load.full.rate", None),
        *_latency("Warm signal through the async client", "sync.awaited"),
        *_latency("Warm signal through `engine.sync`", "sync.blocking"),
        ("Delayed link: PING, p50 (ms)", "delay.ping.p50", None),
        *_latency("Delayed link: floor", "delay.floor"),
        *_latency("Delayed link: warm signal", "delay.warm"),
        ("Delayed link: runs per second", "delay.throughput.rate", None),
        ("Idle worker (% of a core)", "idle.worker.percent", Target("<", 1)),
        ("Three-step run: time that passes (µs)", "profile.run.elapsed", None),
        ("Three-step run: processor time of the client (µs)", "profile.run.client", None),
        ("Three-step run: processor time of the worker (µs)", "profile.run.worker", None),
        ("Three-step run: processor time of Redis (µs)", "profile.run.redis", None),
        ("Three-step run: time inside the script (µs)", "profile.run.script", None),
        ("Three-step run: script calls", "profile.run.batches", None),
        ("Ceiling of one namespace, runs per second", "profile.run.ceiling", None),
        ("Warm signal, p50 (ms)", "profile.signal.p50", None),
        ("Warm signal: time inside the script, p50 (ms)", "profile.signal.script", None),
        ("One append and fsync after a pause, p50 (ms)", "profile.fsync.p50", None),
    ]


def table(options: Namespace, results: Results) -> str:
    lines = [
        [label, number(value), *(target.cells(value, results) if target else ["", "", ""])]
        for label, figure, target in _rows(options)
        if (value := results.median(figure)) is not None
    ]
    return markdown(["Measurement", "rdurable", "Target", "Ratio", "Verdict"], lines)
