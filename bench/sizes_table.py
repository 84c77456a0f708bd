"""The sizes set's targets and its tables."""

from argparse import Namespace

from bench.results import Results, Target, markdown, number

VALUES = {"100 B": 100, "256 KiB": 2**18, "4 MiB": 2**22}

# Each is a function in `sizes`.
PATHS = ["starts", "steps", "signals", "events", "wake-ups", "listing", "results", "retry", "deletion"]
CASES = [*PATHS, "backlog", "slow-link", "full", "expiry-alone", "expiry-behind", "burst"]

SCRIPT, MEMORY = Target("≤", 50), Target("≤", 1.5)
# Below this many MB of data, a peak is mostly the buffers that any connection has.
LEAST_DATA = 20


def _paths(results: Results) -> str:
    rows = []
    for path in PATHS:
        for label in VALUES:
            script, data, memory, resident = (
                results.median(f"{path}.{label}.{figure}")
                for figure in ("script", "data", "memory", "resident")
            )
            if data is not None:
                judged = MEMORY.cells(memory, results)[-1] if data >= LEAST_DATA else ""
                verdict = SCRIPT.cells(script, results)[-1]
                rows.append(
                    [
                        path,
                        label,
                        number(script),
                        verdict,
                        number(data),
                        number(memory),
                        judged,
                        number(resident),
                    ]
                )
    header = ["Path", "Value", "Longest script (ms)", "≤ 50", "Data (MB)", "Peak over data", "≤ 1.5"]
    return markdown([*header, "Resident peak over data"], rows)


def _crowds(options: Namespace, results: Results) -> str:
    def scaled(count: int) -> str:
        return f"{count // 10 if options.quick else count:,}"

    transfer = Target("≤", 1.5, "slow-link.transfer", "the transfer")
    flat = Target("≤", 1.25, "expiry-alone.seconds", "above")
    rows = [
        (f"{scaled(40)} runs with 1 MB inputs wait for a worker (s)", "backlog.seconds", None),
        (f"{scaled(60)} parked runs of 1 MB wake over 100 Mbit/s (s)", "slow-link.seconds", transfer),
        (f"An ingest stream that filled {scaled(32)} MiB drains (s)", "full.seconds", None),
        (f"Scripts while {scaled(2000)} signals expire (s)", "expiry-alone.seconds", None),
        (f"The same, behind {scaled(100_000)} others (s)", "expiry-behind.seconds", flat),
        (f"{scaled(60_000)} starts at once with `request_timeout=2s` (s)", "burst.seconds", None),
        ("Those that raised", "burst.errors", Target("≤", 0)),
        *((f"Longest script in {case} (ms)", f"{case}.script", SCRIPT) for case in CASES[len(PATHS) :]),
    ]
    lines = [
        [label, number(value), *(target.cells(value, results) if target else ["", "", ""])]
        for label, figure, target in rows
        if (value := results.median(figure)) is not None
    ]
    return markdown(["Measurement", "rdurable", "Target", "Ratio", "Verdict"], lines)


def table(options: Namespace, results: Results) -> str:
    return f"{_paths(results)}\n\n{_crowds(options, results)}"
