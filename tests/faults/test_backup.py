"""Runs the commands of docs/backup.md on real servers."""

import asyncio
import logging
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import rdurable
from rdurable.client.doctor import audit, examine
from tests.servers import QUICK_REPLICATION, Server
from tests.support import eventually, reaches

PAGE = (Path(__file__).parents[2] / "docs/backup.md").read_text(encoding="utf-8")
BACK_UP, PUT_IN_PLACE, LOOK, REPLICATE, HAND_OVER = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)

pytestmark = pytest.mark.skipif(not shutil.which("redis-cli"), reason="redis-cli is not installed")
charges = Counter()


@rdurable.workflow
async def order(ctx, size: int) -> int:
    receipt = await ctx.step("charge", lambda: charges.update([ctx.run_id]) or "x" * size)
    return len(receipt) + await ctx.wait_for_signal(ctx.run_id)


@pytest.fixture
def shell(tmp_path):
    async def shell(commands, **variables):
        program = f'rdurable() {{ "{sys.executable}" -m rdurable "$@"; }}\n{commands}'
        env = {**os.environ, **{name: str(value) for name, value in variables.items()}}
        options = {"cwd": tmp_path, "env": env, "capture_output": True, "text": True, "timeout": 60}
        done = await asyncio.to_thread(subprocess.run, ["sh", "-ec", program], **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return shell


@pytest.fixture
async def old():
    """A server with a run that waits, and a signal for a run that has yet to start."""
    charges.clear()
    with Server(*QUICK_REPLICATION) as server:
        async with rdurable.Engine(server.url, [order]) as engine, engine.worker():
            await reaches(await engine.start(order, 1_000_000, run_id="waiting"), "suspended")
            await engine.signal("later", 2)
        yield server


async def finish(server):
    async with rdurable.Engine(server.url, [order]) as engine, engine.worker():
        await engine.signal("waiting", 1)
        assert await engine.handle("waiting").result("20s") == 1_000_001
        assert await (await engine.start(order, 5, run_id="later")).result("20s") == 7
        assert await audit(engine) == []
    assert charges["waiting"] == 1


async def restore_warnings(server):
    async with rdurable.Engine(server.url) as engine:
        findings = await examine(engine)
    return [each for each in findings if each.topic == "restore" and each.severity == "warning"]


async def test_dump_rdb_is_warned_of_and_the_procedure_restores_it(old, shell, tmp_path, caplog):
    await shell(BACK_UP, OLD=old.url)
    (data := tmp_path / "data").mkdir()
    shutil.copy(tmp_path / "backup.rdb", data / "dump.rdb")
    with Server(dir=data) as trapped:
        assert trapped.call("DBSIZE") == 0
        with caplog.at_level(logging.WARNING, "rdurable.health"):
            async with rdurable.Engine(trapped.url, [order]) as engine, engine.worker():
                await eventually(lambda: "dump.rdb" in caplog.text)
        trapped.restart()  # with what the worker wrote
        (warning,) = await restore_warnings(trapped)
        assert "appendonly.aof" in warning.fix

    await shell(PUT_IN_PLACE, DATA=data)
    with Server(dir=data) as new:
        assert re.search(r"order +1", await shell(LOOK, NEW=new.url))
        assert await restore_warnings(new) == []
        new.restart()
        await finish(new)


async def test_only_a_snapshot_that_is_not_the_servers_own_is_warned_of(old, shell, tmp_path, caplog):
    with Server(dir=tmp_path / "data") as new:
        assert await restore_warnings(new) == []
        old.call("SAVE")
        old.restart()
        assert await restore_warnings(old) == []
        await shell(BACK_UP, OLD=old.url)
        shutil.copy(tmp_path / "backup.rdb", tmp_path / "data/dump.rdb")  # newer than the empty file
        new.restart()
        assert len(await restore_warnings(new)) == 1
        with caplog.at_level(logging.WARNING, "rdurable.health"):
            async with rdurable.Engine(new.url, [order]) as engine, engine.worker():
                assert "dump.rdb" in caplog.text


async def test_a_move_loses_no_write_that_was_acknowledged(old, shell):
    sent = []

    async def send():
        async with rdurable.Engine(old.url, request_timeout="300ms") as engine:
            while True:
                sent.append((await engine.start(order, 1, delay="1h")).id)

    with Server(*QUICK_REPLICATION) as new:
        servers = {"OLD": old.url, "NEW": new.url, "OLD_HOST": "127.0.0.1", "OLD_PORT": old.port}
        await shell(REPLICATE, **servers)
        sending = asyncio.create_task(send())
        await eventually(lambda: sent)
        await shell(HAND_OVER, **servers)
        with pytest.raises(rdurable.StoreUnavailableError):
            await sending
        old.kill()
        new.restart()
        async with rdurable.Engine(new.url) as engine:
            assert set(sent) <= {run.id for run in await engine.list_runs(limit=100_000)}
        await finish(new)
