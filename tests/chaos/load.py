"""The processes of a round: workers, and senders that each keep many streams going."""

import asyncio
import itertools
import logging
import multiprocessing
import os
import random
from contextlib import contextmanager, suppress
from signal import SIGKILL
from zlib import crc32

import rdurable
from rdurable.store.batcher import Batcher

from . import clerks, ledger, narrators, parcels, tenants
from .flows import END, LEASE, WORKFLOWS, Shelf, parent, plodder, reader, sprinter

SETTINGS = {
    "lease": f"{LEASE}s",
    "request_timeout": "2s",
    "dedupe_window": "1m",
    "max_crashes": 10_000,  # no run is to blame for these
}
PLODDERS = 4  # at a time, for each sender
STYLES = {"plain": 8, "timeout": 4, "race": 3, "greedy": 3}


def run(role, directory, url, settings, broken, *args):
    """The entry point of each process."""
    log = os.open(directory / "processes.log", os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 2)
    logging.basicConfig(format="%(asctime)s %(process)d %(levelname)s %(message)s")
    ledger.begin(directory, role.__name__)
    SETTINGS.update(settings)
    if broken:
        broken.install()

    async def main():
        asyncio.get_running_loop().add_reader(multiprocessing.parent_process().sentinel, os._exit, 1)
        await role(url, *args)

    asyncio.run(main())


def die_before_acknowledging(doomed):
    call = Batcher.call

    def call_or_die(batcher, *op):
        if doomed.value and op[0] == "collect" and op[2]:
            os.kill(os.getpid(), SIGKILL)
        return call(batcher, *op)

    Batcher.call = call_or_die


async def work(url, keep_warm, room, doomed):
    die_before_acknowledging(doomed)
    workflows = [*WORKFLOWS, *clerks.WORKFLOWS, tenants.tenant]
    engine = rdurable.Engine(url, workflows, keep_warm=keep_warm, **SETTINGS)
    options = {"drain_timeout": "200ms", "interval": "250ms"}

    async def serve():
        async with engine.worker(queues=tenants.QUEUE, concurrency=tenants.SLOTS, threads=1, **options):
            await engine.worker(queues="default", **room, **options).run()

    await surely(serve)


async def send(url, name, streams, largest, progress, ending):
    async with rdurable.Engine(url, **SETTINGS) as engine:
        sender = Sender(engine, largest, progress, ending)
        await asyncio.gather(
            *(sender.keep_going(name, lane) for lane in range(streams)),
            sender.sprint(name),
            *(sender.plod(f"{name}.{lane}") for lane in range(PLODDERS)),
        )


async def surely(request):
    """Repeat a request that is safe to repeat until Redis answers."""
    while True:
        with suppress(rdurable.StoreUnavailableError):
            return await request()
        await asyncio.sleep(0.05)


@contextmanager
def opened(stream):
    ledger.write("opened", stream, ledger.now())
    yield
    ledger.write("closed", stream, ledger.now())


class Sender:
    def __init__(self, engine, largest, progress, ending):
        self.engine = engine
        self.largest = largest  # bytes in one value
        self.progress = progress  # shared: [signals acknowledged, streams closed]
        self.ending = ending  # shared: true once no more items are wanted

    def numbers(self):
        return itertools.takewhile(lambda _: not self.ending.value, itertools.count())

    async def keep_going(self, name, index):
        lane = f"{name}.{index}"
        choices = random.Random(lane)
        kinds = [
            self.signals,
            self.events,
            self.children,
            self.operations,
            self.values,
            self.requests,
            self.chunks,
            self.turns,
        ]
        for number in self.numbers():
            (kind,) = choices.choices(kinds, [30, 2, 3, 1, 2, 2, 2, 1])
            if number == 0 and index < len(kinds):  # so that even a short round has every kind
                kind = kinds[index]
            stream = f"{'signals' if kind == self.children else kind.__name__}-{lane}.{number}"
            with opened(stream):
                await kind(stream, random.Random(stream))
            self.progress[1] += 1

    async def plod(self, lane):
        choices = random.Random(lane)
        for number in self.numbers():
            with opened(stream := f"slow-{lane}.{number}"):
                await self.finish(await self.start(plodder, choices.uniform(1, 1.5) * LEASE, stream))

    async def sprint(self, lane):
        """Have pauses and a cancellation race with the results of quick steps."""
        engine, choices = self.engine, random.Random(lane)
        for number in self.numbers():
            with opened(stream := f"sprint-{lane}.{number}"):
                run = await self.start(sprinter, None, stream)
                for steer in [engine.pause, engine.resume] * choices.randint(0, 2) + [engine.cancel]:
                    await asyncio.sleep(choices.uniform(0, 0.05))
                    with suppress(rdurable.RunStateError, rdurable.RunClosedError):  # an earlier try did it
                        await surely(lambda steer=steer, run=run: steer(run.id))
                while (status := (await surely(run.info)).status) in ("pending", "running"):
                    await asyncio.sleep(0.05)
                if status == "suspended":
                    ledger.write("ended", run.id, "it went on to wait, although it was cancelled")
                    await surely(lambda run=run: engine.cancel(run.id, force=True))
                await self.finish(run, rdurable.RunCancelledError)

    async def write(self, stream, writer, count, choices, send, ids=True):
        """Send items one after another: with an id until acknowledged, or without one and only once."""
        with_ids, gap, unsure = ids and choices.random() < 0.1, choices.choice([0, 0, 0, 0.05]), []
        for number in range(count):
            if self.ending.value:
                count = number
                break
            if gap:  # so that waits are open, and signals meet their deadlines
                await asyncio.sleep(choices.uniform(0, gap))
            if with_ids:
                await surely(lambda n=number: send([writer, n], id=f"{stream}.{writer}.{n}"))
            else:
                try:
                    await send([writer, number])
                except rdurable.StoreUnavailableError:
                    unsure.append(number)
                    continue
            self.progress[0] += stream.startswith("signals")
        ledger.write("sent", stream, writer, count, unsure)

    async def start(self, workflow, input, run_id):
        """Each stream is a fair key, and one in four has a higher priority."""
        stream = run_id.partition("/")[0]
        options = {"run_id": run_id, "fair_key": stream, "priority": int(crc32(stream.encode()) % 4 == 0)}
        return await surely(lambda: self.engine.start(workflow, input, **options))

    async def finish(self, run, *expected, check=lambda result: None):
        try:
            check(await surely(run.result))
        except expected:
            pass
        except rdurable.RDurableError as error:
            return ledger.write("ended", run.id, repr(error))
        with suppress(rdurable.RunNotFoundError):  # an earlier try deleted it
            await surely(lambda: self.engine.delete(run.id))

    async def end(self, stream, readers):
        for run in readers:
            await surely(lambda run=run: self.engine.signal(stream, END, id=run.id))
        await asyncio.gather(*map(self.finish, readers))

    async def signals(self, stream, choices):
        """A few writers and a reader, which may have a rival, be paused, or be cancelled and replaced."""
        engine, counts = self.engine, [choices.randint(10, 100) for _ in range(choices.randint(1, 4))]
        (style,) = choices.choices(list(STYLES), STYLES.values())
        (twist,) = choices.choices([None, "rival", "pause", "cancel"], [7, 1, 1, 1])
        # Beside a rival, a signal that is given back may rightly come after a later one.
        job = {"stream": stream, "style": "timeout" if twist == "rival" else style}
        # What a cancelled reader gives back is ahead of its successor's wait only if they share a partition.
        tag = f"{{{stream}/readers}}" if twist == "cancel" else ""
        readers = [await self.start(reader, job, f"{stream}/first{tag}")]

        async def interfere(run_id, delay):
            await asyncio.sleep(delay)
            if twist == "pause":
                for steer in (engine.pause, engine.resume):
                    with suppress(rdurable.RunStateError):  # an earlier try did it
                        await surely(lambda steer=steer: steer(run_id))
                    await asyncio.sleep(delay)
                return
            if twist == "cancel":
                with suppress(rdurable.RunClosedError):
                    await surely(lambda: engine.cancel(run_id))
                await self.finish(readers.pop(), rdurable.RunCancelledError)
            # A successor carries on the first reader's line, so the order is checked across the two.
            place = {"position": 1_000_000} if twist == "cancel" else {"reader": 1}
            readers.append(await self.start(reader, {**job, **place}, f"{stream}/second{tag}"))

        def signal(item, id=None):
            return engine.signal(stream, item, id)

        await asyncio.gather(
            *(self.write(stream, writer, count, choices, signal) for writer, count in enumerate(counts)),
            *([interfere(readers[0].id, choices.uniform(0, 0.5))] if twist else []),
        )
        await self.end(stream, readers)

    async def events(self, stream, choices):
        def publish(item, id=None):
            return self.engine.publish_event("item", {"stream": stream, "item": item}, id)

        run = await self.start(reader, {"stream": stream, "style": "event"}, f"{stream}/first")
        await asyncio.gather(*(self.write(stream, writer, 30, choices, publish) for writer in range(2)))
        await surely(lambda: publish(END, run.id))
        await self.finish(run)

    async def children(self, stream, choices):
        """The writers are child runs."""
        jobs = [{"stream": stream, "writer": writer, "count": 8} for writer in range(choices.randint(2, 5))]
        run = await self.start(reader, {"stream": stream, "style": "timeout"}, f"{stream}/first")
        await self.finish(await self.start(parent, jobs, f"{stream}/parent"))
        for job in jobs:
            ledger.write("sent", stream, job["writer"], job["count"], [])
            self.progress[0] += job["count"]
        await self.end(stream, [run])

    async def values(self, stream, choices):
        """One value of any size by each way into a run, and one out of it."""
        engine, run_id = self.engine, f"{stream}/{self.largest}"
        run = await self.start(parcels.courier, parcels.pack(run_id, "input"), run_id)
        signal = parcels.pack(run_id, "signal")
        wrapping = len(f'{{"run":"{run_id}","value":}}')
        event = {"run": run_id, "value": parcels.pack(run_id, "event", wrapping)}
        await asyncio.sleep(choices.choice([0, 0.2]))  # so that some are buffered, and some wake the run
        await surely(lambda: engine.signal(run_id, signal, run_id))
        await surely(lambda: engine.publish_event("parcel", event, run_id))
        await self.finish(run, check=lambda result: parcels.unpack(run_id, "result", result))

    async def requests(self, stream, choices):
        """Two clients and a run call a clerk, and tell the ledger each reply."""
        run = await self.start(clerks.clerk, {"stream": stream}, f"{stream}/clerk")
        job = {"stream": stream, "clerk": run.id, "writer": 2, "count": 6}
        customer = await self.start(clerks.customer, job, f"{stream}/customer")

        async def request(item, id=None):
            ledger.write("replied", stream, item, await self.engine.request(run.id, "file", item, id=id))

        await asyncio.gather(*(self.write(stream, writer, 10, choices, request) for writer in range(2)))
        await self.finish(customer)
        ledger.write("sent", stream, job["writer"], job["count"], [])
        await surely(lambda: self.engine.request(run.id, "file", END, id=END))
        await self.finish(run)

    async def chunks(self, stream, choices):
        """A run's stream, read by a listener that keeps dropping out and going on from its cursor."""
        run = await self.start(narrators.narrator, 0, f"{stream}/narrator")
        listener = narrators.Listener(run)
        while not await surely(lambda: listener.listen(choices.randint(1, 60))):
            pass
        ledger.write("sent", stream, 0, narrators.CHUNKS, [])
        ledger.write("took", stream, 0, 0, [chunk.value for chunk in listener.kept])
        await self.finish(run)

    async def turns(self, stream, choices):
        """One key floods a queue, and then another starts a single run."""

        def start(key, number):
            # Turns are exact within a partition, so the ids share a tag.
            options = {"run_id": f"{{{stream}}}/{key}{number}", "fair_key": f"{stream}/{key}"}
            return surely(lambda: self.engine.start(tenants.tenant, **options))

        flood = await asyncio.gather(*(start("flood", number) for number in range(tenants.FLOOD)))
        late = await start("late", 0)
        queued, began = (await surely(late.info)).created_at.timestamp(), []
        for run in [late, *flood]:
            await self.finish(run, check=began.append)
        if len(began) > tenants.FLOOD:
            ledger.write("turns", stream, queued, began[0], began[1:])

    async def operations(self, stream, choices):
        shelf = self.engine.entity(Shelf, str(choices.randrange(16)))

        def add(item):
            return (shelf.call if item[1] % 5 == 0 else shelf.send)(Shelf.add, stream, item)

        await asyncio.gather(*(self.write(stream, writer, 10, choices, add, False) for writer in range(2)))
        ledger.write("took", stream, 0, 0, await surely(lambda: shelf.call(Shelf.look, stream)))
        await surely(lambda: shelf.send(Shelf.forget, stream))
