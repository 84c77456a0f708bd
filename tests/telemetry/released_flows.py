"""For a worker of the last release."""

from pydantic import BaseModel

import rdurable


class Basket(BaseModel):
    items: int


@rdurable.workflow
async def count_items(ctx):
    return (await ctx.wait_for_signal("basket", type=Basket)).items
