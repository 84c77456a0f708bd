"""Cursors, trimming, crowds and slow readers."""

import asyncio
import json
from contextlib import aclosing

import pytest

import rdurable
from tests.streams.flows import parrot, read, say_and_fail_once, shown, speaker, take
from tests.support import eventually, home, keys_of, reaches


async def test_a_reader_goes_on_from_any_cursor(serve):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(say_and_fail_once, range(8), retries=1, backoff="1ms")

    run = await (await serve(flow)).start(flow)
    chunks = await read(run)
    assert len(chunks) == 17
    for at, chunk in enumerate(chunks, 1):
        assert await read(run, after=chunk.cursor) == chunks[at:]


async def test_a_reader_may_come_before_the_worker_and_is_pushed_to(connect, serve, raw):
    engine = connect()
    run = await engine.start("parrot")
    async with aclosing(run.stream()) as chunks:
        first = asyncio.ensure_future(anext(chunks))
        await eventually(lambda: raw.keys(f"*streams:*{run.id}"))
        other = await serve(parrot)
        home(engine, run.id).steer.put = None  # so the reader could not ask Redis for anything
        await other.signal(run.id, ["a", "b", "c"])
        assert shown([await first, *await take(chunks, 2)]) == ["a", "b", "c"]


async def test_bad_arguments_are_refused(serve):
    engine = await serve(speaker)
    earlier, run = await engine.start(speaker, ["a"]), await engine.start(speaker, ["a"])
    for after in ("", "7", "1-2", "9" * 40 + "-" + "1" * 16, "-\n"):
        with pytest.raises(ValueError, match="is not a cursor"):
            await read(run, after=after)
    with pytest.raises(TypeError, match="a cursor is text"):
        await read(run, after=3)
    with pytest.raises(ValueError, match="must not be empty"):
        await read(run, "")
    with pytest.raises(rdurable.RunNotFoundError):
        await read(engine.handle("nobody"))
    [foreign], [own] = await read(earlier), await read(run)
    with pytest.raises(rdurable.CursorExpiredError, match="another"):
        await read(run, after=foreign.cursor)
    with pytest.raises(rdurable.CursorExpiredError, match="another stream"):
        await read(run, "side", own.cursor)


async def test_a_stream_keeps_its_newest_bytes_and_a_trimmed_cursor_raises(serve, raw):
    engine = await serve(parrot, max_stream_bytes="4KiB")
    run = await engine.start(parrot)
    await engine.signal(run.id, ["first"])
    async with aclosing(run.stream()) as chunks:
        first = await anext(chunks)
    words = [f"{n:0100}" for n in range(300)]
    await engine.signal(run.id, words)
    await engine.signal(run.id, [])
    await run.result()
    kept = await read(run)
    assert 2048 < 100 * len(kept) <= 4096 + 512
    assert shown(kept) == words[-len(kept) :]
    assert await read(run, after=kept[0].cursor) == kept[1:]
    with pytest.raises(rdurable.CursorExpiredError, match="max_stream_bytes"):
        await read(run, after=first.cursor)


async def test_large_chunks_come_in_bounded_replies(serve):
    words = ["a", "é" * 2**20, *["b" * 100_000] * 12, "c"]

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step(lambda: [rdurable.emit(word) for word in words])

    engine = await serve(flow)
    run = await engine.start(flow)
    assert shown(await read(run)) == words
    sizes, after = [], False
    while entries := (await home(engine, run.id).read.call("stream_page", run.id, False, "default", after))[
        3
    ]:
        sizes.append((len(entries), len(json.dumps(entries))))
        after = entries[-1][0]
    assert len(sizes) > 5
    assert all(count == 1 or size < 260 * 1024 for count, size in sizes)


async def test_a_slow_reader_holds_up_nobody_and_holds_little(serve):
    engine = await serve(parrot)
    run = await engine.start(parrot)
    await engine.signal(run.id, ["first"])
    slow = run.stream()
    await anext(slow)
    [follower] = home(engine, run.id).notices._listeners[run.id]
    async with aclosing(run.stream()) as quick:
        await anext(quick)
        for _ in range(40):
            await engine.signal(run.id, ["x" * 30_000])
            await anext(quick)
            assert sum(len(entry.text) for entry in follower._pushed) < 600_000
    await engine.signal(run.id, [])
    await run.result()
    assert shown([chunk async for chunk in slow]) == ["x" * 30_000] * 40
    assert not home(engine, run.id).notices._listeners


async def test_a_client_that_has_stopped_reading_is_sent_a_bounded_amount(serve, connect, raw, namespace):
    engine, gone = await serve(parrot), connect()
    run = await engine.start(parrot)
    await engine.signal(run.id, ["first"])
    async with aclosing(gone.handle(run.id).stream()) as chunks:
        await anext(chunks)
    await engine.signal(run.id, ["x" * 10_000] * 100)
    await engine.signal(run.id, [])
    await gone.handle(run.id).result()
    assert home(gone, run.id).notices._inbox.bytes_read < 300_000
    [key] = keys_of(raw, namespace, "streams:*")
    assert not json.loads(raw.hget(key, "default"))["readers"]


async def test_a_thousand_readers_share_the_engines_connections(serve, connect, raw):
    engine, audience = await serve(parrot), connect()
    runs = [await engine.start(parrot) for _ in range(10)]
    await asyncio.gather(*(engine.signal(run.id, ["a"]) for run in runs))
    await reaches(runs[0], "suspended")
    before = {client["id"] for client in raw.client_list()}
    readers = [audience.handle(run.id).stream() for run in runs for _ in range(100)]
    await asyncio.gather(*map(anext, readers))
    assert len({client["id"] for client in raw.client_list()} - before) <= 3

    async def rest(chunks):
        return shown([chunk async for chunk in chunks])

    for words in (["b", "c"], []):
        await asyncio.gather(*(engine.signal(run.id, words) for run in runs))
    assert await asyncio.gather(*map(rest, readers)) == [["b", "c"]] * 1000


async def test_closing_the_engine_ends_its_readers(connect, raw):
    engine = connect()
    run = await engine.start("parrot")
    reading = asyncio.create_task(read(run))
    await eventually(lambda: raw.keys(f"*streams:*{run.id}"))
    await engine.close()
    with pytest.raises(rdurable.StoreUnavailableError, match="closed"):
        await reading


async def test_the_blocking_client_reads_and_may_stop_early(serve, connect):
    run, engine = await (await serve(speaker)).start(speaker, list(range(300))), connect()

    def blocking():
        with engine.sync as sync:
            for chunk in sync.handle(run.id).stream():
                if chunk.value == 100:
                    break
            return shown(sync.handle(run.id).stream(after=chunk.cursor, type=float))

    rest = await asyncio.to_thread(blocking)
    assert rest == list(range(101, 300)) and type(rest[0]) is float
