"""What a retry would repeat can be seen beforehand, through every way in."""

import asyncio

import httpx
import pytest

import rdurable
from rdurable.web import create_app
from tests.support import reaches

from .flows import failing


@pytest.fixture
async def engine(serve):
    engine = await serve(failing)
    for run_id in ("a", "b"):
        await reaches(await engine.start(failing, "down", run_id=run_id), "failed")
    return engine


async def test_a_preview_names_the_steps_and_changes_nothing(engine, cli):
    before = await engine.handle("a").export()
    assert await engine.preview_retry("a") == []
    assert await engine.preview_retry("a", "reserve") == ["reserve"]
    with pytest.raises(rdurable.WaitNotFoundError):
        await engine.preview_retry("a", "absent")
    transport = httpx.ASGITransport(create_app(engine, token=None))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        response = await http.post("/api/runs/a/preview_retry", json={"from_step": "reserve"})
    assert response.json() == {"id": "a", "steps": ["reserve"]}

    shown = await cli("retry", "--workflow", "failing", "--from-step", "reserve", "--preview", "--yes")
    assert shown.rows == ["RUN STEP", "a reserve", "b reserve"]
    partly = (await cli("retry", "a", "absent", "--preview", "--json", status=1)).json
    assert (partly["repeats"], list(partly["errors"])) == ({"a": []}, ["absent"])
    assert await engine.handle("a").export() == before


async def test_the_blocking_client_previews_too(engine):
    try:
        assert await asyncio.to_thread(engine.sync.preview_retry, "a", "reserve") == ["reserve"]
    finally:
        await asyncio.to_thread(engine.sync.close)


async def test_a_bulk_retry_counts_the_steps_before_it_asks(engine, launch):
    program = await launch("retry", "--status", "failed", "--from-step", "reserve")
    await program.prints("Retry 2 runs?")
    assert "will repeat 2 completed steps." in program.screen.partition("Retry 2 runs?")[0]
    program.type("n\n")
    assert await program.ends() == 1
