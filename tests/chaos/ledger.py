"""What senders, steps and workflow code saw, kept in files so that it owes nothing to Redis.

A stream is a token, an event or an entity that a few writers send numbered items to. Each process
appends lines of JSON to its own file:

    ["opened", stream, time]
    ["sent", stream, writer, count, unsure]    items 0 to count - 1 were acknowledged, but for the unsure
    ["took", stream, reader, position, items]  a reader's items from that position on, as [writer, number]
    ["ran", step, execution]                   a step's body began
    ["held", limit, concurrency, step, execution, time]
                                               that execution, under that limit, was still running then
    ["replied", stream, item, reply]           a caller got this reply, as [item, position], to that request
    ["saw", step, execution, time]             workflow code was given the result of that execution
    ["told", place, time]                      what `ctx.now()` gave at that place in a run
    ["packed", name, size, digest]             a value was made, to be sent
    ["unpacked", name, size, digest]           that value arrived, or was replayed
    ["turns", stream, queued, began, flood]    by Redis's clock, when one key's run queued and began, and when
                                               each of the runs began that another key had queued before it
    ["ended", run, error]                      a run ended in a way that it should not have
    ["closed", stream, time]                   every run of the stream has ended

An execution is named by two times: when workflow code asked for the step, and when its body began.
"""

import os
import time
from collections import Counter, defaultdict
from itertools import pairwise

from pydantic_core import from_json, to_json

now = time.monotonic_ns  # one clock for all processes
_file = None


def begin(directory, role):
    global _file
    _file = os.open(directory / f"{role}-{os.getpid()}.ledger", os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def write(*line):
    # One unbuffered write, which outlives a SIGKILL. The semicolon tells a whole line from a torn one.
    os.write(_file, b"\n%b;" % to_json(line))


def read(directory):
    # Senders sort before workers, so even during a round a closed stream comes with all that was taken.
    for path in sorted(directory.glob("*.ledger")):
        for line in path.read_bytes().splitlines():
            if line.endswith(b";"):
                yield from_json(line[:-1])


def check(lines, finished=True):
    """Give the counts, and the violations as (kind, description)."""
    kinds = defaultdict(list)
    for kind, *rest in lines:
        kinds[kind].append(rest)
    opened, closed = dict(kinds["opened"]), dict(kinds["closed"])
    counts = Counter(longest=max((closed[stream] - opened[stream] for stream in closed), default=0) / 1e9)
    violations = [
        *_check_streams(kinds["sent"], kinds["took"], closed, counts),
        *_check_replies(kinds["replied"], kinds["took"], closed),
        *_check_steps(kinds["ran"], kinds["saw"], counts),
        *_check_limits(kinds["held"], kinds["saw"], counts),
        *_check_times(kinds["told"]),
        *_check_values(kinds["packed"], kinds["unpacked"], closed, counts),
        *_check_turns(kinds["turns"], counts),
        *(("ended badly", f"run {run}: {error}") for run, error in kinds["ended"]),
        *(
            ("stuck", f"a run of {stream} never ended")
            for stream in opened
            if finished and stream not in closed
        ),
    ]
    return counts, violations


def _check_streams(sent, took, closed, counts):
    readers = defaultdict(lambda: defaultdict(dict))
    for stream, reader, position, items in took:
        places = readers[stream][reader]
        for place, item in enumerate(map(tuple, items), position):
            if places.setdefault(place, item) != item:
                yield "replayed differently", f"{stream}: item {place} was both {places[place]} and {item}"
    writers = defaultdict(list)
    for stream, *writer in sent:
        writers[stream].append(writer)
    for stream, its_writers in writers.items():
        orders = [[places[place] for place in sorted(places)] for places in readers.pop(stream, {}).values()]
        times = Counter(item for order in orders for item in order)
        for writer, count, unsure in its_writers:
            counts[stream.partition("-")[0]] += count - len(unsure)
            counts["unsure"] += len(unsure)
            lost = [n for n in range(count) if not times[writer, n] and n not in unsure]
            if lost and stream in closed:
                yield "lost", f"{stream}: writer {writer}'s {lost[:10]}"
            if doubled := [n for n in range(count) if times[writer, n] > 1]:
                yield "doubled", f"{stream}: writer {writer}'s {doubled[:10]}"
            for order in orders:
                numbers = [n for by, n in order if by == writer]
                if swaps := [pair for pair in pairwise(numbers) if pair[0] > pair[1]]:
                    yield "reordered", f"{stream}: writer {writer}'s {swaps[:10]}"


def _check_replies(replied, took, closed):
    taken = {(stream, position): items for stream, _, position, items in took}
    for stream, item, (named, position) in replied:
        if named != item or (stream in closed and taken.get((stream, position)) != [item]):
            yield "wrong reply", f"{stream}: the caller of {item} was told of {named} at place {position}"


def _check_limits(held, saw, counts):
    """A former owner may run on without its slots. One whose result was recorded had them throughout."""
    recorded = {(step, *execution) for step, execution, _ in saw}
    spans = defaultdict(dict)
    for limit, concurrency, step, (asked, began), until in held:
        if (step, asked, began) in recorded:
            spans[limit, concurrency][step, began] = until
    for (limit, concurrency), ends in spans.items():
        counts["held"] += len(ends)
        running = []
        for (step, began), until in sorted(ends.items(), key=lambda span: span[0][1]):
            running = [end for end in running if end > began] + [until]
            if len(running) > concurrency:
                yield (
                    "over limit",
                    f"{step} made {len(running)} steps under {limit}, which allows {concurrency}",
                )


def _check_times(told):
    first = {}
    for place, moment in told:
        if first.setdefault(place, moment) != moment:
            yield "replayed differently", f"{place}: the time was both {first[place]} and {moment}"


def _check_values(packed, unpacked, closed, counts):
    made = {name: (size, digest) for name, size, digest in packed}
    for name, size, digest in unpacked:
        # During a round, a value can arrive between the reading of one file and the next.
        if (name in made or name.partition("/")[0] in closed) and made.get(name) != (size, digest):
            yield "corrupted", f"{name} left as {made.get(name)} and arrived as {(size, digest)}"
    arrived = {name: size for name, size, _ in unpacked}
    for name in made.keys() - arrived.keys():
        if name.partition("/")[0] in closed:
            yield "lost", f"the value {name}"
    sizes = arrived.values()
    counts.update(
        values=len(sizes), bytes=sum(sizes), smallest=min(sizes, default=0), largest=max(sizes, default=0)
    )


def _check_turns(turns, counts):
    for stream, queued, began, flood in turns:
        counts["overtaken"] += sum(moment > began for moment in flood)
        # The flood has one turn in the round that had begun, and one in the round that the late run joins.
        if (ahead := sum(queued < moment < began for moment in flood)) > 2:
            yield "unfair", f"{stream}: a run waited while {ahead} of another key's began"


def _check_steps(ran, saw, counts):
    executions, results, known = defaultdict(list), defaultdict(set), {}
    for step, execution in ran:
        executions[step].append(tuple(execution))
    for step, execution, at in saw:
        results[step].add(tuple(execution))
        known[step] = min(at, known.get(step, at))
    counts["steps"] = len(results)
    for step, (result, *others) in results.items():
        if others:
            yield "two results", f"{step} gave workflow code both {result} and {others[0]}"
        for execution in set(executions[step]) - results[step]:
            if execution > result:
                # Whoever asks later is a later owner. Either it ran a recorded step, or a stale write won.
                yield "ran again", f"{step} has the result of {result}, and yet ran as {execution}"
            else:
                # A worker can be frozen between the check of its lease and the body's first line.
                counts["late" if execution[1] > known[step] else "repeated"] += 1
