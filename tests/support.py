"""What the behavioural tests share."""

import asyncio
import inspect
import itertools
import os
import secrets
import time

import redis

# `make test-partitions` sets this, and every engine and process of a test inherits it.
PARTITIONS = int(os.environ.get("RDURABLE_PARTITIONS") or 1)
FIRST_FORMAT = 1 if PARTITIONS == 1 else 2  # that of a namespace which has used nothing new


async def eventually(condition, timeout=20):
    """Give the first true value of `condition`, which may be async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.005)


async def reaches(run, status, summary=""):
    """Give the run's info once it has this status, and its summary contains this text."""
    last = None

    async def there():
        nonlocal last
        last = await run.info()
        return last.status == status and summary in last.summary

    try:
        await eventually(there)
    except AssertionError:
        raise AssertionError(f"{run.id} never became {status} {summary}: {last}") from None
    return last


async def statuses(run):
    """The journal as {name: status}."""
    return {entry.name: entry.status for entry in await run.journal()}


def internals(engine):
    """Imported late, since the released code imports some test modules too, and lacks it."""
    from rdurable.client import core

    return core.internals(engine)


def homes(engine):
    """Each partition's batchers, for a test that sends an operation as it goes over the wire."""
    return internals(engine).store().homes.all


def home(engine, name=None):
    """Those of the partition of a run id, token or event name, or else of the first."""
    return homes(engine)[0] if name is None else internals(engine).store().homes.home(name)


def prefixes(namespace, partitions=PARTITIONS):
    """What the keys of each partition start with."""
    from rdurable.model.settings import Settings
    from rdurable.store.script import prefix_of

    settings = Settings.model_construct(namespace=namespace, partitions=partitions)
    return [prefix_of(settings, partition) for partition in range(partitions)]


def prefix_at(namespace, name):
    """What the keys of a run id, token or event name start with."""
    from rdurable.protocol.homes import home_of

    return prefixes(namespace)[home_of(name, PARTITIONS)]


def name_in(partition, stem, partitions=PARTITIONS):
    """`stem`, with a number after it if that is needed for it to live in this partition."""
    from rdurable.protocol.homes import home_of

    names = itertools.chain([stem], (f"{stem}{number}" for number in itertools.count()))
    return next(name for name in names if home_of(name, partitions) == partition % partitions)


async def start_in_order(starts):
    """Starts that share a batch keep their order, but those for different partitions do not."""
    return await asyncio.gather(*starts) if PARTITIONS == 1 else [await start for start in starts]


def misspells_numbers(url):
    """Whether this is Redis 7.2.0 to 7.2.4, which hands a command a large Lua number as 1e+9."""
    with redis.Redis.from_url(url) as client:
        return client.eval("return redis.call('ECHO', 1000000000)", 0) != b"1000000000"


def together():
    """A new run id in the same partition as the others, where priorities and turns are exact."""
    return f"{{together}}{secrets.token_hex(6)}"


def keys_of(client, namespace, pattern="*"):
    """The keys of every partition that match."""
    return [key for start in prefixes(namespace) for key in client.scan_iter(start + pattern, count=1000)]


async def ingested(url, namespace, partitions=PARTITIONS):
    """Return once the ingest stream is empty, and no message is on its way between partitions."""
    starts = prefixes(namespace, partitions)
    outboxes = [start + "outboxes" for start in starts]
    with redis.Redis.from_url(url) as client:
        await eventually(lambda: not client.xlen(starts[0] + "ingest") and not client.exists(*outboxes))


def set_clock(client, namespace, offset):
    """Put the namespace's clock this many milliseconds ahead of real time. An async client's is awaited."""
    pipeline = client.pipeline()
    for start in prefixes(namespace):
        pipeline.hset(start + "meta", "offset", offset)
    return pipeline.execute()
