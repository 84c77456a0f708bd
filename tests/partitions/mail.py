"""Lets a test hold up the messages between partitions, as a partition that is down would."""

from contextlib import contextmanager

import redis

from rdurable.store.carrier import Carrier
from tests.support import eventually, ingested, name_in, prefixes

N = 4


def at(partition, stem):
    return name_in(partition, stem, N)


class Mail:
    """Make it before any engine of the test. Workers' ticks find what was held."""

    def __init__(self, monkeypatch, url, namespace):
        self.url, self.namespace, self.prefixes = url, namespace, prefixes(namespace, N)
        self._held = set()
        carry = Carrier.carry

        def carry_unless_held(carrier, source, bundle):
            if bundle.target not in self._held:
                carry(carrier, source, bundle)

        monkeypatch.setattr(Carrier, "carry", carry_unless_held)

    @contextmanager
    def held(self, *targets):
        """No message reaches these partitions meanwhile. Clients and workers still do."""
        self._held.update(targets)
        try:
            yield
        finally:
            self._held.difference_update(targets)

    def call(self, command, partition, key, *args):
        with redis.Redis.from_url(self.url, decode_responses=True) as client:
            return client.execute_command(command, self.prefixes[partition] + key, *args)

    async def posted(self, source, target, count=1):
        await eventually(lambda: self.call("LLEN", source, f"outbox:{target}") >= count)

    async def arrived(self):
        """Return once the ingest stream and every outbox are empty."""
        await ingested(self.url, self.namespace, N)
