"""The workflow that `rdurable demo` runs. Each step prints, so the demo sees every time one executes."""

import rdurable


def act(message: str) -> None:
    print(rdurable.current_step().name, message, sep="\t", flush=True)


async def reserve(order: str) -> str:
    act("reserves the stock")
    return "shelf 7"


async def charge(order: str) -> str:
    if rdurable.current_step().attempt == 1:
        act("fails: the bank does not answer")
        raise ConnectionError("the bank does not answer")
    act("is retried, and charges the card")
    return "payment 1001"


async def ship(order: str, box: str) -> str:
    act(f"ships the {box}")
    return "shipped"


@rdurable.workflow
async def checkout(ctx: rdurable.Context, order: str) -> str:
    await ctx.step("reserve", reserve, order)
    await ctx.step("charge", charge, order, retries=3, backoff="300ms")
    await ctx.sleep("2s", name="cool-off")
    box = await ctx.wait_for_signal(f"packed:{order}", type=str, name="packed")
    return await ctx.step("ship", ship, order, box)
