"""A checkout that holds stock, has a person approve large orders, and waits for a payment webhook.

If it fails or is cancelled, whatever it had done is undone.

    rdurable dev examples/checkout.py
    rdurable start checkout '{"id": "42", "items": ["piano"], "cents": 250000}' --id order-42
    rdurable approve order-42 review
    rdurable answer order-42 '{"paid": true}'     # or POST that to the URL that the worker prints
    rdurable show order-42
"""

from typing import Literal

from pydantic import BaseModel

import rdurable

REVIEW_FROM_CENTS = 100_000


class Order(BaseModel):
    id: str
    items: list[str]
    cents: int


class PaymentNotice(BaseModel):
    paid: bool


@rdurable.workflow
async def checkout(ctx: rdurable.Context, order: Order) -> Literal["shipped", "rejected", "unpaid"]:
    await ctx.step(reserve_stock, order, retries=3)
    ctx.on_rollback(release_stock, order)

    if order.cents >= REVIEW_FROM_CENTS:
        question = f"Accept order {order.id} for {order.cents / 100:,.2f}?"
        review = await ctx.wait_for_approval("review", question, notify=ask_staff, timeout="2d", default=None)
        if review is None or not review.approved:
            await ctx.rollback()
            return "rejected"

    # The hook exists before the provider hears of it, so even an instant callback is kept.
    hook = await ctx.webhook()
    payment = await ctx.step(open_payment, order, hook.url, retries=5, timeout="30s")
    ctx.on_rollback(refund, payment)
    notice = await hook.wait(type=PaymentNotice, timeout="1h", default=None, label="the customer's payment")
    if notice is None or not notice.paid:
        await ctx.rollback()
        return "unpaid"

    await ctx.step(ship, order, retries=5, backoff="1m")
    return "shipped"


# The steps print where yours would call a warehouse and a payment provider. A crash can make a step
# run twice, so each must be safe to repeat.


def reserve_stock(order: Order) -> None:
    if not order.items:
        raise rdurable.NonRetryableError("the order is empty")
    print(f"holding {order.items} for order {order.id}")


def release_stock(order: Order) -> None:
    print(f"releasing the stock of order {order.id}")


def ask_staff(url: str) -> None:
    print(f"an order needs a decision at {url}")


def open_payment(order: Order, callback_url: str) -> str:
    key = rdurable.current_step().idempotency_key  # the same on every attempt
    print(f"asking for {order.cents} cents under key {key}, to be confirmed at {callback_url}")
    return f"payment-{order.id}"


def refund(payment: str) -> None:
    print(f"closing {payment}, and refunding it if it was paid")


def ship(order: Order) -> None:
    print(f"shipping order {order.id}")
