"""Exports many runs, holding only a few in memory."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from typing import Any, TypeAlias

from ..model.errors import RunNotFoundError

History: TypeAlias = dict[str, Any]
Export: TypeAlias = Callable[[str], Awaitable[History | None]]

_AT_ONCE = 8  # runs


async def histories(ids: AsyncIterable[str], export: Export) -> AsyncGenerator[History, None]:
    """What `export` gives for each id, in order. A run that has been removed meanwhile is left out."""
    async for some in _in_groups(ids):
        for outcome in await asyncio.gather(*map(export, some), return_exceptions=True):
            if isinstance(outcome, dict):
                yield outcome
            elif outcome is not None and not isinstance(outcome, RunNotFoundError):
                raise outcome


async def _in_groups(ids: AsyncIterable[str]) -> AsyncGenerator[list[str], None]:
    some: list[str] = []
    seen: set[str] = set()  # the archive lists an id once for each run that has had it
    async for run_id in ids:
        if run_id not in seen:
            seen.add(run_id)
            some.append(run_id)
        if len(some) == _AT_ONCE:
            yield some
            some = []
    yield some
