import tempfile
from pathlib import Path

import pytest

import rdurable
from rdurable.client.doctor import examine

from ..support import eventually
from .flows import LARGE, NEW, OLD, blob_files, echo


async def findings(engine):
    return {(f.topic, f.severity) for f in await examine(engine) if f.topic in ("blobs", "values")}


async def test_doctor_tries_the_blob_store_and_the_keys(serve, connect, in_folder, folder):
    engine = await serve(echo, encryption_keys=NEW, **in_folder)
    await engine.run(echo, LARGE)
    blobs = blob_files(folder)
    assert await findings(engine) == {("blobs", "ok")} and blob_files(folder) == blobs
    assert await findings(connect(encryption_keys=OLD, **in_folder)) == {
        ("blobs", "ok"),
        ("values", "warning"),
    }
    assert await findings(connect()) == {("values", "warning")}
    assert await findings(connect(blob_store=blobs[0].as_uri())) == {("blobs", "warning")}


async def test_a_folder_whose_volume_is_unmounted_is_away_and_is_not_made_again(serve, tmp_path, caplog):
    other = Path("/dev/shm")
    if not other.is_dir() or other.stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("this needs a second file system")

    @rdurable.workflow
    async def flow(ctx, value: str) -> str:
        await ctx.set_event("read", True)
        return value + await ctx.wait_for_signal("go")

    mount = tmp_path / "mount"
    with tempfile.TemporaryDirectory(dir=other) as volume:
        mount.symlink_to(volume)
        engine = await serve(flow, blob_store=mount.as_uri(), blob_threshold=1000)
        run = await engine.start(flow, LARGE)
        assert await engine.get_event(run.id, "read", wait="20s")
        mount.unlink()
        await engine.signal("go", "!")
        await eventually(lambda: "no longer mounted" in caplog.text)
        assert (await run.info()).input == "blob store unavailable" and not mount.exists()
        mount.symlink_to(volume)
        assert await run.result("20s") == LARGE + "!"
