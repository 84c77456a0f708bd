"""Runs a mixed load through faults, then checks the ledger and audits the store. See docs/chaos.md."""

import argparse
import asyncio
import random
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import rdurable
from rdurable.client.doctor import audit

from . import ledger
from .breaks import BREAKS
from .cluster_rig import CLUSTER_FAULTS, ClusterRig
from .parcels import LIMIT
from .rig import FAULTS, PARTITION_FAULTS, Rig

AT_ONCE = 4  # faults
AUDIT_EVERY = 3  # seconds


def parse():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--signals", type=int, default=1_000_000, help="send at least this many")
    parser.add_argument("--faults", type=int, default=500, help="spread this many over the signals")
    parser.add_argument("--streams", type=int, default=60, help="how many each sender keeps going")
    parser.add_argument("--largest", type=int, default=LIMIT, help="the most bytes in one value")
    parser.add_argument("--seed", type=int, default=1, help="chooses the load and the faults")
    parser.add_argument("--cluster", action="store_true", help="use three primaries, each with a replica")
    parser.add_argument("--partitions", type=int, help="by default 6 on a Cluster, and otherwise 1")
    parser.add_argument("--only", nargs="+", metavar="FAULT", help=", ".join(FAULTS | CLUSTER_FAULTS))
    parser.add_argument("--patience", type=float, default=60, help="seconds without progress that mean stuck")
    parser.add_argument("--break", dest="broken", choices=BREAKS, help="plant this bug, and expect it found")
    options = parser.parse_args()
    if min(options.signals, options.streams) < 1 or options.faults < 0 or options.patience <= 0:
        parser.error("--signals, --streams and --patience must be over 0, and --faults at least 0")
    if not 100 <= options.largest <= LIMIT:
        parser.error(f"--largest must be from 100 to {LIMIT}")
    options.broken = BREAKS.get(options.broken)
    between_partitions = options.broken and options.broken.between_partitions
    if options.partitions is None:
        options.partitions = 6 if options.cluster else 3 if between_partitions else 1
    least = 2 if options.cluster or between_partitions else 1
    if not least <= options.partitions <= 256:
        parser.error(f"--partitions must be from {least} to 256")
    on_one_server = FAULTS | PARTITION_FAULTS if options.partitions > 1 else FAULTS
    options.weights = CLUSTER_FAULTS if options.cluster else on_one_server
    options.only = options.only or (options.broken and options.broken.faults) or list(options.weights)
    if unknown := [name for name in options.only if name not in options.weights]:
        parser.error(f"this round cannot have {', '.join(unknown)}. It can have {', '.join(options.weights)}")
    return options


def schedule(options, choices):
    """The faults' names. Every kind has its turn before any repeats, and then they go by weight."""
    names = options.only
    yield from choices.sample(names, len(names))
    while True:
        yield from choices.choices(names, [options.weights[name] for name in names])


def caught(directory, broken):
    _, violations = ledger.check(ledger.read(directory), finished=False)
    return broken.violation in dict(violations)


async def conduct(rig, options, began):
    """Keep the faults in step with the signals, until the senders have ended or nothing moves.

    Gives False if the round was cut short because its break had been caught.
    """
    names, active = schedule(options, random.Random(options.seed)), set()
    at_once = 1 if options.broken else AT_ONCE  # with every worker frozen, none would take over
    finished, last, moved, reported, checked = True, None, began, began, began
    while any(node.process.is_alive() for node in rig.senders) and not rig.crashed():
        for task in [task for task in active if task.done()]:
            active.remove(task)
            task.result()
        signals, streams = progress = [sum(counts) for counts in zip(*rig.progress, strict=True)]
        now, faults = time.monotonic(), rig.done.total()
        if signals >= options.signals and faults >= options.faults:
            rig.ending.value = True
        if options.broken and now - checked > 0.5:
            if caught(rig.directory, options.broken):
                finished = False
                break
            checked = time.monotonic()
        # They are all due by nine tenths of the way, so that the load need not go on for their sake.
        due = min(options.faults, int(options.faults * signals / (0.9 * options.signals)))
        if not rig.ending.value and faults + len(active) < due and len(active) < at_once:
            active.add(asyncio.create_task(rig.inflict(next(names))))
        if progress != last:
            last, moved = progress, now
        elif now - moved > options.patience:
            rig.problems.append(("stuck", f"nothing has moved for {options.patience:g} s"))
            break
        if now - reported > 5:
            reported = now
            print(
                f"{now - began:4.0f} s: {signals:,} signals, {streams:,} streams, {faults} faults", flush=True
            )
        await asyncio.sleep(0.01)
    rig.ending.value = True
    await asyncio.gather(*active)
    return finished


async def keep_auditing(rig):
    """The rules for the backlog have something to check only while there is one."""
    async with rdurable.Engine(rig.server.url, partitions=None) as engine:
        while not rig.ending.value:
            with suppress(rdurable.StoreUnavailableError):
                found = await audit(engine)  # a partition may well be down
                rig.problems += [("audit", each.message) for each in found if each.topic != "partitions"]
            await asyncio.sleep(AUDIT_EVERY)


async def inspect_store(url):
    """Give the violations that only Redis can show."""
    async with rdurable.Engine(url, partitions=None) as engine:
        violations = [("audit", finding.message) for finding in await audit(engine)]
        for status in ("pending", "running", "suspended", "paused", "failed"):
            for run in (await engine.list_runs(status=status, limit=200)).runs:
                if not run.workflow.startswith("entity:") or status in ("paused", "failed"):
                    violations.append(("stuck", f"run {run.id} is {status}: {run.summary}"))
        return violations


def inspect_processes(rig):
    yield from rig.problems
    for process in rig.crashed():
        yield "crashed", f"process {process.pid} exited with {process.exitcode}"
    log = (rig.directory / "processes.log").read_text(errors="replace")
    for line in re.findall(r"^.* ERROR .*|^Process .*:$", log, re.MULTILINE):
        yield "logged an error", line[:300]


async def run_round(options, directory):
    began = time.monotonic()
    kind = ClusterRig if options.cluster else Rig
    with kind(directory, random.Random(options.seed), options.broken, options.partitions) as rig:
        rig.start(options.streams, options.largest, options.seed)
        auditing = asyncio.create_task(keep_auditing(rig))
        finished = await conduct(rig, options, began)
        auditing.cancel()
        with suppress(asyncio.CancelledError):
            await auditing
        seconds = time.monotonic() - began
        found = [*await inspect_store(rig.server.url), *inspect_processes(rig)] if finished else []
    counts, violations = ledger.check(ledger.read(directory), finished)
    violations += found

    kinds = Counter()
    for kind, description in violations:
        kinds[kind] += 1
        if kinds[kind] <= 5:
            print(f"{kind}: {description}")
    faults = ", ".join(f"{count} {name}" for name, count in sorted(rig.done.items()))
    print(f"faults: {rig.done.total()} ({faults or 'none'})")
    print(
        f"load: {counts['signals']:,} signals, {counts['events']:,} events, "
        f"{counts['operations']:,} entity operations, {counts['steps']:,} steps, "
        f"{counts['chunks']:,} chunks\n"
        f"requests: {counts['requests']:,} answered\n"
        f"values: {counts['values']:,} of {counts['smallest']:,} to {counts['largest']:,} bytes, "
        f"{counts['bytes'] / 1e6:,.0f} MB in all\n"
        f"limits: {counts['held']:,} slots were held\n"
        f"turns: {counts['overtaken']:,} runs of a flood were overtaken by another key's\n"
        f"allowed: {counts['unsure']:,} sends unacknowledged, "
        f"{counts['repeated']:,} unrecorded steps repeated, {counts['late']:,} begun late by a former owner\n"
        f"time: {seconds:.0f} s, {counts['longest']:.0f} s for the longest stream\n"
        f"violations: {', '.join(f'{count:,} {kind}' for kind, count in kinds.items()) or 'none'}"
    )
    return kinds


def main():
    options = parse()
    if broken := options.broken:
        broken.apply()  # fails here if the script has changed under it
    directory = Path(tempfile.mkdtemp(prefix="rdurable-chaos-"))
    kinds = asyncio.run(run_round(options, directory))
    kept = "The ledger and the log" if options.cluster else "The ledger, the log and Redis's data"
    evidence = f"{kept} are in {directory}"
    if broken and broken.violation not in kinds:
        sys.exit(f"The break went unnoticed: nothing was found to be {broken.violation!r}. {evidence}")
    if kinds and not broken:
        sys.exit(f"The round failed. {evidence}")
    print("The break was caught." if broken else "The round passed.")
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
