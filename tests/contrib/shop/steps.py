"""This module does not set Django up, so a step's process depends on the middleware for that."""

from django.db import connections, transaction

import rdurable

from .models import Order


def count(alias: str) -> int:
    Order.objects.using(alias).count()
    return rdurable.current_step().attempt


async def count_async(alias: str) -> int:
    await Order.objects.using(alias).acount()
    return rdurable.current_step().attempt


def meet(alias: str, others: int) -> None:
    """Returns once that many attempts have each had a connection open."""
    Order.objects.using(alias).create(id=int(rdurable.current_step().metadata["id"]), item=alias)
    with connections[alias].cursor() as cursor:
        while Order.objects.using(alias).filter(item=alias).count() < others:
            cursor.execute("SELECT pg_sleep(0.01)")


def item_of(order_id: int) -> str:
    return Order.objects.get(pk=order_id).item


def place(order_id: int, commit: bool, engine: rdurable.Engine) -> None:
    with transaction.atomic():
        transaction.on_commit(lambda: engine.sync.start("fulfil", order_id, run_id=f"order-{order_id}"))
        Order.objects.create(id=order_id, item="kettle")
        transaction.set_rollback(not commit)
