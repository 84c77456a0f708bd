from datetime import UTC, datetime

import pytest
from subscription import Account, add_months, charge, email, subscription

import rdurable

BASIC = Account(customer="7", plan="basic")


async def test_it_charges_once_a_month_for_five_years_with_a_short_journal(durable):
    keys = []

    def accept(customer, cents):
        keys.append(rdurable.current_step().idempotency_key)
        return True

    durable.mock_step(charge, side_effect=accept)
    run = await durable.start(subscription, BASIC)
    await durable.advance("1820 days")
    assert len(keys) == len(set(keys)) == 60
    assert (await durable.get_event(run.id, "account", type=Account)).months_paid == 60
    assert len(await run.journal()) == 3


async def test_a_change_of_plan_counts_from_the_next_renewal(durable):
    durable.always_replay()
    bank = durable.mock_step(charge, returns=True)
    run = await durable.start(subscription, BASIC)
    await durable.advance("10d")
    with pytest.raises(rdurable.UpdateRejectedError, match="no plan 'gold'"):
        await durable.update(run.id, "plan", "gold")
    await durable.update(run.id, "plan", "pro")
    await durable.advance("30d")
    await durable.update(run.id, "plan", "cancelled")
    await durable.advance("30d")
    assert await run.result() == "cancelled"
    assert [call.args for call in bank.mock_calls] == [("7", 900), ("7", 2900)]


async def test_a_new_card_is_tried_at_once(durable):
    durable.mock_step(charge, side_effect=[False, True])
    run = await durable.start(subscription, BASIC)
    await durable.update(run.id, "card")
    await durable.settle()
    assert (await durable.get_event(run.id, "account"))["months_paid"] == 1


async def test_cancelling_after_a_decline_stops_the_charges(durable):
    bank = durable.mock_step(charge, returns=False)
    run = await durable.start(subscription, BASIC)
    await durable.update(run.id, "plan", "cancelled")
    await durable.advance("3d")
    assert (await run.result(), bank.call_count) == ("lapsed", 1)


async def test_it_lapses_after_three_declines_and_an_outage_is_not_one(durable):
    durable.mock_step(charge, side_effect=[True, ConnectionError, False, False, False])
    mail = durable.mock_step(email)
    durable.skip_time()
    assert await durable.run(subscription, BASIC) == "lapsed"
    assert [call.args[1] for call in mail.mock_calls] == [
        "Your card was declined.",
        "Your card was declined.",
        "Your subscription has lapsed.",
    ]


def test_a_short_month_does_not_move_later_renewals():
    since = datetime(2027, 12, 31, tzinfo=UTC)
    assert [f"{add_months(since, n):%F}" for n in (1, 2, 3)] == ["2028-01-31", "2028-02-29", "2028-03-31"]
