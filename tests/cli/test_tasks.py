"""A file of tasks, served by `worker` and started by callers that have none of its code."""

import signal
from pathlib import Path

import httpx
import redis

from rdurable.store.script import prefix
from rdurable.web import create_app
from tests.support import eventually

APP = """
import os, pathlib, time
import rdurable

@rdurable.task(executor="process")
def work(word: str, hold: bool = False) -> list:
    if hold:
        pathlib.Path("holding").touch()
        while not os.path.exists("release"):
            time.sleep(0.01)
    return [word, os.getpid()]
"""


async def test_tasks_start_by_name_and_finish_in_a_drain(cli, launch, write, connect, redis_url, namespace):
    write("app.py", APP)
    engine, worker = connect(), await launch("worker", "app.py", "--process-pool", 1)
    assert (await cli("check", "app.py")).out == "No findings in 1 file.\n"  # a task is no workflow code

    await cli("start", "work", '{"word": "cli"}', "--id", "cli")
    transport = httpx.ASGITransport(create_app(engine, token=None))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        body = {"workflow": "work", "input": {"word": "http"}, "run_id": "http"}
        assert (await http.post("/api/runs", json=body)).status_code == 201
    with redis.Redis.from_url(redis_url) as client:
        fields = {"start": "work", "input": '{"word": "ingest"}', "run_id": "ingest"}
        client.xadd(prefix(namespace) + "ingest", fields)

    async def all_completed():
        return len((await engine.list_runs(status="completed")).runs) == 3

    await eventually(all_completed, timeout=40)
    [process] = worker.family()
    for word in ("cli", "http", "ingest"):
        assert await engine.handle(word).result() == [word, process.pid]

    held = await engine.start("work", {"word": "held", "hold": True})
    await eventually(Path("holding").exists)
    process.terminate()  # a service manager signals every process
    worker.process.send_signal(signal.SIGINT)
    await worker.prints("Stopping")
    Path("release").touch()
    assert await worker.ends() == 0
    assert [entry.status for entry in await held.journal()] == ["COMPLETED"]
    assert not worker.family()
