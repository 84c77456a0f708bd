"""On a real Cluster, a node that is down takes only its own partitions out of what spans the namespace."""

import asyncio
import time

import httpx
import pytest

from rdurable.client import admin, doctor
from rdurable.client.blobs import collect
from rdurable.protocol.homes import home_of
from rdurable.store import health
from rdurable.store.script import prefix_of
from rdurable.store.stats import scrape
from rdurable.web import create_app

from ..cli.conftest import cli  # noqa: F401
from ..servers import Cluster
from ..support import eventually, internals

N = 6
IDS = [f"r{i}" for i in range(24)]


@pytest.fixture
def keep_warm():
    return "60s"


async def test_a_node_is_checked_and_then_missed(connect, cli, monkeypatch, namespace, tmp_path):  # noqa: F811
    monkeypatch.delenv("RDURABLE_PARTITIONS", raising=False)
    with Cluster("--cluster-require-full-coverage", "no", replicas=False) as cluster:
        blobs = {"blob_store": tmp_path.as_uri(), "blob_threshold": 2000}
        engine = connect(url=cluster.url, partitions=N, request_timeout="60s", **blobs)
        settings = internals(engine).settings
        for run_id in IDS:
            await engine.start("other", "x" * 5000, run_id=run_id)
        owners = [cluster.owner(prefix_of(settings, partition)) for partition in range(N)]
        node = next(each for each in owners if each is not owners[0])
        down = [partition for partition in range(N) if owners[partition] is node]
        left = [run_id for run_id in IDS if home_of(run_id, N) not in down]
        sentence = f"Redis did not answer for partitions {down[0]}, {down[1]}"

        node.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
        (warning,) = await health.warnings(internals(connect(url=cluster.url)).settings)
        assert warning.startswith(f"On 127.0.0.1:{node.port}: maxmemory-policy is allkeys-lru")

        node.kill()
        began = time.monotonic()
        client = ("--url", cluster.url, "--namespace", namespace)
        transport = httpx.ASGITransport(create_app(engine, token=None))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
            page, stats, findings, scraped, refusal, failures, overview, _, printed = await asyncio.gather(
                connect(url=cluster.url, **blobs).list_runs(),
                engine.stats(),
                doctor.audit(engine),
                asyncio.to_thread(scrape, settings, 5),
                asyncio.gather(collect(engine, 0), return_exceptions=True),
                http.get("/api/failures"),
                http.get("/"),
                admin.workflows(engine),
                cli("stats", *client),
            )
        assert [run.id for run in page] == left[::-1]
        assert page.missing_partitions == stats.missing_partitions == scraped.stats.missing == down
        assert stats.by_status["pending"] == len(left)
        assert [each.message.startswith(sentence) for each in findings] == [True]
        assert "needs every partition" in str(refusal[0])
        assert failures.headers["missing-partitions"] == f"{down[0]}, {down[1]}"
        assert overview.status_code == 200 and sentence in overview.text
        assert overview.text.count("Not answering") == len(down)
        assert f"{down[0]} down" in printed.rows and sentence in printed.err

        paused, examined = await asyncio.gather(
            cli("pause", "--workflow", "other", "--json", *client, status=1), doctor.examine(engine)
        )
        assert sorted(paused.json["runs"]) == sorted(left) and paused.json["missing_partitions"] == down
        assert [each.topic for each in examined if each.severity == "broken"] == ["partitions"]
        assert time.monotonic() - began < 30, "a call waited for its whole request_timeout"

        stuck = next(name for name in map(str, range(100)) if home_of(name, N) in down)
        sending = asyncio.create_task(engine.signal_with_start("other", run_id=f"{{{left[0]}}}", token=stuck))

        async def clogged():
            return [each for each in (await engine.stats()).partitions if each.unsent_age_ms]

        (source,) = await eventually(clogged)
        sending.cancel()
        assert (source.partition, source.unsent) == (home_of(left[0], N), 1)
