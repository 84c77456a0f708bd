"""What the keys and channels of each partition start with."""

from functools import cache
from itertools import count
from urllib.parse import quote

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from ..model.settings import Settings


def prefix(namespace: str) -> str:
    """That of a namespace's first partition, which is usually its only one."""
    return f"rd:{{{quote(namespace, safe='')}}}:"


def prefix_of(settings: Settings, partition: int) -> str:
    if partition == 0:
        return prefix(settings.namespace)
    return _spaced_prefix(settings.namespace, partition, settings.partition_count)


@cache
def _spaced_prefix(namespace: str, partition: int, partitions: int) -> str:
    """The slots are cut into as many equal ranges as there are partitions, and each gets a tag in its own.

    A quoted namespace has no slash, so these keys cannot be another namespace's.
    """

    def range_of(key: str) -> int:
        return key_slot(key.encode()) * partitions // REDIS_CLUSTER_HASH_SLOTS

    wanted = (range_of(prefix(namespace)) + partition) % partitions
    name = quote(namespace, safe="")
    candidates = (f"rd:{{{name}/{partition}.{salt}}}:" for salt in count())
    return next(candidate for candidate in candidates if range_of(candidate) == wanted)
