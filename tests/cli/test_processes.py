"""`worker`, `dev` and `serve`, as processes on a terminal."""

import json
import re
import signal
import socket
from pathlib import Path

import httpx
import pytest

from rdurable.testing.local_redis import _free_port
from tests.support import eventually, reaches

from .flows import DEFUSED, HOSTILE, failing

APP = """
import logging, os, time
import rdurable

def slow(message):
    logging.getLogger("shop").info("%s", message)
    while not os.path.exists("release"):
        time.sleep(0.01)
    return os.getpid()

@rdurable.workflow
async def job(ctx, message):
    return await ctx.step("slow", slow, message)

@rdurable.workflow
async def greet(ctx):
    await ctx.wait_for_signal("go")
    return "hello"
"""


@pytest.fixture(autouse=True)
def _app(write):
    write("app.py", APP)


async def fetch(url, **headers):
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        return await client.get(url, headers=headers)


async def test_a_worker_serves_several_namespaces_and_drains(launch, connect, namespace):
    first, second, port = connect(), connect(namespace=namespace + "-2"), _free_port()
    namespaces = ("--namespace", namespace, "--namespace", namespace + "-2")
    worker = await launch("worker", "app", *namespaces, "--log-format", "json", "--metrics-port", port)
    runs = [await engine.start("job", "busy", run_id="j") for engine in (first, second)]
    await worker.prints('"busy"', times=2)
    assert "rdurable_" in (await fetch(f"http://127.0.0.1:{port}/metrics")).text

    worker.process.send_signal(signal.SIGINT)
    await worker.prints("Stopping")
    Path("release").touch()
    assert await worker.ends() == 0
    for run in runs:
        assert (await run.journal())[0].output == worker.process.pid
    assert not (await first.stats()).workers
    lines = [json.loads(line) for line in worker.screen.splitlines()]
    assert [(line["run_id"], line["step"]) for line in lines if line["logger"] == "shop"] == [
        ("j", "slow")
    ] * 2


async def test_worker_flags_reach_the_worker(launch, connect, write):
    write("app.py", APP + '\n@rdurable.workflow(queue="gpu")\nasync def render(ctx):\n    pass\n')
    worker = await launch("worker", "app.py", "--queue", "gpu", "--concurrency", 7)
    await worker.prints("for: render\n")
    assert [each.concurrency for each in (await connect().stats()).workers] == [7]


async def test_text_logs_and_a_second_ctrl_c(launch, connect):
    worker = await launch("worker", "app.py", NO_COLOR="1")
    await connect().start("job", HOSTILE, run_id="j")
    await worker.prints(f"INFO    [j slow] {DEFUSED}\n")
    worker.process.send_signal(signal.SIGINT)
    await worker.prints("Stopping")
    worker.process.send_signal(signal.SIGINT)
    assert await worker.ends() == 130


async def test_a_failed_run_is_logged_as_a_sentence(serve, caplog):
    await reaches(await (await serve(failing)).start(failing, "no funds", run_id="f"), "failed")
    (message,) = [each for each in caplog.messages if each.startswith("run 'f' failed")]
    assert message.partition("\n")[0] == (
        "run 'f' failed: StepError: step \"charge\" failed: ConnectionError: no funds"
    )


async def test_processes_are_restarted_and_stop_with_their_supervisor(launch, connect):
    supervisor = await launch("worker", "app.py", "--processes", "2")
    await supervisor.prints("is ready", times=2)
    victim = supervisor.family()[0]
    victim.kill()
    await supervisor.prints(f"Worker {victim.pid} was killed by signal 9")
    await supervisor.prints("is ready", times=3)
    assert len(supervisor.family()) == 2
    supervisor.process.terminate()
    assert await supervisor.ends() == 0
    assert supervisor.screen.count("stopped.") == 2
    assert not supervisor.family()


async def test_processes_drain_when_their_supervisor_is_killed(launch, connect):
    supervisor = await launch("worker", "app.py", "--processes", "1")
    await supervisor.prints("is ready")
    assert supervisor.family()
    supervisor.process.kill()
    await eventually(lambda: not supervisor.family())
    assert not (await connect().stats()).workers


async def test_a_worker_without_redis_says_so_and_exits(launch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {
            "RDURABLE_URL": f"redis://127.0.0.1:{closed.getsockname()[1]}",
            "RDURABLE_REQUEST_TIMEOUT": "2800ms",
        }
        for program in [await launch("worker", "app.py", *how, **env) for how in ([], ["--processes", 2])]:
            assert await program.ends() == 1
            assert re.search("Is Redis running.*\n.*cannot use Redis", program.screen)


@pytest.mark.timeout(180)
async def test_dev_reloads_keeps_its_data_and_leaves_nothing_running(launch, connect, write):
    url, port = f"redis://127.0.0.1:{_free_port()}", _free_port()
    engine = connect(url=url)
    dev = await launch("dev", "app.py", "--url", url, "--port", port)
    await dev.prints("is ready")
    await reaches(run := await engine.start("greet", run_id="kept"), "suspended")
    assert "kept" in (await fetch(f"http://127.0.0.1:{port}/runs")).text

    write("app.py", APP + "def (")
    await dev.prints("It starts again when a file changes")
    assert "SyntaxError" in dev.screen
    write("app.py", APP.replace("hello", "howdy"))
    await dev.prints("is ready", times=2)
    await engine.start("job", "stuck in a thread")
    await dev.prints("stuck in a thread")
    assert any("server" in process.name() for process in dev.family())
    dev.process.send_signal(signal.SIGINT)
    assert await dev.ends() == 0
    assert not dev.family()
    assert Path(".rdurable/.gitignore").read_text() == "*\n"

    Path("release").touch()
    dev = await launch("dev", "app.py", "--url", url, "--port", port, RDURABLE_TOKEN="a-secret")
    await dev.prints("is ready")
    assert (await fetch(f"http://127.0.0.1:{port}/api/stats")).status_code == 401
    await engine.signal("go")
    assert await run.result() == "howdy"
    assert dev.family()
    dev.process.send_signal(signal.SIGHUP)  # the terminal is closed
    assert await dev.ends() == 0
    assert not dev.family()


async def test_dev_uses_a_redis_that_listens_and_names_a_busy_port(launch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        dev = await launch("dev", "app.py", "--port", busy.getsockname()[1], COLUMNS="200")
        assert await dev.ends() == 1
    assert re.search("cannot listen on .* --port", dev.screen)
    assert "dashboard is at" not in dev.screen
    assert not Path(".rdurable").exists()


async def test_serve(launch, connect):
    await connect().start("flow", run_id="r")
    port, token = _free_port(), "a-long-enough-secret-token"
    server = await launch("serve", "--port", port, RDURABLE_TOKEN=token)
    await server.prints(f"http://127.0.0.1:{port}")
    url = f"http://127.0.0.1:{port}/api/runs/r"
    assert (await fetch(url)).status_code == 401
    assert (await fetch(url, authorization=f"Bearer {token}")).status_code == 200
    server.process.terminate()
    assert await server.ends() == 0
    assert token not in server.screen


async def test_serve_takes_its_host_and_token_as_flags(launch):
    port, token = _free_port(), "a-long-enough-secret-token"
    server = await launch("serve", "--host", "localhost", "--port", port, "--token", token)
    await server.prints(f"http://localhost:{port}")
    url = f"http://localhost:{port}/api/stats"
    assert (await fetch(url)).status_code == 401
    assert (await fetch(url, authorization=f"Bearer {token}")).status_code == 200
