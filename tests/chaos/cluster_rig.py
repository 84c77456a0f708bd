"""A round on a Redis Cluster: three primaries with a replica each, and what can befall them.

Clients find the nodes for themselves, so there are no proxies, nor the faults that need one.
"""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

from rdurable.model.settings import load_settings
from rdurable.store.script import prefix_of
from tests.servers import Cluster

from .rig import FAULTS, PARTITION_FAULTS, Rig

_OF_PROCESSES = ["kill_worker", "freeze_worker", "stop_worker", "add_worker", "remove_worker"]
# name: weight
CLUSTER_FAULTS = {
    **{name: FAULTS[name] for name in _OF_PROCESSES},
    **PARTITION_FAULTS,
    "kill_redis": 1,
    "freeze_redis": 1,
    "fail_over": 2,
    "hand_over": 1,
    "move_slot": 3,
    "cut_node": 2,
}


class ClusterRig(Rig):
    """No acknowledged write may be lost, so every process waits for the replica."""

    def start_redis(self):
        self.settings["wait_for_replicas"] = 1
        return self.enter_context(Cluster("--auto-aof-rewrite-min-size", "16mb"))

    def way_to_redis(self):
        return SimpleNamespace(url=self.server.url)

    @asynccontextmanager
    async def any_partition(self):
        """Gives its prefix. Nodes have one fault at a time, and the Cluster is whole again after each."""
        async with self.redis_lock:
            settings = load_settings(partitions=self.settings["partitions"])
            yield prefix_of(settings, self.choices.randrange(settings.partition_count))
            await asyncio.to_thread(self.server.settle)

    async def kill_redis(self, _):
        """It is usually back before its replica is elected."""
        async with self.any_partition() as key:
            await asyncio.to_thread(self.server.owner(key).restart)

    async def freeze_redis(self, _):
        """A long freeze ends in an election, and the node wakes believing that it is still the primary."""
        async with self.any_partition() as key:
            with self.server.owner(key).frozen():
                await asyncio.sleep(self.span())

    async def fail_over(self, _):
        async with self.any_partition() as key:
            await asyncio.to_thread(self.server.failover, key)
            await asyncio.to_thread(self.server.heal)

    async def hand_over(self, _):
        async with self.any_partition() as key:
            await asyncio.to_thread(self.server.failover, key, kill=False)

    async def move_slot(self, _):
        async with self.any_partition() as key:
            await asyncio.to_thread(self.server.migrate, key)

    async def cut_node(self, _):
        async with self.any_partition() as key:
            for kind in ("normal", "pubsub"):
                await asyncio.to_thread(self.server.owner(key).call, "CLIENT", "KILL", "TYPE", kind)
