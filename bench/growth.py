"""rdurable alone: what grows with size, and what other conditions cost.

Each item has servers of its own. Where a small and a large case are compared, each has its own
Redis and the rounds alternate between them, so that a drifting machine affects both alike.
Crowd, waiters, buffered, replay, fan-out and profile give medians of rounds; the rest are measured once.
Everything is created through the public API. Automatic AOF rewrites are off, because one set
off by filling a server would run on into the measurement.
"""

import asyncio
import statistics
import time
import traceback
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

import rdurable
import rdurable.testing
from bench import servers, workloads
from bench.costs import cost_of_a_run, cost_of_a_signal, cost_of_an_fsync
from bench.delay import delayed
from bench.engines import floor
from bench.engines.rdurable import EVENT, Client, Counter, increment
from bench.results import Results
from bench.rig import Setup, new_key
from bench.workloads import IDLE, Figures, Sizes, expect, percentiles, repeat, signal_latency

Measure = Callable[[Client, Sizes], Awaitable[Figures]]

FILL_LANES = 512
TIMEOUT = 120  # Seconds for one measurement. Filling a server gets as long as its size needs.


@dataclass
class Lab:
    """What an item is given. Its servers stop when it ends."""

    options: Namespace
    sizes: Sizes
    results: Results
    stack: ExitStack

    def server(self) -> Setup:
        server = servers.redis(
            self.options.data_dir, self.options.fsync, "--auto-aof-rewrite-percentage", "0"
        )
        return Setup(self.stack.enter_context(server))

    def scaled(self, count: int) -> int:
        return count // 10 if self.options.quick else count

    @asynccontextmanager
    async def rig(self, setup: Setup, size: int = 0) -> AsyncIterator[Client]:
        async with asyncio.timeout(TIMEOUT + size / 500), Client.open(setup) as rig:
            yield rig

    async def once(self, case: str, setup: Setup, **measures: Measure) -> None:
        async with self.rig(setup) as rig:
            for name, measure in measures.items():
                self.results.add(f"{case}.{name}", await measure(rig, self.sizes))

    async def alternate(self, setups: dict[str, Setup], **measures: Measure) -> None:
        for _ in range(self.options.rounds):
            for case, setup in setups.items():
                await self.once(case, setup, **measures)
            setups = dict(reversed(setups.items()))


async def crowd(lab: Lab) -> None:
    """Warm signals and throughput in a namespace full of parked runs, and in an empty one."""
    setups, count = {"empty": lab.server(), "crowded": lab.server()}, lab.options.parked_runs
    async with lab.rig(replace(setups["crowded"], parked=True), count) as rig:
        began, parts = time.monotonic(), max(1, count // 100_000)
        for part in range(parts):
            await workloads.fill(rig, (count + part) // parts, lanes=FILL_LANES)
            lab.results.say(f"parked {(part + 1) / parts:.0%} of {count:,} runs")
        filled = {"seconds": time.monotonic() - began, "mb": await rig.stored_bytes() / 1e6}
        lab.results.add("crowded.fill", filled)
    await lab.alternate(setups, warm=signal_latency, throughput=workloads.throughput)


async def _publish(rig: Client, key: str) -> int:
    sent = time.monotonic_ns()
    await rig.engine.publish_event(EVENT, {"id": key})
    return sent


async def waiters(lab: Lab) -> None:
    """From a publish to the one workflow that it matches, beside parked waiters of that event."""
    setups = {"few": lab.server(), "many": lab.server()}
    for setup, count in zip(setups.values(), (100, lab.options.bystanders), strict=True):
        async with lab.rig(replace(setup, parked=True), count) as rig:
            await workloads.fill(rig, count, "wait_event", FILL_LANES)

    async def publish(rig: Client, sizes: Sizes) -> Figures:
        return await signal_latency(rig, sizes, "wait_event", partial(_publish, rig))

    await lab.alternate(setups, publish=publish)


async def buffered(lab: Lab) -> None:
    """The time in a wait whose event is already buffered, behind others that do not match.

    The first wait indexes the buffer; it belongs to the warm-up.
    """

    async def clutter(setup: Setup, count: int) -> None:
        async with lab.rig(setup, count) as rig:
            await repeat(lambda: _publish(rig, new_key()), count, FILL_LANES)

    async def take(rig: Client, sizes: Sizes) -> Figures:
        samples = []
        for _ in range(20 + sizes.samples):
            await _publish(rig, key := new_key())
            await asyncio.sleep(IDLE)
            await rig.run("take_event", key)
            woke = await rig.reports.take(f"woke {key}")
            samples.append(woke["at"] - woke["began"])
        return percentiles(samples[20:])

    setups = {"few": lab.server(), "many": lab.server()}
    await clutter(setups["few"], 100)
    await clutter(setups["many"], lab.options.bystanders)
    await lab.alternate(setups, take=take)


async def replay(lab: Lab) -> None:
    """Entries per second when the exported journal of a run of sequential steps is replayed."""
    reached: list[int] = []

    @rdurable.workflow(name="steps")
    async def witness(ctx: rdurable.Context, count: int) -> int:
        n = 0
        for _ in range(count):
            n = await ctx.step(increment, n)
        reached.append(n)
        return n

    for case, count in (("short", lab.scaled(1000)), ("long", lab.scaled(10_000))):
        async with lab.rig(lab.server()) as rig:
            handle = await rig.start("steps", count)
            await handle.result()
            exported = await handle.export()
        await asyncio.to_thread(rdurable.testing.replay, witness, exported)  # Warm-up.
        for _ in range(lab.options.rounds):
            reached.clear()
            began = time.monotonic()
            await asyncio.to_thread(rdurable.testing.replay, witness, exported)
            took = time.monotonic() - began
            expect(reached, [count], "the step that replay reached")
            lab.results.add(f"{case}.replay", {"rate": count / took})


async def load(lab: Lab) -> None:
    """Warm signals while the same client and worker keep 8, then 64, three-step runs in flight."""

    async def loaded(lanes: int, rig: Client, sizes: Sizes) -> Figures:
        began = time.monotonic()
        sampling = asyncio.create_task(signal_latency(rig, sizes))
        ended = await workloads.keep_busy(rig, sampling.done, lanes)
        return await sampling | {"rate": len(ended) / (time.monotonic() - began)}

    await lab.once("load", lab.server(), light=partial(loaded, 8), full=partial(loaded, 64))


async def sync(lab: Lab) -> None:
    """Warm signals sent through `engine.sync` from a plain thread, beside the async client's."""

    async def blocking(rig: Client, sizes: Sizes) -> Figures:
        def send(token: str) -> int:
            sent = time.monotonic_ns()
            rig.engine.sync.signal(token)
            return sent

        return await signal_latency(rig, sizes, send=partial(asyncio.to_thread, send))

    await lab.once("sync", lab.server(), blocking=blocking, awaited=signal_latency)


async def delay(lab: Lab) -> None:
    """Client and worker both reach Redis through a proxy that adds 1 ms to a round trip."""
    setup = Setup(lab.stack.enter_context(delayed(lab.server().address)))

    async def ping(rig: Client, sizes: Sizes) -> Figures:
        samples = []
        for _ in range(100):
            began = time.monotonic_ns()
            await rig.redis.ping()
            samples.append(time.monotonic_ns() - began)
        return percentiles(samples)

    async with asyncio.timeout(TIMEOUT), floor.Client.open(setup) as rig:
        lab.results.add("delay.floor", await signal_latency(rig, lab.sizes))
    await lab.once("delay", setup, ping=ping, warm=signal_latency, throughput=workloads.throughput)


async def idle(lab: Lab) -> None:
    """Processor time of a worker with nothing to do, over 10 s, as a share of one core."""
    async with lab.rig(lab.server()) as rig:
        await asyncio.sleep(1)
        rig.worker.cpu_percent()
        await asyncio.sleep(lab.scaled(10))
        lab.results.add("idle.worker", {"percent": rig.worker.cpu_percent()})


async def profile(lab: Lab) -> None:
    """Where the time of a run and of a warm signal goes."""
    await lab.alternate({"profile": lab.server()}, run=cost_of_a_run, signal=cost_of_a_signal)
    for _ in range(lab.options.rounds):
        lab.results.add("profile.fsync", cost_of_an_fsync(lab.options.data_dir, lab.sizes))


async def fan_out(lab: Lab) -> None:
    """Start to result of a `map` over one-step children, per child."""

    async def per_child(count: int, rig: Client, sizes: Sizes) -> Figures:
        await rig.run("fan_out", 100)
        began = time.monotonic()
        expect(await rig.run("fan_out", count), count, "the sum of the children")
        return {"us": (time.monotonic() - began) / count * 1e6}

    small, large = (partial(per_child, lab.scaled(count)) for count in (1000, 10_000))
    await lab.alternate({"map": lab.server()}, small=small, large=large)


async def rate_limit(lab: Lab) -> None:
    """Start to result of a `map` of steps held to 2,000 a second, per item, and one-step runs meanwhile."""

    async def per_item(count: int, rig: Client, sizes: Sizes) -> Figures:
        began, others = time.monotonic(), []
        mapping = asyncio.create_task(rig.run("throttled", count))
        while not mapping.done():
            sent = time.monotonic_ns()
            await rig.run("steps", 1)
            others.append(time.monotonic_ns() - sent)
            await asyncio.wait([mapping], timeout=0.02)
        expect(mapping.result(), count, "the sum of the items")
        return {"us": (time.monotonic() - began) / count * 1e6} | percentiles(others)

    small, large = (partial(per_item, lab.scaled(count)) for count in (5000, 50_000))
    await lab.once("limited", lab.server(), small=small, large=large)


async def entity(lab: Lab) -> None:
    """Calls to one entity: the median of the 100 that end at its 100th and at its 50,000th.

    The operations between are made 64 at a time. Bounded history rises and falls, so storage
    (MEMORY USAGE over all keys) is read at 20 points, and the peaks of the halves are compared.
    """
    total, stored = lab.scaled(50_000), []
    async with lab.rig(lab.server(), total) as rig:

        async def calls(key: str, first: int) -> Figures:
            samples = []
            for n in range(first, first + 100):
                await asyncio.sleep(IDLE)
                began = time.monotonic_ns()
                expect(await rig.engine.entity(Counter, key).call("add", 1), n, "the count")
                samples.append(time.monotonic_ns() - began)
            return {"p50": statistics.median(samples) / 1e6}

        await calls("warm-up", 1)
        lab.results.add("young.entity", await calls("aged", 1))
        add = partial(rig.engine.entity(Counter, "aged").call, "add", 1)
        for _ in range(20):
            await repeat(add, (total - 200) // 20)
            usage = rig.redis.pipeline(transaction=False)
            for name in await rig.redis.keys():
                usage.memory_usage(name, samples=0)
            stored.append(sum(size or 0 for size in await usage.execute()) / 1000)
        lab.results.add("old.entity", await calls("aged", total - 99))
        lab.results.add("young.entity", {"kb": max(stored[:10])})
        lab.results.add("old.entity", {"kb": max(stored[10:])})


async def measure(options: Namespace, sizes: Sizes, results: Results) -> None:
    for name in options.items:
        try:
            with ExitStack() as stack:
                await globals()[name.replace("-", "_")](Lab(options, sizes, results, stack))
        except Exception:  # The other items are still worth having.
            traceback.print_exc()
            results.fail(name)
