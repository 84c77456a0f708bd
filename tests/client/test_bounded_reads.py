"""However much there is to read, it comes whole, in replies of about a mebibyte and one value at most."""

import asyncio

import pytest

import rdurable
from rdurable.client import admin
from rdurable.client.listing import list_runs
from rdurable.store.wire import Wire
from rdurable.telemetry.metrics import exposition
from tests.support import home, internals, reaches, start_in_order

MIB = 2**20


@pytest.fixture
def keep_warm():
    return "60s"


@pytest.fixture
def replies(monkeypatch):
    """The length of each script's reply."""
    sizes, command = [], Wire.command

    async def measured(self, timeout, *args):
        reply = await command(self, timeout, *args)
        if args[0] == "EVALSHA":
            sizes.append(len(reply))
        return reply

    monkeypatch.setattr(Wire, "command", measured)
    return sizes


@rdurable.workflow
async def echo(ctx, value):
    return value


async def listed(engine, limit=1000, cursor=None, payloads=True, **wanted):
    return await list_runs(internals(engine), wanted, limit, cursor, payloads=payloads)


async def test_large_runs_are_listed_whole_in_pieces_or_without_their_values(serve, replies):
    engine = await serve(echo)
    values = [str(n) * size for n, size in enumerate([1, 2 * MIB, *[MIB // 4] * 6, MIB, 1])]
    for value in values:
        await engine.run(echo, value)
    replies.clear()
    page = await listed(engine)
    assert [(run.input, run.output) for run in page] == [(value, value) for value in reversed(values)]
    assert max(replies) < 3.2 * MIB

    replies.clear()
    brief = await listed(engine, payloads=False)
    assert [(run.id, run.input, run.output) for run in brief] == [(run.id, None, None) for run in page]
    assert sum(replies) < 20_000


async def test_a_run_must_have_every_tag(connect):
    engine = connect()
    for tags in ("a", "ab", "b", "abc", "bc"):
        await engine.start("flow", run_id=tags, tags=list(tags))
    for tags, ids in [("ab", ["abc", "ab"]), ("cb", ["bc", "abc"]), ("cab", ["abc"]), ("az", [])]:
        assert [run.id for run in await listed(engine, tags=list(tags))] == ids
    assert len((await listed(engine, tags=[])).runs) == 5


async def test_runs_of_very_many_workflows_are_paged_in_order(connect):
    engine = connect()
    await start_in_order(engine.start(f"flow{n * 7 % 260}", run_id=f"r{n}") for n in range(400))
    pages = [await listed(engine, 100)]
    while pages[-1].cursor:
        pages.append(await listed(engine, 100, pages[-1].cursor))
    assert [len(page.runs) for page in pages] == [100] * 4
    assert [run.id for page in pages for run in page] == [f"r{n}" for n in range(399, -1, -1)]


async def fill(size):
    return "x" * size


@rdurable.workflow
async def lopsided(ctx, small):
    if small is not None:
        await ctx.map(fill, [MIB // 2] * 10 + [1] * small)
        await ctx.wait_for_signal("go")
        await ctx.continue_as_new(None)
    await ctx.map(fill, [1] * 300)


@pytest.mark.parametrize("small", [0, 300])
async def test_a_journal_is_paged_by_its_bytes_and_not_by_an_average(serve, replies, small):
    engine = await serve(lopsided)
    run = await engine.start(lopsided, small)
    await engine.signal("go")
    await run.result("20s")
    replies.clear()
    sizes = [len(entry.output) for entry in await run.journal(1) if entry.kind == "step"]
    assert sorted(sizes) == [1] * small + [MIB // 2] * 10
    assert len(await run.journal()) == 300
    assert max(replies) < 1.6 * MIB


async def test_logs_are_paged_and_keep_their_place_while_old_lines_go(serve, replies, monkeypatch):
    @rdurable.workflow
    async def chatty(ctx):
        for numbers in (range(900), range(900, 1200)):
            for number in numbers:
                ctx.log.info("%04d %s", number, "x" * 3000)
                if number % 50 == 0:
                    await ctx.step(fill, 1)  # a commit takes only so many lines
            await ctx.wait_for_signal("go")

    engine = await serve(chatty)
    run = await engine.start(chatty)
    batcher = home(engine, run.id).read
    await reaches(run, "suspended")
    call = batcher.call

    async def log_more_after_a_page(*op):
        page = await call(*op)
        monkeypatch.setattr(batcher, "call", call)
        await engine.signal("go")
        await engine.signal("go")
        await run.result("20s")
        return page

    replies.clear()
    monkeypatch.setattr(batcher, "call", log_more_after_a_page)
    assert [int(line[2][:4]) for line in await internals(engine).store().runs.logs(run.id)] == list(
        range(900)
    )
    assert [int(line.message[:4]) for line in await run.logs()] == list(range(200, 1200))
    assert max(replies) < 1.2 * MIB


async def test_counts_over_very_many_workflows_take_several_scripts(connect, replies):
    engine = connect()
    await asyncio.gather(*(engine.start(f"flow{n}") for n in range(700)))
    replies.clear()
    stats = await engine.stats()
    assert (len(stats.by_workflow), stats.by_status["pending"], stats.queue_depth) == (700, 700, 700)
    assert len(replies) > 1
    assert (await exposition(engine)).count(b"rdurable_queue_depth{") == 700
    assert sum(counts["pending"] for _, counts in await admin.started(engine, 3_600_000, 2)) == 700


async def test_large_buffers_are_listed_and_dropped_a_few_at_a_time(connect, replies):
    engine = connect()
    for token in ["a"] * 5 + list("bcdefgh"):
        await engine.signal(token, "x" * (MIB // 2))
    replies.clear()
    assert {each.name: each.count for each in await admin.signal_buffers(engine)} == {
        "a": 5, **dict.fromkeys("bcdefgh", 1),
    }  # fmt: skip
    assert len(replies) >= 4
    replies.clear()
    assert await admin.drop_signals(engine, "a") == 5
    assert len(replies) >= 5


async def test_info_and_export_fetch_a_large_input_apart_from_a_large_output(serve, replies):
    engine, value = await serve(echo), "x" * MIB
    run = await engine.start(echo, value)
    await run.result("20s")
    replies.clear()
    info, exported = await run.info(), await run.export()
    assert (info.input, info.output, exported["input"]) == (value, value, f'"{value}"')
    assert [each async for each in run.watch()] == [info]
    assert max(replies) < 1.1 * MIB
