"""`rdurable blobs gc` deletes what nothing refers to, and nothing else, whatever moves meanwhile."""

import asyncio
import os
import time

import pytest
import redis

import rdurable
from rdurable.client import admin
from rdurable.client.blobs import collect
from rdurable.payloads import envelopes
from tests.support import keys_of, prefix_at

from ..support import eventually, home
from . import flows
from .flows import ALL, LARGE, Marks, blob_files, echo, holds, tour


@pytest.fixture
def client(resources, redis_url):
    return resources.enter_context(redis.Redis.from_url(redis_url, decode_responses=True))


async def test_it_deletes_only_old_blobs_of_its_namespace_that_nothing_refers_to(
    serve, connect, in_folder, folder, shell, monkeypatch, namespace
):
    assert "RDURABLE_BLOB_STORE" in (await shell("blobs", "gc", status=2)).err
    monkeypatch.setenv("RDURABLE_BLOB_STORE", in_folder["blob_store"])
    assert (await shell("blobs", "gc", "--json")).json["deleted"] == 0
    engine = await serve(echo, **in_folder)
    await connect(namespace=namespace.upper(), **in_folder).signal("t", LARGE)
    kept, dropped = await engine.start(echo, LARGE), await engine.start(echo, LARGE)
    assert await kept.result() == await dropped.result()
    await engine.delete(dropped.id)
    (stranger := blob_files(folder)[-1].with_name("not ours")).touch()
    assert (await shell("blobs", "gc", "--json")).json["too_new"] == 6
    for path in blob_files(folder):
        os.utime(path, (0, time.time() - 25 * 3600))
    assert "Would delete 3 blobs" in (await shell("blobs", "gc", "--dry-run")).out
    assert len(blob_files(folder)) == 8
    assert "Deleted 3 blobs (0.0 MB). Kept 3 in use" in (await shell("blobs", "gc")).out
    assert len(blob_files(folder)) == 5 and stranger.exists()
    assert (await kept.export())["output"] == f'"{LARGE}"'


async def test_it_keeps_a_blob_wherever_it_is_referred_to(
    serve, in_folder, folder, client, namespace, monkeypatch
):
    monkeypatch.setattr(flows, "mark", Marks(LARGE))
    engine = await serve(*ALL, **in_folder)
    await tour(engine)
    await collect(engine, 0)
    client.config_set("rdbcompression", "no")
    keys = [key for key in keys_of(client, namespace, "*") if ":sender:" not in key]
    dumps = [client.execute_command("DUMP", key, NEVER_DECODE=True) or b"" for key in keys]
    referred = envelopes.blob_names(b" ".join(dumps).decode("latin-1"))
    assert len(referred) > 30 and {path.name for path in blob_files(folder)} == referred


async def test_it_refuses_a_redis_that_never_had_the_blobs(connect, in_folder, folder, client, namespace):
    engine = connect(**in_folder)
    await engine.signal("t", LARGE)
    client.delete(*keys_of(client, namespace, "*"))
    with pytest.raises(rdurable.RunStateError, match="never referred to a blob"):
        await collect(engine, 0)
    assert len(blob_files(folder)) == 1


async def test_a_value_that_moves_to_a_key_the_search_has_passed_is_found(serve, in_folder, folder):
    engine = await serve(holds, **in_folder)
    await engine.signal("go:r", LARGE)
    (blob,) = blob_files(folder)
    steer = home(engine, "r").steer
    await steer.call("begin_collection", "search")
    with pytest.raises(rdurable.RunStateError, match="another `blobs gc`"):
        await collect(engine, 0)
    await engine.run(holds, 1, run_id="r")
    assert blob.name in (await steer.call("finish_collection", "search"))[0]


async def test_a_search_that_stands_still_is_given_up(connect, in_folder, client, namespace):
    engine = connect(**in_folder)
    await engine.signal("t", LARGE)
    steer = home(engine, "t").steer
    await steer.call("begin_collection", "search")
    client.hset(prefix_at(namespace, "t") + "meta", "collecting", 1)
    with pytest.raises(rdurable.RunStateError, match="stood still"):
        await steer.call("finish_collection", "search")
    assert (await collect(engine, 0)).in_use == 1


async def test_a_long_buffer_that_shrinks_during_the_search_is_read_whole(serve, connect, in_folder, folder):
    engine = connect(**{**in_folder, "blob_threshold": 200_000})
    await engine.signal("t", "x" * 200_000)
    for _ in range(10):  # enough for one script
        await engine.signal("t", "x" * 110_000)
    await asyncio.gather(*(engine.signal("t", 1, ttl="1ms") for _ in range(10)))
    steer = home(engine, "t").steer
    await steer.call("begin_collection", "search")
    done, cursor, found = await steer.call("blob_references", "search", ["signals:s|t"], "0")
    assert (done, list(found)) == (0, [])

    async def expired():
        return [buffer.count for buffer in await admin.signal_buffers(engine)] == [11]

    await serve(echo)
    await eventually(expired)
    done, cursor, found = await steer.call("blob_references", "search", ["signals:s|t"], cursor)
    assert (done, found) == (1, [path.name for path in blob_files(folder)])
    await steer.call("finish_collection", "search")
