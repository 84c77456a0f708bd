"""Streams under the test kit, the checker, encryption and blobs."""

import base64

import pytest

import rdurable
from rdurable.check.lint import lint_source
from rdurable.client.blobs import collect
from rdurable.testing import replay
from tests.streams.flows import read, say, say_and_fail_once, shown, speaker
from tests.support import eventually, keys_of


@rdurable.workflow
async def asker(ctx):
    rdurable.emit("start")
    await ctx.step("say", say_and_fail_once, ["a"], retries=1, backoff="1h")
    for question in ("first?", "second?"):
        rdurable.emit(question)
        rdurable.emit(await ctx.wait_for_signal(ctx.run_id, timeout="1d", default="no answer"))


async def test_the_kit_skips_to_a_timeout_only_while_the_reader_is_blocked(durable):
    durable.always_replay()
    durable.skip_time()
    run, chunks = await durable.start(asker), []
    async for chunk in run.stream():
        chunks.append(chunk)
        if chunk.value == "first?":
            await durable.settle()
            await durable.signal(run.id, "yes")
    assert shown(chunks) == ["start", "a", "reset say", "a", "first?", "yes", "second?", "no answer"]
    replay(asker, await run.export())


async def test_a_mock_may_emit(durable):
    durable.mock_step(say, side_effect=lambda words: rdurable.emit("mocked"))
    assert shown(await read(await durable.start(speaker, ["real"]))) == ["mocked"]


def test_the_lint_allows_emit_but_not_awaiting_it():
    source = """
import rdurable, time
from rdurable import emit

@rdurable.workflow
async def flow(ctx):
    emit("fine")
    await emit("not a coroutine")
    rdurable.emit(time.time())
"""
    found = [(finding.line, finding.rule) for finding in lint_source(source, "flow.py")]
    assert found == [(8, "awaited-emit"), (9, "clock")]


async def test_a_step_that_reads_a_run_which_has_no_room_is_warned_of(serve, monkeypatch, caplog):
    monkeypatch.setattr("rdurable.worker.room._DEADLOCK_AFTER", 0)

    async def listen():
        await read(await engine.start(speaker, ["a"]))

    @rdurable.workflow
    async def listener(ctx):
        await ctx.step(listen)

    engine = await serve(listener, speaker, worker={"concurrency": 1})
    run = await engine.start(listener)
    await eventually(lambda: "possible deadlock" in caplog.text)
    await engine.cancel(run.id, force=True)


async def test_chunks_are_encrypted_and_large_ones_go_to_the_blob_store(
    serve, connect, raw, namespace, tmp_path
):
    words = ["marker", "marker" * 2000, "marker"]

    @rdurable.workflow
    async def flow(ctx):
        rdurable.emit("marker")
        await ctx.step(say, words)

    keys = "k:" + base64.b64encode(bytes(32)).decode()
    engine = await serve(flow, encryption_keys=keys, blob_store=tmp_path.as_uri(), blob_threshold="4KiB")
    run = await engine.start(flow)
    assert shown(await read(run)) == shown(await read(run)) == ["marker", *words]
    stored = str(raw.xrange(*keys_of(raw, namespace, "stream:*")))
    assert "marker" not in stored and "rdurable-blob-" in stored
    with pytest.raises(rdurable.PayloadUnavailableError, match="encryption_keys"):
        await read(connect().handle(run.id))
    await collect(engine, 0)
    assert shown(await read(run)) == ["marker", *words]
    await engine.delete(run.id)
    await collect(engine, 0)
    assert not list(tmp_path.rglob("*rdurable-blob-*"))
