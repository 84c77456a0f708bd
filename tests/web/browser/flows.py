"""The workflows that only the browser tests drive, and what those tests share."""

import asyncio

import pytest
from pydantic import BaseModel

import rdurable

from .. import flows

MARKS = [pytest.mark.asyncio(loop_scope="package"), pytest.mark.timeout(120)]
TEXT = """"'></pre></title></textarea><mark title=x>{{ 7 * 7 }} &amp;"""
NAMESPACE = f"{TEXT} in a browser"


class Parcel(BaseModel):
    kg: float


@rdurable.workflow
async def packing(ctx, token):
    """Asks again whenever it is nudged, as a loop with a timeout does."""
    while True:
        packed = asyncio.ensure_future(ctx.wait_for_signal(token, type=Parcel))
        nudged = asyncio.ensure_future(ctx.wait_for_event(f"nudge {token}", match={"hard": True}))
        await asyncio.wait([packed, nudged], return_when=asyncio.FIRST_COMPLETED)
        if packed.done():
            return packed.result().kg
        packed.cancel()
        await ctx.wait_for_approval(f"again {ctx.now()}", "Ask again?", label="Supervisor")


@rdurable.workflow
async def slow_to_stop(ctx):
    try:
        await ctx.wait_for_approval("pay", "Pay out $50?")
    finally:
        await ctx.sleep("1h")


def look_up_the_customer_in_the_billing_system():
    return {}["customer"]


@rdurable.workflow
async def reconcile_quarterly_invoices(ctx):
    await ctx.step(look_up_the_customer_in_the_billing_system)


@rdurable.workflow(name=TEXT, queue=TEXT, schedule=rdurable.Cron("0 0 29 2 *"))
async def wordy(ctx, text=None):
    def fail():
        raise rdurable.NonRetryableError(text, details=text)

    ctx.log.warning("%s", text)
    rdurable.emit(text, stream=text)
    await ctx.step(text, lambda: {text: text})
    await ctx.start_child("unserved", run_id=f"{text}2")
    await asyncio.gather(
        ctx.step(fail),
        ctx.wait_for_signal(text, label=text),
        ctx.wait_for_approval(f"{text}3", text, notify=lambda url: flows.links.update({text: url})),
        return_exceptions=True,
    )


@rdurable.workflow
async def stumbling(ctx):
    """Fails, and once it is retried emits what it is sent."""
    await ctx.step("print", flows.fail_once)
    while True:
        rdurable.emit(await ctx.wait_for_signal(ctx.run_id))


ALL = [stumbling, packing, slow_to_stop, reconcile_quarterly_invoices, wordy]


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def refresh(page):
    """As the page would by itself within two seconds."""
    await page.evaluate("refresh()")
