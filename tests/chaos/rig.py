"""The servers and processes of a round, and the faults that befall them."""

import asyncio
import multiprocessing
import os
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from tests.proxy import Proxy
from tests.servers import Server

from . import load
from .flows import LEASE

WORKERS, SENDERS = 3, 2
# Each new worker draws one. Their slots are equal, or the freest would get every run and faults would miss.
ROOMS = [{"concurrency": 16}, {"concurrency": 16, "threads": 1}]
# name: weight
FAULTS = {
    "kill_worker": 4,
    "freeze_worker": 3,
    "stop_worker": 1,
    "add_worker": 2,
    "remove_worker": 2,
    "kill_redis": 1,
    "freeze_redis": 1,
    "stall_worker": 1,
    "delay_result": 2,
    "stall_sender": 1,
    "drop_worker_reply": 2,
    "drop_sender_reply": 3,
    "drop_push": 2,
    "cut": 2,
}
PARTITION_FAULTS = {"kill_carrier": 4}

# A new process is forked from one that has done the imports, so that it costs next to nothing.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([load.__name__])


class Network(Proxy):
    """A proxy that can also begin a stall at a chosen request."""

    _trap = None

    @contextmanager
    def stalled_from(self, containing):
        """Gives an event that is set once those bytes are held up."""
        self._trap = containing, (began := threading.Event())
        try:
            yield began
        finally:
            self._trap = None
            self._do(self._flowing.set)

    async def _pump(self, reader, writer, tamper):
        async def read(size):
            data = await reader.read(size)
            if (trap := self._trap) and trap[0] in data:
                self._flowing.clear()
                trap[1].set()
            return data

        await super()._pump(SimpleNamespace(read=read), writer, tamper)


class Node:
    """A worker or a sender, with its own way to Redis."""

    def __init__(self, proxy):
        self.proxy = proxy
        self.process = None
        self.doomed = processes.RawValue("b", False)  # to die before it next acknowledges a message
        self.lock = asyncio.Lock()  # one lasting fault at a time

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.join()


class Rig(ExitStack):
    def __init__(self, directory, choices, broken, partitions):
        super().__init__()
        self.settings = {"partitions": partitions}  # of every process
        self.directory, self.choices, self.broken = directory, choices, broken
        self.done = Counter()  # the faults that have happened
        self.problems = []  # violations, as (kind, description)
        self.ending = processes.RawValue("b", False)
        self.redis_lock = asyncio.Lock()

    def start_redis(self):
        # A short file keeps restarts quick, and some kills then fall in a rewrite.
        return self.enter_context(Server("--auto-aof-rewrite-min-size", "16mb", dir=self.directory / "redis"))

    def way_to_redis(self):
        return self.enter_context(Network(self.server.url))

    def start(self, streams, largest, seed):
        self.server = self.start_redis()
        (self.directory / "processes.log").touch()
        nodes = [Node(self.way_to_redis()) for _ in range(WORKERS + SENDERS + 1)]
        for node in nodes:
            self.callback(node.kill)
        self.workers, self.senders, self.spare = nodes[:WORKERS], nodes[WORKERS:-1], nodes[-1]
        self.progress = [processes.RawArray("q", 2) for _ in self.senders]
        for node in self.workers:
            self.start_worker(node)
        for index, node in enumerate(self.senders):
            name = f"{seed}.{index}"
            self.spawn(node, load.send, name, streams, largest, self.progress[index], self.ending)

    def spawn(self, node, role, *args):
        node.process = processes.Process(
            target=load.run, args=(role, self.directory, node.proxy.url, self.settings, self.broken, *args)
        )
        node.process.start()

    def start_worker(self, node):
        keep_warm = self.choices.choice(["60s", "60s", "60s", "30ms", 0])
        # A break shows soonest if a worker always has room to take a run over.
        self.spawn(node, load.work, keep_warm, {} if self.broken else self.choices.choice(ROOMS), node.doomed)

    def crashed(self):
        """The processes that have ended badly, and not by a fault."""
        nodes = self.workers + self.senders
        return [node.process for node in nodes if node.process.exitcode and not node.lock.locked()]

    async def inflict(self, name):
        targets = self.senders if "sender" in name else self.workers
        node = self.choices.choice(self.workers + self.senders if name == "cut" else targets)
        if await getattr(self, name)(node) is not False:
            self.done[name] += 1

    def span(self):
        """Seconds; some are within the lease, some past it, and a few past a request's timeout."""
        return self.choices.uniform(0.3, 2.6) * LEASE

    async def kill_worker(self, node):
        async with node.lock:
            node.kill()
            await asyncio.sleep(self.choices.uniform(0, 0.3))
            self.start_worker(node)

    async def kill_carrier(self, node):
        """The target has applied a message, and its source has yet to be told."""
        async with node.lock:
            node.doomed.value = True
            while node.process.is_alive() and not self.ending.value:
                await asyncio.sleep(0.02)
            happened = not node.process.is_alive()
            node.kill()
            node.doomed.value = False
            self.start_worker(node)
            return happened

    async def drain(self, node):
        deadline = time.monotonic() + 30
        while node.process.is_alive() and time.monotonic() < deadline:
            node.process.terminate()  # again, in case it was still trying to reach Redis
            await asyncio.sleep(0.2)
        if node.process.exitcode not in (0, -signal.SIGTERM):
            self.problems.append(("no drain", f"SIGTERM left {node.process}"))
        node.kill()

    async def stop_worker(self, node):
        async with node.lock:
            await self.drain(node)
            self.start_worker(node)

    async def add_worker(self, _):
        async with self.spare.lock:
            self.start_worker(self.spare)
            await asyncio.sleep(self.span())
            await self.drain(self.spare)

    async def remove_worker(self, node):
        async with node.lock:
            await self.drain(node)
            await asyncio.sleep(self.span())
            self.start_worker(node)

    async def freeze_worker(self, node):
        async with node.lock:
            os.kill(node.process.pid, signal.SIGSTOP)
            await asyncio.sleep(self.span())
            os.kill(node.process.pid, signal.SIGCONT)

    async def kill_redis(self, _):
        async with self.redis_lock:
            await asyncio.to_thread(self.server.restart)

    async def freeze_redis(self, _):
        async with self.redis_lock:
            with self.server.frozen():
                await asyncio.sleep(self.span())

    async def stall_worker(self, node):
        async with node.lock:
            with node.proxy.stalled():
                await asyncio.sleep(self.span())

    stall_sender = stall_worker

    async def delay_result(self, node):
        """A step's result reaches Redis just after the run was taken over, when it can do the most harm."""
        async with node.lock:
            with node.proxy.stalled_from(b'"plod","COMPLETED"') as began:
                if not await self.happens(lambda: began):
                    return False
                await asyncio.sleep(1.6 * LEASE)

    async def drop_worker_reply(self, node):
        return await self.happens(lambda: node.proxy.drop_reply(b'"commit"'))

    async def drop_sender_reply(self, node):
        return await self.happens(lambda: node.proxy.drop_reply(b'["signal"'))

    async def drop_push(self, node):
        kind = self.choices.choice([b'"entry"', b'"snapshot"', b'"drop"'])
        return await self.happens(lambda: node.proxy.drop_push(kind))

    async def cut(self, node):
        node.proxy.cut()

    async def happens(self, plan):
        """Plan again now and then, since another fault can close the connection that a plan had chosen."""
        events = []
        for turn in range(6000):
            if turn % 100 == 0:
                events.append(plan())
            await asyncio.sleep(0.02)
            if any(event.is_set() for event in events):
                return True
            if self.ending.value:
                return False
        raise LookupError("for two minutes the proxy has not seen the bytes that this fault looks for")
