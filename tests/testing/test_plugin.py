"""The plugin as other projects meet it, each in a pytest of its own."""

import os
import subprocess
import sys

import pytest

from tests.test_docs import ROOT, blocks

USES_THE_KIT = """
import asyncio, pytest, rdurable

@rdurable.workflow
async def flow(ctx):
    await ctx.sleep("1d")
    return await ctx.step(loop_id)

async def loop_id():
    return id(asyncio.get_running_loop())

async def check(durable):
    assert (await durable.list_runs()).runs == []
    durable.skip_time()
    assert await durable.run(flow) == await loop_id()
"""


@pytest.fixture
def project(tmp_path):
    def run(source, *plugins, ini="", **env):
        (tmp_path / "test_project.py").write_text(source)
        (tmp_path / "pytest.ini").write_text(f"[pytest]\n{ini}")
        loaded = [f"-p{plugin}" for plugin in ("rdurable", *plugins)]
        return subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-Werror", *loaded],
            cwd=tmp_path,
            env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ).stdout

    return run


def test_a_project_that_does_not_use_it_loads_no_engine_and_needs_no_server(project):
    source = """
import sys

def test_other():
    ours = {name for name in sys.modules if name.split(".")[0] in ("rdurable", "redis", "pydantic")}
    assert ours == {"rdurable", "rdurable.testing", "rdurable.testing.plugin"}

def test_kit(durable):
    pass

async def test_unmarked(durable):
    pass
"""
    output = project(source, PATH="")
    assert "1 passed, 2 errors" in output
    assert "Neither redis-server nor valkey-server is on PATH" in output
    assert "nothing runs this async test. Install pytest-asyncio" in output


def test_it_runs_on_the_tests_own_loop_and_never_on_the_configured_redis(project):
    source = """
@pytest.mark.asyncio
async def test_strict(durable):
    await check(durable)

@pytest.mark.asyncio(loop_scope="module")
async def test_wider_loop(durable):
    await check(durable)

@pytest.fixture
def anyio_backend():
    return "asyncio"

@pytest.mark.anyio
async def test_anyio(durable):
    await check(durable)

@pytest.fixture
def prepared(durable):
    durable.deps = "from a fixture"

@pytest.mark.asyncio
async def test_through_another_fixture(prepared, durable):
    assert durable.deps == "from a fixture"
    await check(durable)

import pytest_asyncio

@pytest_asyncio.fixture
async def started(durable):
    return await durable.start(flow)

@pytest.mark.asyncio
async def test_through_an_async_fixture(started, durable):
    await durable.advance("1d")
    assert await started.result() == await loop_id()
"""
    ini = "asyncio_default_fixture_loop_scope = function"
    output = project(
        USES_THE_KIT + source, "asyncio", "anyio", ini=ini, RDURABLE_URL="unix:///no/such/socket"
    )
    assert "5 passed in" in output, output


def test_the_manuals_tests_pass(project):
    source = "".join(blocks(ROOT / "docs/testing.md"))
    output = project(
        source, "asyncio", ini="asyncio_mode = auto\nasyncio_default_fixture_loop_scope = function"
    )
    assert f"{source.count('def test_')} passed in" in output, output
