"""A user's typed code, which test_typing.py checks and nothing runs.

Each `type: ignore` marks a mistake that must be caught, since an ignore that is not needed is an error.
"""

import asyncio
from datetime import datetime
from functools import partial
from typing import Any, assert_type
from unittest.mock import Mock

from pydantic import BaseModel

import rdurable
from rdurable.testing import Kit, replay


class Order(BaseModel):
    cents: int


@rdurable.entity
class Wallet(BaseModel):
    cents: int = 0

    def add(self, cents: int) -> int:
        self.cents += cents
        return self.cents


def charge(order: Order, currency: str = "EUR") -> str:
    return currency


async def weigh(cents: int) -> float:
    return cents


@rdurable.workflow
async def checkout(ctx: rdurable.Context, order: Order) -> str:
    return await ctx.step(charge, order)


@rdurable.workflow(name="nightly", schedule=rdurable.Cron("0 3 * * *"))
async def report(ctx: rdurable.Context) -> int:
    return 1


@rdurable.workflow
async def remind(ctx: rdurable.Context, days: int = 30) -> float:
    return days


@rdurable.workflow(version=2)
async def greet(ctx: rdurable.Context, name: str = "world") -> str:
    return name


@rdurable.workflow
async def purge(ctx: rdurable.Context, before: datetime | None) -> bool:
    return before is None


with_a_default: rdurable.Workflow[int, float] = remind
assert_type(checkout, rdurable.Workflow[Order, str])
assert_type(report, rdurable.Workflow[None, int])


@rdurable.workflow
async def inside(ctx: rdurable.Context, order: Order) -> None:
    assert_type(await ctx.step("charge", charge, order, retries=3, backoff="10s"), str)
    assert_type(await ctx.step(weigh, 1), float)
    assert_type(await ctx.step(partial(charge, currency="USD"), order), str)
    assert_type(await ctx.step(lambda: weigh(1)), float)
    assert_type(await ctx.step(charge, order, type=datetime), datetime)
    assert_type(await asyncio.gather(ctx.step(charge, order), ctx.step(weigh, 1)), tuple[str, float])
    assert_type(await asyncio.create_task(ctx.sleep("1s")), None)
    assert_type(await ctx.wait_for_signal("t"), Any)
    assert_type(await ctx.wait_for_signal("t", type=Order), Order)
    assert_type(
        await ctx.wait_for_event("e", type=list[Order], timeout="1h", default=None), list[Order] | None
    )
    assert_type(await ctx.on_update("u", type=int), int)
    assert_type(await ctx.wait_for_approval("a"), rdurable.Approval)
    assert_type(await ctx.wait_for_approval("a", default=None), rdurable.Approval | None)
    assert_type(await (await ctx.webhook()).wait(type=Order), Order)
    assert_type(await ctx.child(checkout, order), str)
    assert_type(await ctx.child(checkout, order, timeout="1h", default=None), str | None)
    assert_type(await (await ctx.start_child(checkout, order)).result(), str)
    assert_type(await ctx.map(checkout, [order]), list[str])
    assert_type(await ctx.map(weigh, [1]), list[float])
    assert_type(await ctx.entity(Wallet, "w").state(), Wallet)
    assert_type(await ctx.entity(Wallet, "w").call(Wallet.add, 1), int)
    ctx.on_rollback(charge, order, retries=1)
    assert_type(await ctx.child(report), int)
    assert_type(await ctx.child(remind, timeout="1h", default=None), float | None)
    assert_type(await ctx.child(purge, type=str), str)
    assert_type(await (await ctx.start_child(greet, detached=True)).result(), str)
    assert_type(await (await ctx.start_child(greet, None)).result(), str)
    assert_type(await (await ctx.start_child("by name")).result(), Any)
    assert_type(await ctx.map(charge, [order], concurrency=2, retries=3, name="all", type=str), list[str])
    assert_type(await ctx.map(remind, [1], fail_fast=True, tags=["a"], timeout="1h"), list[float])
    assert_type(await ctx.map("by name", [1], default=None), list[Any])

    await ctx.step(charge, "order")  # type: ignore[arg-type]
    await ctx.step("weigh", weigh)  # type: ignore[call-arg, arg-type]
    await ctx.step(weigh, 1, retries="3")  # type: ignore[call-overload]
    await ctx.step(weigh, 1, retrys=3)  # type: ignore[call-overload]
    await ctx.sleep(1.5)  # type: ignore[arg-type]
    await ctx.wait_for_signal("t", timeout=30)  # type: ignore[arg-type]
    await ctx.child(checkout, 1)  # type: ignore[misc]
    await ctx.start_child(checkout, 1)  # type: ignore[misc]
    await ctx.map(weigh, ["1"])  # type: ignore[arg-type]
    await ctx.entity(Wallet, "w").call(Wallet.add, "1")  # type: ignore[arg-type]
    ctx.on_rollback(charge, 1)  # type: ignore[arg-type]
    await ctx.start_child(checkout, run_id="a")  # type: ignore[arg-type]
    await ctx.map(weigh, [1], concurency=2)  # type: ignore[call-overload]
    await ctx.map(checkout, [order], retries=2)  # type: ignore[call-overload]
    ctx.sleep("1s")  # type: ignore[unused-coroutine]
    await ctx.child(checkout)  # type: ignore[arg-type]


async def outside(engine: rdurable.Engine, order: Order) -> None:
    run = await engine.start(checkout, order, run_id="order-1", delay="1h")
    assert_type(await run.result(), str)
    assert_type(await run.info(), rdurable.RunInfo)
    assert_type(await engine.run(report), int)
    assert_type(await engine.run("by name", 1), Any)
    assert_type(await engine.handle("order-1", checkout).result(), str)
    assert_type(await engine.get_event("order-1", "k", type=Order), Order | None)
    assert_type(await engine.entity(Wallet, "w").call(Wallet.add, 1), int)
    assert_type(engine.sync.start(checkout, order).result(), str)
    assert_type(engine.sync.get_event("order-1", "k", default=0, type=int), int)
    assert_type(engine.sync.entity(Wallet, "w").call(Wallet.add, 1), int)
    assert_type(engine.sync.entity("Wallet", "w").call("add", 1), Any)
    engine.sync.entity("Wallet", "w").send("add", 1)
    assert_type(engine.sync.signal("t", id="1"), rdurable.Delivery)
    assert_type(await engine.run(remind), float)
    assert_type(await engine.run(remind, input=7), float)
    assert_type(await engine.run(purge), bool)
    assert_type(await engine.run(report, None), int)
    assert_type(engine.sync.signal_with_start(greet, token="t").result(), str)
    rdurable.Engine(workflows=[checkout, remind], keep_warm=0, retention="forever", max_payload_bytes="1MiB")

    await engine.start(checkout)  # type: ignore[arg-type]
    await engine.signal_with_start(checkout, token="t")  # type: ignore[arg-type]
    engine.sync.start(checkout)  # type: ignore[arg-type]
    engine.sync.signal_with_start(checkout, token="t")  # type: ignore[arg-type]
    await engine.start(remind, "7")  # type: ignore[misc]
    rdurable.Engine(retension="1d")  # type: ignore[call-arg]
    rdurable.Engine(lease=10)  # type: ignore[arg-type]
    await engine.start(checkout, 1)  # type: ignore[misc]
    await engine.run(checkout, order, priority="high")  # type: ignore[call-overload]
    await engine.run(charge, order)  # type: ignore[call-overload]
    await engine.entity(Wallet, "w").send(Wallet.add, "1")  # type: ignore[arg-type]
    engine.sync.run(checkout, 1)  # type: ignore[misc]
    engine.sync.signal(1)  # type: ignore[arg-type]


@rdurable.task(queue="gpu", retries=3, executor="process")
def embed(text: str, dims: int = 256) -> list[float]:
    return [0.0] * dims


@rdurable.task
async def ping() -> bool:
    return True


async def with_tasks(engine: rdurable.Engine, ctx: rdurable.Context, order: Order) -> None:
    assert_type(embed("hi"), list[float])
    assert_type(await ping(), bool)
    assert_type(await (await engine.start(embed.bind("hi", dims=64), delay="1m")).result(), list[float])
    assert_type(await engine.run(ping.bind()), bool)
    assert_type(await engine.run(ping), bool)
    assert_type(await engine.run(embed, {"text": "hi"}), list[float])
    assert_type(engine.sync.run(checkout.bind(order)), str)
    assert_type(await engine.run(report.bind()), int)
    assert_type(await engine.run(remind.bind()), float)
    assert_type(await (await engine.signal_with_start(remind.bind(3), token="t")).result(), float)
    assert_type(await ctx.child(embed.bind("hi")), list[float])
    assert_type(await (await ctx.start_child(ping.bind())).result(), bool)
    assert_type(await ctx.map(embed, ["hi"], tags=["a"]), list[list[float]])
    assert_type(await ctx.map(embed, [embed.bind("hi", 1)]), list[list[float]])
    assert_type(await ctx.step(embed, "hi"), list[float])
    ctx.on_rollback(embed.bind("hi"), step="charge", timeout="1h")
    ctx.on_rollback(checkout.bind(order))
    ctx.on_rollback("refund", {"cents": 1})
    rdurable.Engine(workflows=[embed, ping, checkout])

    embed.bind(1)  # type: ignore[arg-type]
    embed.bind("hi", dim=1)  # type: ignore[call-arg]
    embed.bind()  # type: ignore[call-arg]
    checkout.bind(1)  # type: ignore[arg-type]
    checkout.bind()  # type: ignore[call-arg]
    await ctx.map(embed, [1])  # type: ignore[misc]
    await ctx.step(weigh, 1, executor="fork")  # type: ignore[call-overload]
    rdurable.task(retrys=3)  # type: ignore[call-overload]
    await engine.start(embed, "hi")  # type: ignore[misc]


# Mypy checks nothing after these calls, whose results it cannot work out.
async def run_without_input(engine: rdurable.Engine) -> None:
    await engine.run(checkout, run_id="a")  # type: ignore[arg-type]


def block_without_input(engine: rdurable.Engine) -> None:
    engine.sync.run(checkout)  # type: ignore[arg-type]


async def in_a_test(durable: Kit, order: Order) -> None:
    assert_type(durable.mock_step(charge, returns="paid"), Mock)
    run = await durable.start(checkout, order)
    assert_type(await run.result(), str)
    replay(checkout, await run.export())
    durable.sync.advance("1d")

    await durable.start(checkout, 1)  # type: ignore[misc]
    await durable.advance(30)  # type: ignore[arg-type]


@rdurable.workflow  # type: ignore[arg-type]
def not_async(ctx: rdurable.Context) -> int:
    return 1
