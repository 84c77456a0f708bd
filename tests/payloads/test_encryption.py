import json
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import httpx
import pytest
import redis

import rdurable
from rdurable.client import admin
from rdurable.model import codec
from rdurable.model.settings import load_settings
from rdurable.payloads import envelopes
from rdurable.payloads.layer import Payloads
from rdurable.store.script import prefix
from rdurable.web import create_app
from tests.support import FIRST_FORMAT

from ..released import released_worker
from ..support import eventually, reaches
from .flows import NEW, OLD, Dog, echo, fails, holds, matches, pets, started_by
from .released_flows import shows

UNAVAILABLE = rdurable.PayloadUnavailableError


@pytest.fixture
def stored_format(resources, redis_url, namespace):
    client = resources.enter_context(redis.Redis.from_url(redis_url))
    return lambda: int(client.hget(prefix(namespace) + "meta", "format"))


@pytest.mark.parametrize(("before", "after"), [(None, NEW), (OLD, f"{NEW},{OLD}")], ids=["on", "rotated"])
async def test_runs_waits_and_events_from_before_a_new_key_go_on(connect, serve, before, after):
    earlier = connect(holds, matches, encryption_keys=before)
    async with earlier.worker():
        holding, waiting = await earlier.start(holds, "kept"), await earlier.start(matches, 1)
        await reaches(holding, "suspended")
        await reaches(waiting, "suspended")
    await earlier.publish_event("paid", {"order": 2})
    engine = await serve(holds, matches, encryption_keys=after)
    assert await engine.publish_event("paid", {"order": 1}) == 1
    assert await engine.handle(waiting.id).result() == {"order": 1}
    assert await engine.run(matches, 2) == {"order": 2}
    await engine.signal(f"go:{holding.id}", "sent")
    assert await engine.handle(holding.id).result() == ["kept", "sent"]
    with pytest.raises(UNAVAILABLE, match='key "new"'):
        await holding.result()
    # A process that has yet to get the new key still reaches a wait that was made with it.
    later = await engine.start(matches, 3)
    await reaches(later, "suspended")
    assert await earlier.publish_event("paid", {"order": 3}) == 1
    assert await later.result() == {"order": 3}


@pytest.mark.parametrize("keys", [None, OLD])
async def test_a_worker_without_the_key_pauses_the_run(connect, serve, keys):
    engine = connect(holds, encryption_keys=f"{NEW},{OLD}")
    lacking = connect(holds, encryption_keys=keys)
    async with lacking.worker():
        unbegun, warm = await engine.start(holds, 1), await lacking.start(holds, 2)
        await reaches(warm, "suspended")
        await engine.signal(f"go:{warm.id}", "sent")
        for run in (unbegun, warm):
            info = await reaches(run, "paused", "PayloadUnavailableError")
            assert info.waits[0].reason == "code-error" and 'key "new"' in info.error.message
    await engine.signal(f"go:{unbegun.id}", "sent")
    async with engine.worker():
        for number, run in enumerate((unbegun, warm), 1):
            await engine.resume(run.id)
            assert await engine.handle(run.id).result() == [number, "sent"]


@rdurable.workflow
async def asks(ctx):
    await ctx.wait_for_approval("ok", "Pay?", notify=LINKS.append)


LINKS = []


async def test_without_the_key_runs_can_be_seen_and_steered_but_not_read(connect, serve, shell):
    engine, outsider = await serve(holds, echo, fails, encryption_keys=NEW), connect()
    held, done, failed = [await engine.start(each, "secret") for each in (holds, echo, fails)]
    for run, status in [(held, "suspended"), (done, "completed"), (failed, "failed")]:
        await reaches(run, status)
    reads = [
        outsider.handle(done.id).result,
        outsider.handle(failed.id).result,
        outsider.handle(done.id).export,
    ]
    for read in [*reads, lambda: outsider.get_event(held.id, "kept")]:
        with pytest.raises(UNAVAILABLE, match="no encryption_keys"):
            await read()
    runs = {run.id: run for run in await outsider.list_runs()}
    assert (runs[done.id].input, runs[done.id].output) == ("encrypted", "encrypted")
    assert (runs[failed.id].summary, runs[held.id].waits[0].label) == ("failed: encrypted", "encrypted")
    assert [line.message for line in await outsider.handle(held.id).logs()] == ["encrypted"]
    assert [entry.output for entry in await outsider.handle(done.id).journal()] == ["encrypted"]

    for run in runs:
        assert "encrypted" in (await shell("show", run)).out
    assert "no encryption_keys" in (await shell("export", done.id, status=1)).err
    for reader, expected in [(outsider, "encrypted"), (engine, "secret")]:
        transport = httpx.ASGITransport(create_app(reader, token=None))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
            for path in ["/runs", "/api/runs", f"/api/runs/{done.id}", *(f"/run?id={run}" for run in runs)]:
                response = await http.get(path)
                assert response.status_code == 200 and expected in response.text, path
    await outsider.cancel(held.id, "enough")
    await reaches(held, "cancelled", "enough")


async def test_an_approval_link_shows_its_question_and_outlives_a_retry(connect, serve):
    engine, outsider = await serve(asks, encryption_keys=NEW), connect()
    run = await engine.start(asks)
    secret = (await eventually(lambda: LINKS)).pop().rpartition("/")[2]
    await reaches(run, "suspended")
    await engine.cancel(run.id)
    await reaches(run, "cancelled")
    await engine.retry(run.id)
    await reaches(run, "suspended")
    assert [each.message for each in await admin.approvals(engine)] == ["Pay?"]
    await admin.decide_link(engine, secret, True, "ann", "fine")
    link, hidden = await admin.approval_link(engine, secret), await admin.approval_link(outsider, secret)
    assert (link.message, link.decision.by, link.decision.note) == ("Pay?", "ann", "fine")
    assert (hidden.message, hidden.decision.approved, hidden.decision.by) == ("encrypted", True, None)


@pytest.mark.parametrize(("length", "spare", "count"), [(1, 5, 3), (1500, -5, 2)], ids=["longer", "shorter"])
async def test_a_batch_keeps_notes_and_counts_plain_bytes_whatever_size_the_envelopes(
    serve, connect, in_folder, length, spare, count
):
    dog = Dog(name="n" * length, born=datetime(2020, 1, 1, tzinfo=ZoneInfo("Europe/Paris")))
    limit = 3 * len(codec.encode(dog, "a dog", 10_000, Any)) + spare
    engine = await serve(pets, encryption_keys=NEW, max_payload_bytes=limit, **in_folder)
    for sender in (connect(max_payload_bytes=limit), engine, engine):
        await sender.publish_event("pet", dog)
    (run,) = await started_by(engine, pets)
    assert await run.result() == [f"Dog Europe/Paris {length}"] * count


@pytest.mark.parametrize("keys", [None, NEW])
async def test_no_value_or_text_is_mistaken_for_an_envelope(serve, stored_format, keys):
    envelope = await Payloads(load_settings(encryption_keys=NEW)).seal('"hidden"')

    @rdurable.workflow
    async def repeats(ctx, value):
        ctx.log.info("%s", envelope)
        return [value, await ctx.wait_for_signal("never", label=envelope)]

    engine = await serve(echo, repeats, encryption_keys=keys)
    for value in (envelope, json.loads(envelope), [envelope], {envelope: 1}):
        assert await engine.run(echo, value) == value
    run = await engine.start(repeats, 1, run_id=envelope, tags=[envelope])
    info = await reaches(run, "suspended")
    assert (info.waits[0].label, (await run.logs())[0].message, *info.tags) == (envelope,) * 3
    await engine.cancel(run.id, envelope, force=True)
    assert (await run.info()).error.message == envelope
    assert stored_format() == (2 if keys else FIRST_FORMAT)


async def test_a_changed_envelope_is_refused_and_a_renamed_key_still_works():
    payloads = Payloads(load_settings(encryption_keys=NEW))
    sealed = await payloads.seal('"value"')
    assert sealed != await payloads.seal('"value"')
    renamed = Payloads(load_settings(encryption_keys=f"new:{OLD[4:]},older:{NEW[4:]}"))
    assert await renamed.open(sealed) == '"value"'
    data = envelopes.read(sealed)["data"]
    flipped = [data[:at] + ("B" if data[at] == "A" else "A") + data[at + 1 :] for at in range(len(data) - 4)]
    changed = [sealed.replace(data, other) for other in [*flipped, data[:-4], data[:5], ""]]
    for text in [*changed, sealed.replace('"key":"new",', ""), sealed.replace('"data"', '"blob"')]:
        with pytest.raises(UNAVAILABLE, match="altered"):
            await payloads.open(text)


@pytest.mark.parametrize(
    "keys", ["", NEW[4:], NEW[:-3], NEW + "AAAA", f"{NEW},", f"{NEW},{NEW}", f"a b{NEW}"]
)
def test_bad_keys_are_refused_without_being_shown(keys):
    with pytest.raises(ValueError, match=r"bad setting encryption_keys: key \d") as refused:
        rdurable.Engine(encryption_keys=keys)
    assert NEW[6:20] not in str(refused.value) + repr(load_settings(encryption_keys=NEW))


@pytest.mark.one_partition("a namespace of several starts at format 2")
async def test_the_format_rises_only_with_the_first_envelope(serve, in_folder, stored_format):
    engine = await serve(echo, **in_folder)
    await engine.run(echo, "small")
    assert stored_format() == 1
    await engine.signal("nobody", "large" * 1000)
    assert stored_format() == 2


async def test_a_released_worker_never_runs_on_an_envelope(connect, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("SEEN", str(seen := tmp_path / "seen"))
    plain, engine = connect(), connect(encryption_keys=NEW)
    async with released_worker(engine, "tests.payloads.released_flows", lease="500ms"):
        await plain.run("shows", "plain")
        run = await engine.start("shows", "secret")
        assert (await run.info()).worker, "the released worker was to be given the run"
        await serve(shows, encryption_keys=NEW, lease="500ms")
        await run.result()
    assert seen.read_text() == "plainsecret"
