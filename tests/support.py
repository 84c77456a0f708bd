"""What the behavioural tests share."""

import asyncio
import inspect
import time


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


def home(engine):
    """The first partition's batchers, for a test that sends an operation as it goes over the wire."""
    return internals(engine).store().homes.all[0]
