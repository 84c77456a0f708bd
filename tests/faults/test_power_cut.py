"""A power cut, made by slowing Redis's fsync, killing it, and cutting its file back to the last sync."""

import asyncio
import itertools
import os
import shutil
import subprocess
import sys

import pytest

import rdurable
from rdurable.model.settings import load_settings
from rdurable.store import health
from tests.servers import AclServer, Server
from tests.support import eventually

# Runs inside Redis, whose working directory holds its data.
SLOW_DISK = """
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int fdatasync(int fd) {
    struct stat file;
    fstat(fd, &file);
    usleep(40000);
    FILE *log = fopen("synced", "a");
    fprintf(log, "%lu %ld\\n", (unsigned long)file.st_ino, (long)file.st_size);
    return fclose(log);
}
"""


@pytest.fixture
def slow_disk(tmp_path, monkeypatch):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    library = tmp_path / "slow_disk.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=SLOW_DISK, text=True, check=True
    )
    monkeypatch.setenv("LD_PRELOAD", str(library))


def lose_what_was_not_synced(directory):
    synced = dict(map(int, line.split()) for line in (directory / "synced").read_text().splitlines())
    (log,) = directory.glob("appendonlydir/*.incr.aof")
    os.truncate(log, synced[log.stat().st_ino])


async def test_no_acknowledged_start_is_lost_with_io_threads(slow_disk, tmp_path):
    acknowledged = []

    async def keep_starting(url, client):
        async with rdurable.Engine(url) as engine:
            for number in itertools.count():
                await asyncio.sleep(0.007 * client)  # so that requests arrive during an fsync
                acknowledged.append((await engine.start("order", run_id=f"{client}.{number}")).id)

    with Server("--io-threads", "2", dir=tmp_path / "redis") as server:
        clients = [asyncio.create_task(keep_starting(server.url, client)) for client in range(6)]
        await eventually(lambda: len(acknowledged) >= 30)
        server.kill()
        for client in clients:
            client.cancel()
        await asyncio.wait(clients)
        lose_what_was_not_synced(tmp_path / "redis")
        server.restart()
        async with rdurable.Engine(server.url) as engine:
            kept = {run.id for run in (await engine.list_runs(limit=200)).runs}
    assert set(acknowledged) - kept == set()


async def test_a_user_who_cannot_leave_the_io_threads_still_works_and_is_warned_on_redis_8():
    with AclServer("--io-threads", "2") as server:
        assert await health.warnings(load_settings(url=server.url)) == []
        server.call("ACL", "SETUSER", "app", "-client|tracking")
        async with rdurable.Engine(server.url) as engine:
            assert (await engine.start("order")).created
        warned = "Allow +client|tracking" in "".join(await health.warnings(load_settings(url=server.url)))
        assert warned == (int(server.call("INFO")["redis_version"].split(".")[0]) >= 8)


@pytest.mark.parametrize(
    ("facts", "severity", "expected"),
    [
        ({}, "warning", "before it is on disk"),
        ({"tracking": "OK"}, "ok", "does not hold for other programs"),
        ({"io_threads_active": "0"}, "ok", "Every write is on disk"),
        ({"redis_version": "7.2.4"}, "ok", "Every write is on disk"),
    ],
)
def test_io_threads_are_judged(facts, severity, expected):
    threaded = {
        "redis_version": "8.8.0",
        "io_threads_active": "1",
        "aof_enabled": "1",
        "appendfsync": "always",
    }
    (finding,) = (each for each in health.judge(threaded | facts, 0) if each.topic == "persistence")
    assert finding.severity == severity and expected in finding.message
