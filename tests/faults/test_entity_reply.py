"""An entity's reply outlasts an outage that begins as its caller fetches it."""

import asyncio

import pytest

import rdurable
from tests.faults.every_state import Counter
from tests.support import eventually


async def test_a_reply_whose_fetch_was_given_up_is_fetched_again(serve, connect, server, proxy):
    await serve(Counter)
    client = connect(url=proxy.url, request_timeout="600ms")
    counter = client.entity(Counter, "c")
    assert await counter.call(Counter.add, 1) == 1

    lost = proxy.drop_reply(b'["reply"')
    proxy._refusing = True  # open connections go on, but the fetch cannot be sent again
    call = asyncio.create_task(counter.call(Counter.add, 2, timeout="5s"))
    await eventually(lost.is_set)
    with proxy.down(), pytest.raises(rdurable.StoreUnavailableError):
        await client.cancel("queued behind the fetch")
    assert await call == 3
    await eventually(lambda: not server.call("KEYS", "*signals:a|*"))
