"""Plants a marker in every kind of value, and searches every file on disk for them."""

import json
import re

import pytest

from rdurable.client.doctor import audit, examine
from rdurable.store.script import prefix

from ..archive.flows import copied
from ..servers import Server
from ..support import eventually
from . import flows
from .flows import ALL, LARGE, NEW, Marks, blob_files, tour


@pytest.fixture
def server(resources, tmp_path):
    (tmp_path / "redis").mkdir()
    options = ("--rdbcompression", "no", "--appendfsync", "no")
    return resources.enter_context(Server(*options, dir=tmp_path / "redis"))


def markers_in(*files):
    return {
        found.decode() for file in files for found in re.findall(rb"MARKER-[\w-]+?-END", file.read_bytes())
    }


@pytest.mark.parametrize(
    ("encrypted", "offloaded", "keep_warm"), [(True, False, "60s"), (True, True, 0), (False, True, "60s")]
)
async def test_every_kind_of_value(
    server, serve, tmp_path, in_folder, folder, monkeypatch, encrypted, offloaded
):
    monkeypatch.setattr(flows, "mark", mark := Marks(LARGE if offloaded else ""))
    settings = {"encryption_keys": NEW if encrypted else None, **(in_folder if offloaded else {})}
    (archive := tmp_path / "archive").mkdir()
    engine = await serve(*ALL, url=server.url, archive=f"sqlite:///{archive}/runs.db", **settings)
    await tour(engine)
    await copied(engine)
    outputs = [run.output for run in await engine.list_runs(archived=True, workflow="guide")]
    assert outputs == [mark("result")]
    assert await audit(engine) == []
    server.call("SAVE")
    found = markers_in(*blob_files(tmp_path))
    assert bool(blob_files(folder)) == offloaded
    if encrypted:
        assert found == set()
    else:
        assert found == mark.used, "the search would miss a value in clear"
        # Texts never become blobs, and the refusal is short.
        texts = {"log", "label", "question", "reason-False", "reason-True", "refusal"}
        assert markers_in(*blob_files(tmp_path / "redis")) == {mark.short(kind) for kind in texts}
        assert mark.short("log") in markers_in(*blob_files(archive)), "the search would miss the archive"


async def test_an_ingest_entry_is_encrypted_once_it_is_applied(server, serve, namespace, tmp_path, in_folder):
    mark = Marks(LARGE)
    engine = await serve(*ALL, url=server.url, encryption_keys=NEW, **in_folder)
    stream = prefix(namespace) + "ingest"
    for fields in [
        ("signal", "go:r", "payload", json.dumps(mark.short("signal"))),
        ("start", "holds", "run_id", "r", "input", json.dumps(mark("input"))),
        ("publish", "paid", "payload", json.dumps({"order": 1, "sum": mark("event")})),
        ("signal", "t", "paylod", json.dumps(mark.short("misspelt"))),
        ("start", "echo", "run_id", "r", "input", json.dumps(mark.short("refused"))),
    ]:
        server.call("XADD", stream, "*", *fields)
    await eventually(lambda: server.call("XLEN", stream) == 0)
    assert await engine.handle("r").result() == [mark("input"), mark.short("signal")]
    assert (await engine.run("matches", 1))["sum"] == mark("event")
    (finding,) = [finding for finding in await examine(engine) if finding.topic == "ingest"]
    assert mark.short("misspelt") in finding.message and mark.short("refused") in finding.message
    server.call("SAVE")
    (snapshot,) = (tmp_path / "redis").glob("*.rdb")
    assert markers_in(snapshot, *blob_files(tmp_path / "blob store")) == set()
