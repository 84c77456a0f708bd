"""The first write fixes the number of partitions. Others learn it or are refused, and all agree on homes."""

import asyncio

import pytest
import redis
from hypothesis import example, given
from hypothesis import strategies as st

import rdurable
from rdurable.protocol.homes import home_of
from tests.compose.kit import echo, gated, suspended
from tests.partitions.mail import N, at
from tests.released import ROOT, released_client
from tests.support import homes


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture(autouse=True)
def _left_out(monkeypatch):
    monkeypatch.delenv("RDURABLE_PARTITIONS", raising=False)


@pytest.fixture(scope="module")
def raw(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        yield client


@pytest.fixture
def contents(raw, namespace):
    return lambda: {key: raw.dump(key) for key in raw.keys(f"*{namespace}*")}


async def test_a_read_fixes_nothing_and_a_write_to_any_partition_does(connect, contents):
    assert (await connect(partitions=8).list_runs()).runs == []
    assert contents() == {}
    await connect(partitions=N).start("echo", run_id=at(3, "r"))
    learner = connect()
    assert (await learner.handle(at(3, "r")).info()).workflow == "echo"
    assert len(homes(learner)) == N


@pytest.mark.parametrize("stored, named", [(N, 1), (N, 2), (N, 16), (1, N)])
async def test_another_number_is_refused_in_every_partition_and_changes_nothing(
    connect, contents, stored, named
):
    await connect(partitions=stored).signal("first")
    before, wrong = contents(), connect(echo, partitions=named)
    refusal = f"partitions={stored}, not {named}"
    for token in "abcdefgh":
        with pytest.raises(rdurable.StoreFormatError, match=refusal):
            await wrong.signal(token)
    with pytest.raises(rdurable.StoreFormatError, match=refusal):
        await wrong.list_runs()
    with pytest.raises(rdurable.StoreFormatError, match=refusal):
        await wrong.worker().run()
    assert contents() == before


async def test_of_two_first_writes_with_different_numbers_one_wins(connect):
    engines = {number: connect(partitions=number) for number in (2, N)}
    sends = [engine.signal(at(1, "t"), number) for number, engine in engines.items()]
    outcomes = dict(zip(engines, await asyncio.gather(*sends, return_exceptions=True), strict=True))
    learner = connect()
    assert (await learner.stats()).buffered_tokens == 1
    assert outcomes.pop(len(homes(learner))).status == "buffered"
    assert [type(each) for each in outcomes.values()] == [rdurable.StoreFormatError]


async def test_whatever_a_client_does_first_it_learns_the_number(connect, serve):
    @rdurable.workflow(updates={"u": None})
    async def desk(ctx):
        rdurable.emit("chunk")
        await ctx.set_event("key", "value")
        request = await ctx.on_request("ask")
        await request.reply(await ctx.on_update("u"))
        return await ctx.wait_for_signal(at(2, "t")), await ctx.wait_for_event(at(1, "e"))

    await connect(partitions=N).signal("first")
    run = await suspended(await serve(desk, echo, gated), desk, run_id=at(3, "r"))
    assert await connect().get_event(run.id, "key", wait="5s") == "value"
    await connect().update(run.id, "u", "updated")
    assert await connect().request(run.id, "ask") == "updated"
    await connect().signal(at(2, "t"), "signalled")
    await connect().publish_event(at(1, "e"), "published")
    assert await connect().handle(run.id).result("20s") == ["signalled", "published"]
    assert [chunk.value async for chunk in connect().handle(run.id).stream()] == ["chunk"]
    assert [info.status async for info in connect().handle(run.id).watch()] == ["completed"]
    assert await connect().run("echo", 1, run_id=at(1, "r")) == 1
    assert await asyncio.to_thread(learn_blocking, connect()) == 2
    both = await connect().signal_with_start("gated", run_id=at(2, "g"), token=at(2, "g"), payload=3)
    assert await both.result("20s") == 3
    at_once = connect()
    assert await asyncio.gather(*(at_once.run("echo", number) for number in range(20))) == list(range(20))


def learn_blocking(engine):
    with engine.sync as client:
        return client.run("echo", 2, run_id=at(2, "r"))


async def test_the_last_release_refuses_the_namespace(connect, contents, monkeypatch):
    monkeypatch.setattr("tests.released.PARTITIONS", 1)
    engine = connect(partitions=N)
    await engine.signal(at(3, "t"))
    before = contents()
    code = """
        for attempt in (engine.signal("t"), engine.start("echo"), engine.list_runs(), engine.worker().run()):
            print(type((await asyncio.gather(attempt, return_exceptions=True))[0]).__name__)
    """
    assert (await released_client(engine, code)).split() == ["StoreFormatError"] * 4
    assert contents() == before


HOME_IN_LUA = f"""
local outbox, config = {{}}, {{ partitions = tonumber(ARGV[2]), partition = -1 }}
{(ROOT / "lua/lib/outbox.lua").read_text()}
return outbox.home_elsewhere(ARGV[1])
"""


@given(st.text("{}ab é🎉\n"), st.integers(2, 256))
@example("{}{a}", 256)
@example("}{é\n🎉}}{b}", 255)
@example("a\0{b\0c}", 251)
def test_lua_and_python_agree_on_every_home(raw, name, partitions):
    assert raw.eval(HOME_IN_LUA, 0, name, partitions) == home_of(name, partitions)


def test_homes_are_part_of_the_format():
    assert [home_of(name, 256) for name in ("abc", "x{abc}y", "{abc}{d}", "")] == [0x36, 0x36, 0x36, 0xEE]
