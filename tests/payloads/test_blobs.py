import os
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

import rdurable
from rdurable.client.blobs import collect
from rdurable.client.doctor import examine
from rdurable.model.settings import load_settings
from rdurable.testing.local_redis import _free_port

from ..processes import worker_process
from ..proxy import Proxy
from ..servers import until
from ..support import eventually, reaches, statuses
from .flows import LARGE, NEW, blob_files, echo, holds

UNAVAILABLE = rdurable.PayloadUnavailableError


async def test_a_value_is_a_blob_from_the_threshold_and_limited_as_before(serve, in_folder, folder):
    engine = await serve(echo, max_payload_bytes=2000, encryption_keys=NEW, **in_folder)
    await engine.signal("t", "é" * 498 + "x")
    assert not folder.exists()
    await engine.signal("t", "é" * 499)
    assert len(blob_files(folder)) == 1
    assert await engine.run(echo, "x" * 1998) == "x" * 1998
    with pytest.raises(rdurable.LimitExceededError):
        await engine.start(echo, "x" * 1999)


@pytest.mark.parametrize(("harm", "shown"), [(os.remove, "blob missing"), (os.truncate, "blob damaged")])
async def test_a_lost_blob_pauses_its_run_until_it_is_back(serve, in_folder, folder, shell, harm, shown):
    engine = await serve(holds, keep_warm=0, **in_folder)
    run = await engine.start(holds, LARGE)
    await reaches(run, "suspended")
    saved = {path: path.read_bytes() for path in blob_files(folder)}
    for path in saved:
        harm(path, 10) if harm is os.truncate else harm(path)
    await engine.signal(f"go:{run.id}", "sent")
    info = await reaches(run, "paused", "PayloadUnavailableError: the blob rdurable-blob-")
    assert info.input == (await run.journal())[0].output == shown
    assert "no blob_store is set" in (await shell("show", run.id)).out
    with pytest.raises(UNAVAILABLE):
        await engine.get_event(run.id, "kept")
    for path, data in saved.items():
        path.write_bytes(data)
    await engine.resume(run.id)
    assert await run.result() == [LARGE, "sent"]


async def test_only_force_cancels_a_run_whose_blob_is_lost(connect, in_folder, folder):
    engine = connect(holds, keep_warm=0, **in_folder)
    async with engine.worker():
        run = await engine.start(holds, LARGE)
        await reaches(run, "suspended")
        for path in blob_files(folder):
            path.unlink()
        await engine.cancel(run.id)
        await reaches(run, "paused", "is missing")
        await engine.cancel(run.id, force=True)
        await reaches(run, "cancelled")


async def test_another_worker_goes_on_from_the_blobs_of_a_killed_one(resources, connect, serve, in_folder):
    settings = {"encryption_keys": NEW, "lease": "300ms", **in_folder}
    engine = connect(**settings)
    process = await resources.enter_async_context(worker_process(engine, "tests.payloads.flows", **settings))
    value = "x" * 3_000_000
    run = await engine.start(holds, value)
    assert await engine.get_event(run.id, "kept", wait="20s") == value
    process.kill()
    await engine.signal(f"go:{run.id}", LARGE)
    await serve(holds, **settings)
    assert await run.result() == [value, LARGE]


async def test_a_folder_that_cannot_be_written_holds_a_commit_back(serve, in_folder, folder, caplog):
    @rdurable.workflow
    async def grows(ctx):
        return len(await ctx.step(lambda: LARGE, name="large"))

    folder.write_text("a file is in the way")
    engine = await serve(grows, echo, **in_folder)
    run = await engine.start(grows)
    await eventually(lambda: "is waiting for the blob store" in caplog.text)
    assert (await statuses(run)).get("large") != "COMPLETED"
    assert await engine.run(echo, "small") == "small"
    folder.unlink()
    assert await run.result() == len(LARGE)


@pytest.mark.parametrize("url", ["", "/var/blobs", "file://blobs", "http://a/b", "s3://", "s3://b?regoin=x"])
def test_a_bad_blob_store_is_refused_at_once(url):
    with pytest.raises(ValueError, match="bad setting blob_store"):
        rdurable.Engine(blob_store=url)


def test_settings_show_no_secret_of_the_blob_store():
    shown = repr(load_settings(blob_store="s3://b?region=eu&secret_access_key=hush&sas_token=hush"))
    assert "region=eu" in shown and "hush" not in shown


@pytest.mark.parametrize(
    ("package", "library", "setting"),
    [
        ("crypto", "cryptography.exceptions", {"encryption_keys": NEW}),
        ("blobs.bucket", "obstore.exceptions", {"blob_store": "s3://b"}),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, package, library, setting):
    monkeypatch.delitem(sys.modules, f"rdurable.{package}", raising=False)
    monkeypatch.delitem(vars(rdurable), package, raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=rf"rdurable\[{package.partition('.')[0]}\]"):
        rdurable.Engine(**setting)


# S3


@pytest.fixture(scope="module")
def s3():
    """The URL of an S3-compatible server on loopback, which has the bucket `blobs`."""

    url = f"http://127.0.0.1:{_free_port()}"
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", url.rpartition(":")[2]]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:

        def has_bucket():
            with suppress(httpx.TransportError):
                return httpx.put(f"{url}/blobs", trust_env=False, timeout=30).is_success

        try:
            until(has_bucket)
            yield url
        finally:
            server.kill()


def in_bucket(endpoint):
    """The endpoint and the credentials are explicit, so that the client looks for neither."""
    options = f"endpoint={endpoint}&allow_http=true&region=us-east-1&access_key_id=a&secret_access_key=b+c"
    return {"blob_store": f"s3://blobs/under/here?{options}", "blob_threshold": 1000}


async def test_a_bucket_stores_gives_and_deletes(serve, s3):
    engine = await serve(echo, encryption_keys=NEW, **in_bucket(s3))
    kept, dropped = await engine.start(echo, "k" * 3_000_000), await engine.start(echo, LARGE)
    assert await dropped.result() == LARGE
    await reaches(kept, "completed")
    await engine.delete(dropped.id)
    collected = await collect(engine, 0)
    assert (collected.deleted, collected.in_use) == (3, 3)
    assert (await collect(engine, 0)).deleted == 0
    assert await kept.result() == "k" * 3_000_000


async def test_a_bucket_that_is_away_delays_runs_and_fails_none(resources, connect, serve, s3, caplog):
    proxy = resources.enter_context(Proxy(s3))
    through = in_bucket(proxy.url.replace("redis:", "http:"))
    engine, impatient = connect(**in_bucket(s3)), connect(request_timeout="200ms", **through)
    await serve(holds, lease="1s", **through)
    with proxy.down():
        run = await engine.start(holds, LARGE)
        with pytest.raises(rdurable.StoreUnavailableError, match="cannot use the blob store") as refused:
            await impatient.start(holds, LARGE)
        assert "b+c" not in str(refused.value)
        (listed,) = await impatient.list_runs()
        assert (listed.status, listed.input) == ("running", "blob store unavailable")

        async def warned():
            return any("failing to use the blob store" in each.message for each in await examine(engine))

        await eventually(warned)
    await engine.signal(f"go:{run.id}", "sent")
    assert await run.result() == [LARGE, "sent"]
    assert (await run.info()).passes == 1
    assert "b+c" not in caplog.text
