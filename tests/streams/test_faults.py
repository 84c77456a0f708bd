"""Streams through lost workers, lost messages, removal and the last release."""

import asyncio
import signal
from contextlib import aclosing

import pytest

import rdurable
from rdurable.client.doctor import audit
from rdurable.store.batcher import Batcher
from rdurable.store.link import Link
from rdurable.store.script import prefix
from tests.processes import note, worker_process
from tests.proxy import Proxy
from tests.released import released_client
from tests.streams import flows
from tests.streams.flows import interrupted, parrot, read, shown, speaker, take
from tests.support import eventually, internals, keys_of


async def test_a_lost_workers_step_is_reset_and_the_reader_gets_each_word_once(
    connect, serve, resources, tmp_path
):
    engine, path = connect(), str(tmp_path / "notes")
    former = await resources.enter_async_context(worker_process(engine, flows.__name__, lease="300ms"))
    run = await engine.start("interrupted", path)
    chunks = run.stream()
    assert shown(await take(chunks, 3)) == ["hello", "one", "two"]
    former.send_signal(signal.SIGSTOP)
    await serve(interrupted, lease="300ms", worker={"interval": "20ms"})
    assert shown(await take(chunks, 3)) == ["reset say", "one", "two"]
    note(path, "go")
    former.send_signal(signal.SIGCONT)
    assert shown([chunk async for chunk in chunks]) == ["three"]


async def test_a_commit_under_a_former_claim_stores_no_chunk(serve):
    engine = await serve(parrot)
    run = await engine.start(parrot)
    await engine.signal(run.id, ["a"])
    async with aclosing(run.stream()) as chunks:
        await anext(chunks)
    command = ["emit", "default", '[["old",["1"]]]', 15, 1000, ["old"], False]
    stale = "commit", run.id, "1" * 16, 1, 0, False, False, "busy", [command]
    former = Batcher(Link(internals(engine).settings, admits=False, writes=True, worker="former"), 10)
    assert await former.call(*stale) is False
    await former.close()
    await engine.signal(run.id, [])
    assert shown(await read(run)) == ["a"]


async def test_a_reader_misses_and_repeats_nothing_through_lost_messages(serve, connect, redis_url):
    engine = await serve(parrot)
    run = await engine.start(parrot)
    with Proxy(redis_url) as proxy:
        reader = connect(url=proxy.url)
        await engine.signal(run.id, [0])
        chunks = reader.handle(run.id).stream()
        await anext(chunks)
        proxy.drop_push()
        for word in (1, 2):
            await engine.signal(run.id, [word])
        assert shown(await take(chunks, 2)) == [1, 2]
        with proxy.down():
            await engine.signal(run.id, [3])
            await engine.signal(run.id, [])
            await run.result()
        assert shown([chunk async for chunk in chunks]) == [3]
        await reader.close()


async def test_a_lost_reply_to_the_worker_repeats_no_chunk(serve, redis_url):
    with Proxy(redis_url) as proxy:
        proxy.drop_reply(b'["emit"')
        async with rdurable.Engine(proxy.url, [speaker], namespace="lost-reply") as engine, engine.worker():
            run = await engine.start(speaker, list(range(50)))
            assert shown(await read(run)) == list(range(50))
            await engine.delete(run.id)


async def test_delete_removes_any_number_of_streams_and_a_reused_id_starts_empty(serve, stream_keys):
    @rdurable.workflow
    async def wide(ctx):
        for n in range(250):
            rdurable.emit(n, f"stream {n}")
        await ctx.step(flows.say, ["old"])

    engine = await serve(wide, speaker)
    run = await engine.start(wide, run_id="same")
    [old] = await read(run)
    await engine.delete("same")
    assert stream_keys() == []
    run = await engine.start(speaker, ["new"], run_id="same")
    assert shown(await read(run)) == ["new"]
    with pytest.raises(rdurable.CursorExpiredError, match="earlier one of this id"):
        await read(run, after=old.cursor)


async def test_a_reader_that_kept_up_ends_cleanly_when_retention_removes_the_run_at_once(serve, stream_keys):
    engine = await serve(parrot, retention=0, worker={"interval": "10ms"})
    run = await engine.start(parrot)
    await engine.signal(run.id, ["a"])
    chunks = run.stream()
    await anext(chunks)
    await engine.signal(run.id, ["b"])
    await engine.signal(run.id, [])
    await eventually(lambda: not stream_keys())
    assert shown([chunk async for chunk in chunks]) == ["b"]


async def test_a_reader_that_is_behind_is_told_that_its_run_was_replaced(serve):
    engine = await serve(speaker)
    run = await engine.start(speaker, ["x" * 200_000] * 3, run_id="same")
    await run.result()
    chunks = run.stream()
    await anext(chunks)
    await engine.delete("same")
    await engine.start(speaker, ["new"], run_id="same")
    with pytest.raises(rdurable.RunNotFoundError, match="another has its id"):
        await anext(chunks)


async def test_a_run_that_replaces_an_ended_one_has_empty_streams(serve, stream_keys):
    @rdurable.workflow
    async def turn(ctx, streams: int):
        for n in range(streams):
            rdurable.emit(n, f"stream {n}")
        await ctx.step("say", flows.say, [streams])

    engine = await serve(turn)
    [old] = await read(await engine.start(turn, 250, run_id="same"))
    run = await engine.start(turn, 0, run_id="same", if_exists="replace_ended")
    assert (shown(await read(run)), await read(run, "stream 1"), len(stream_keys())) == ([0], [], 4)
    with pytest.raises(rdurable.CursorExpiredError, match="earlier one of this id"):
        await read(run, after=old.cursor)


async def test_streams_that_the_last_release_leaves_behind_are_unread_and_then_swept(
    serve, stream_keys, raw, namespace
):
    engine = await serve(speaker, worker={"interval": "10ms"})
    for run_id in ("gone", "reused", "kept"):
        await engine.run(speaker, ["old"], run_id=run_id)
    await released_client(engine, "await engine.delete('gone'); await engine.delete('reused')")
    assert len(stream_keys()) == 10
    assert await audit(engine) == []
    assert shown(await read(await engine.start(speaker, [], run_id="reused"))) == []
    raw.hset(prefix(namespace) + "meta", "offset", 25 * 3_600_000)
    await eventually(lambda: not [key for key in stream_keys() if "gone" in key or "reuseddefault" in key])
    assert shown(await read(engine.handle("kept"))) == ["old"]
    await asyncio.gather(engine.delete("kept"), engine.delete("reused"))
    assert stream_keys() == []


@pytest.mark.corrupts
@pytest.mark.parametrize(
    "lost, finding",
    [
        ("sweeps", "nothing would remove a stream"),
        ("streams:*", "data remains of streams that are gone"),
        ("stream:*", "a stream has lost its newest chunks"),
    ],
)
async def test_the_audit_finds_a_damaged_stream(serve, raw, namespace, lost, finding):
    engine = await serve(speaker)
    await engine.run(speaker, ["a"])
    raw.delete(*keys_of(raw, namespace, lost))
    assert any(finding in each.message.lower() for each in await audit(engine))
