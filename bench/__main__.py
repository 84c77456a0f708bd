"""Measure rdurable beside its peers, or by itself: as it grows, with large values, an archive or streams.

Prints a Markdown table; progress goes to standard error. Run it on an otherwise idle machine.
The exit status is 1 if a measurement failed. A missed target is a result, not a failure.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil
import uvloop

from bench import chart, compare, growth_table, install, sizes_table
from bench.processes import ROOT, BenchError, unwind_on_signals
from bench.results import Results
from bench.workloads import QUICK, WORKLOADS, Sizes


def _some_of(known: Iterable[str]) -> dict[str, Any]:
    def names(text: str) -> list[str]:
        chosen = [name.strip() for name in text.split(",")]
        if unknown := [name for name in chosen if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return chosen

    return {"type": names, "default": list(known), "metavar": "A,B", "help": ", ".join(known)}


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("set", nargs="?", choices=["compare", "growth", "sizes", "archive", "streams"], default="compare")
    add("--rounds", type=_at_least(1), help="default 3, and 1 for sizes and archive")
    add("--fsync", choices=["always", "everysec"], default="always", help="of Redis only")
    add("--quick", action="store_true", help="one small round, to check the harness")
    add("--json", type=Path, metavar="FILE", help="write every round's figures")
    # /tmp is often in memory, where an fsync costs nothing.
    add("--data-dir", type=Path, default=Path("/var/tmp"), help="default /var/tmp; on a real disk")
    add = parser.add_argument_group("compare").add_argument
    add("--workloads", **_some_of(WORKLOADS))
    add("--engines", **_some_of(compare.ENGINES))
    svg = ROOT / "docs" / "benchmarks.svg"
    add("--chart", type=Path, nargs="?", const=svg, help="default docs/benchmarks.svg")
    add = parser.add_argument_group("growth").add_argument
    add("--items", **_some_of(growth_table.ITEMS))
    add("--parked-runs", type=_at_least(100), help="for crowd; default 1,000,000")
    add("--bystanders", type=_at_least(100), help="for waiters and buffered; default 100,000")
    parser.add_argument_group("sizes").add_argument("--cases", **_some_of(sizes_table.CASES))
    add = parser.add_argument_group("archive").add_argument
    add("--databases", **_some_of(["sqlite", "postgresql"]))
    add("--archived-runs", type=_at_least(100), help="default 1,000,000, at 1,000 a second")
    add("--paged-runs", type=_at_least(100), help="copies fill the archive up to this; default 1,000,000")
    options = parser.parse_args()
    if options.chart and options.set != "compare":
        parser.error(f"--chart draws the comparison; {options.set} has only a table")
    for directory in (options.data_dir, *(f.parent for f in (options.json, options.chart) if f)):
        if not directory.is_dir():
            parser.error(f"{directory} is not a directory; create it first")
    options.data_dir = options.data_dir.resolve()
    options.rounds = options.rounds or (1 if options.quick or options.set in ("sizes", "archive") else 3)
    options.parked_runs = options.parked_runs or (5000 if options.quick else 1_000_000)
    options.bystanders = options.bystanders or (2000 if options.quick else 100_000)
    options.archived_runs = options.archived_runs or (5000 if options.quick else 1_000_000)
    options.paged_runs = options.paged_runs or (20_000 if options.quick else 1_000_000)
    return options


def _conditions(options: argparse.Namespace, sizes: Sizes, results: Results) -> str:
    def version(program: object, word: int) -> str:
        return subprocess.check_output([str(program), "--version"], text=True).split()[word]

    measured = {name.split(".")[0] for name in results.rounds}
    software = [f"Python {platform.python_version()}"]
    if measured - {"restate", "dbos"}:
        server = "redis-server" if shutil.which("redis-server") else "valkey-server"
        software.append(f"{server} {version(server, 2).removeprefix('v=')}, appendfsync {options.fsync}")
    if "restate" in measured:
        software += [install.RESTATE_SERVER, install.RESTATE_SDK]
    if "dbos" in measured:
        software += [install.DBOS, f"PostgreSQL {version(install.postgres_bin() / 'postgres', 2)}"]
    taken = sorted({len(values) for values in results.rounds.values()}) or [0]
    samples = (
        "" if options.set in ("sizes", "archive") else f", each with {sizes.samples} samples per latency"
    )
    return (
        f"Rounds per figure: {' or '.join(map(str, taken))}{samples}. "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB; {'; '.join(software)}."
    )


def main() -> int:
    options, results = _options(), Results()
    sizes = QUICK if options.quick else Sizes()
    unwind_on_signals()
    status = 0
    try:
        if options.set == "growth":
            from bench import growth  # Loads the engine, which the comparison leaves to its clients.

            uvloop.run(growth.measure(options, sizes, results))
        elif options.set == "sizes":
            from bench import sizes as large_values

            uvloop.run(large_values.measure(options, results))
        elif options.set == "archive":
            from bench import archive

            uvloop.run(archive.measure(options, results))
        elif options.set == "streams":
            from bench import streams

            uvloop.run(streams.measure(options, sizes, results))
        else:
            compare.measure(options, sizes, results)
    except KeyboardInterrupt:
        results.fail("the rest (interrupted)")
        status = 130
    except BenchError as error:
        print(f"error: {error}", file=sys.stderr)
        results.fail("the rest")
    if options.set == "compare":
        print(compare.table(results))
    elif options.set == "streams":
        print(streams.table(results))
    elif options.set == "archive":
        from bench import archive

        print(archive.table(options, results))
    else:
        print((growth_table if options.set == "growth" else sizes_table).table(options, results))
    conditions = _conditions(options, sizes, results)
    print(f"\n{conditions}")
    if results.failures:
        print(f"\nIncomplete. Failed: {', '.join(results.failures)}.")
    elif options.chart:
        options.chart.write_text(chart.draw(results))
    if options.json:
        record = {
            "conditions": conditions,
            "sizes": asdict(sizes),
            "medians": {name: results.median(name) for name in results.rounds},
            "rounds": results.rounds,
            "failures": results.failures,
        }
        options.json.write_text(json.dumps(record, indent=2) + "\n")
    return status or int(bool(results.failures))


if __name__ == "__main__":
    sys.exit(main())
