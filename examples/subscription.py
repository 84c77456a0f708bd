"""A subscription that renews each month for years, chases failed payments, and takes changes of plan.

Each month is a generation of its own, so the journal stays short and new code is picked up as it renews.

    rdurable dev examples/subscription.py
    rdurable start subscription '{"customer": "7", "plan": "basic"}' --id subscription-7
    rdurable update subscription-7 plan '"pro"'
    rdurable get subscription-7 account
"""

import calendar
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

import rdurable

PRICES = {"basic": 900, "pro": 2900}
CANCELLED = "cancelled"


class Account(BaseModel):
    customer: str
    plan: str
    since: datetime | None = None
    months_paid: int = 0


def check_plan(plan: str) -> None:
    """Runs before the update is accepted, so the caller hears of a mistake."""
    if plan not in (*PRICES, CANCELLED):
        raise ValueError(f"there is no plan {plan!r}")


@rdurable.workflow(updates={"plan": check_plan})
async def subscription(ctx: rdurable.Context, account: Account) -> Literal["cancelled", "lapsed"]:
    account.since = account.since or ctx.now()
    if not await collect(ctx, account):
        await ctx.step(email, account.customer, "Your subscription has lapsed.", retries=5)
        return "lapsed"
    account.months_paid += 1

    # Counted from the first day, so that neither a late payment nor a short month moves later renewals.
    renewal = add_months(account.since, account.months_paid)
    while ctx.now() < renewal:
        await ctx.set_event("account", account)
        account.plan = await ctx.on_update("plan", timeout=renewal, default=account.plan)

    if account.plan == CANCELLED:
        return "cancelled"
    await ctx.continue_as_new(account)


async def collect(ctx: rdurable.Context, account: Account) -> bool:
    """The step's retries ride out an outage. A declined card needs the customer, and so days."""
    for tries_left in (2, 1, 0):
        if await ctx.step(charge, account.customer, PRICES[account.plan], retries=10, backoff="1m"):
            return True
        if tries_left:
            await ctx.step(email, account.customer, "Your card was declined.", retries=5)
            await ctx.on_update("card", timeout="3d", default=None, label="a new card")
            # A customer who cancelled meanwhile must not be charged.
            account.plan = await ctx.on_update("plan", timeout="0s", default=account.plan)
            if account.plan == CANCELLED:
                break
    return False


def add_months(moment: datetime, months: int) -> datetime:
    year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
    last_day = calendar.monthrange(year, month + 1)[1]
    return moment.replace(year=year, month=month + 1, day=min(moment.day, last_day))


# The steps print where yours would call a payment provider and a mail service.


def charge(customer: str, cents: int) -> bool:
    """Tells whether the card was accepted. With the key, the provider charges once however often asked."""
    print(f"charging {customer} {cents} cents under key {rdurable.current_step().idempotency_key}")
    return True


def email(customer: str, text: str) -> None:
    print(f"to {customer}: {text}")
