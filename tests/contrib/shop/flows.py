import django

import rdurable
from rdurable.contrib.django import DjangoMiddleware

django.setup()

from . import steps  # noqa: E402


@rdurable.workflow
async def count(ctx, how: tuple[str, str]):
    place, alias = how
    fn = steps.count_async if "async" in place else steps.count
    executor = "process" if "process" in place else None
    return await ctx.step(fn, alias, retries=2, backoff="1ms", executor=executor)


@rdurable.workflow
async def crowd(ctx, alias: str):
    await ctx.step(steps.meet, alias, 6)


@rdurable.workflow
async def checkout(ctx, order_id: int):
    await ctx.step(steps.place, order_id, "abandoned" not in ctx.metadata, engine)


@rdurable.workflow
async def fulfil(ctx, order_id: int):
    return await ctx.step(steps.item_of, order_id)


engine = rdurable.Engine(
    workflows=[count, crowd, checkout, fulfil], middleware=[DjangoMiddleware(max_idle=1)]
)
