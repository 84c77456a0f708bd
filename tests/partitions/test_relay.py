"""Ingest entries travel from the first partition to their homes, once and in order."""

import pytest

import rdurable
from tests.compose.kit import echo
from tests.partitions.mail import at
from tests.support import eventually, home

pytestmark = pytest.mark.usefixtures("mail")

QUICK = {"interval": "20ms"}


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture
def add(mail):
    return lambda **fields: mail.call("XADD", 0, "ingest", "*", *(p for pair in fields.items() for p in pair))


@rdurable.workflow
async def collect(ctx, wanted):
    token, count = wanted
    return [await ctx.wait_for_signal(token) for _ in range(count)]


@pytest.mark.parametrize("token_home", [0, 2])
async def test_a_tokens_entries_keep_their_order_over_every_route(serve, mail, add, token_home):
    token, routes = at(token_home, "t"), [1, None, 3, 3, 0, None, 2, None, None, 1]
    for number, via in enumerate(routes):
        start = {} if via is None else {"start": "echo", "run_id": at(via, f"r{number}-")}
        add(**start, signal=token, payload=number)
    with mail.held(1):
        engine = await serve(collect, echo, worker=QUICK)
        await mail.posted(0, 1)
        assert (await engine.stats()).buffered_tokens == 0
    assert await engine.run(collect, [token, len(routes)]) == list(range(len(routes)))
    await mail.arrived()
    assert len((await engine.list_runs(workflow="echo")).runs) == 6
    assert (await engine.stats()).buffered_tokens == mail.call("EXISTS", 0, "relayed") == 0


async def test_a_partition_that_is_down_holds_up_only_its_own_entries(serve, mail, add):
    @rdurable.workflow
    async def listener(ctx):
        return await ctx.wait_for_event(at(3, "e"))

    engine = await serve(collect, echo, listener, worker=QUICK)
    with mail.held(1):
        add(start="echo", run_id=at(1, "r"), input=1)
        add(signal=at(1, "t"), payload=1)
        add(signal=at(1, "t"), payload=2)
        add(publish=at(3, "e"), payload=3)
        assert await engine.run(listener, run_id=at(2, "r")) == 3
    assert await engine.run(collect, [at(1, "t"), 2]) == [1, 2]
    assert await engine.handle(at(1, "r")).result("20s") == 1


async def test_what_another_partition_refuses_is_set_aside_and_blocks_nothing(serve, mail, add, caplog):
    engine, taken, token = await serve(collect, echo, worker=QUICK), at(1, "taken"), at(2, "t")
    await engine.run(echo, run_id=taken)
    fields = {"start": "collect", "run_id": taken, "signal": token, "payload": "1"}
    refused = add(**fields)
    add(signal=token, payload=2)
    assert await engine.run(collect, [token, 1]) == [2]
    await mail.arrived()
    (rejection,) = (await home(engine).read.call("ingest_status", 5))["latest"]
    assert (rejection["entry"], rejection["fields"]) == (refused, fields)
    assert "already exists" in rejection["reason"]
    await eventually(lambda: f"ingest entry {refused} is set aside" in caplog.text)


async def test_entries_stay_in_the_stream_while_the_first_partition_has_a_backlog(serve, mail, add, caplog):
    engine = await serve(collect, worker=QUICK)
    mail.call("HINCRBY", 0, "meta", "unsent", 2**28)
    add(signal=at(1, "t"), payload=1)
    await eventually(lambda: "too many messages" in caplog.text)
    assert (mail.call("XLEN", 0, "ingest"), mail.call("EXISTS", 0, "ingest:rejected")) == (1, 0)
    mail.call("HINCRBY", 0, "meta", "unsent", -(2**28))
    assert await engine.run(collect, [at(1, "t"), 1], run_id=at(1, "r")) == [1]
