from unittest.mock import Mock

import pytest
from checkout import Order, ask_staff, checkout, open_payment, refund, release_stock, ship

import rdurable

SMALL = Order(id="1", items=["strings"], cents=900)
LARGE = Order(id="2", items=["piano"], cents=250_000)


@pytest.fixture
def undone(durable):
    """Records the undos in the order in which they run."""
    durable.always_replay()
    undone = Mock()
    durable.mock_step(refund, side_effect=undone.refund)
    durable.mock_step(release_stock, side_effect=undone.release_stock)
    return lambda: [name for name, _, _ in undone.mock_calls]


async def test_a_large_order_ships_once_approved_and_paid(durable, undone):
    staff = durable.mock_step(ask_staff)
    provider = durable.mock_step(open_payment, returns="payment-2")
    run = await durable.start(checkout, LARGE)
    await durable.settle()
    staff.assert_called_once()
    provider.assert_not_called()

    await durable.approve(run.id, "review")
    await durable.settle()
    _, callback_url = provider.call_args.args
    await durable.signal(callback_url.rpartition("/")[2], {"paid": True})  # what a POST to it does
    assert await run.result() == "shipped"
    assert undone() == []


async def test_an_order_that_nobody_reviews_is_rejected(durable, undone):
    run = await durable.start(checkout, LARGE)
    await durable.advance("2d")
    assert await run.result() == "rejected"
    assert undone() == ["release_stock"]


async def test_an_unpaid_order_is_undone_latest_first(durable, undone):
    durable.skip_time()
    assert await durable.run(checkout, SMALL) == "unpaid"
    assert undone() == ["refund", "release_stock"]


async def test_an_order_that_cannot_ship_is_refunded(durable, undone):
    carrier = durable.mock_step(ship, side_effect=ConnectionError("the carrier is down"))
    run = await durable.start(checkout, SMALL)
    await durable.settle()
    await durable.answer(run.id, {"paid": True})
    await durable.advance("1h")
    with pytest.raises(rdurable.RunFailedError, match="the carrier is down"):
        await run.result()
    assert (carrier.call_count, undone()) == (6, ["refund", "release_stock"])


async def test_a_cancelled_order_is_undone(durable, undone):
    run = await durable.start(checkout, SMALL)
    await durable.settle()
    await durable.cancel(run.id)
    with pytest.raises(rdurable.RunCancelledError):
        await run.result()
    assert undone() == ["refund", "release_stock"]
