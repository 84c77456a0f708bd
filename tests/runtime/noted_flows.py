"""Workflows whose values have notes. The last release runs them too."""

from pydantic import BaseModel

import rdurable


class Approved(BaseModel):
    reason: str = ""


class Declined(BaseModel):
    reason: str = ""


def review() -> Approved | Declined:
    return Declined()


@rdurable.workflow
async def reviewed(ctx):
    await ctx.step(review)


@rdurable.workflow
async def told(ctx):
    verdict = await ctx.wait_for_signal("verdict", type=Approved | Declined)
    await ctx.step(
        "pay" if isinstance(verdict, Approved) else "deny", lambda: print(repr(verdict), flush=True)
    )


@rdurable.workflow(updates={"u": None})
async def updated(ctx):
    await ctx.wait_for_signal("never")


@rdurable.workflow
async def partly_set(ctx, verdict: Approved) -> list[Approved]:
    return [await ctx.step(lambda: verdict, type=Approved)]


@rdurable.workflow
async def trial(ctx, days: int | None = 30):
    await ctx.wait_for_signal("end")
    return days


@rdurable.entity
class Desk(BaseModel):
    def file(self, verdict: Approved | Declined) -> None:
        pass
