"""What Tab offers from Redis: the newest runs and the registered workflows."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from typer import Context

from ..model.errors import RDurableError

if TYPE_CHECKING:
    from ..client.engine import Engine

# Some shells evaluate what is offered, so a name that would need quoting is left out.
_PLAIN = re.compile(r"\w[\w.:@/+-]*")


def _offer(ctx: Context, names: Callable[["Engine"], Awaitable[list[str]]]) -> list[str]:
    from ..client.engine import Engine

    async def ask() -> list[str]:
        url, namespace = ctx.params.get("url"), ctx.params.get("namespace")
        async with Engine(url, namespace=namespace, request_timeout="1s") as engine:
            return await names(engine)

    try:
        return [name for name in asyncio.run(ask()) if _PLAIN.fullmatch(name)]
    except (ValueError, RDurableError):
        return []


def run_ids(ctx: Context) -> list[str]:
    from ..client.core import internals
    from ..client.listing import list_runs

    async def names(engine: "Engine") -> list[str]:
        return [run.id for run in await list_runs(internals(engine), {}, 200, payloads=False)]

    return _offer(ctx, names)


def workflow_names(ctx: Context) -> list[str]:
    from ..client import admin

    async def names(engine: "Engine") -> list[str]:
        return [workflow.name for workflow in await admin.workflows(engine)]

    return _offer(ctx, names)
