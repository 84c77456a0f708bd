"""The stored format: earlier stores open, later ones are refused, and the manual lists every key."""

import asyncio
import re
from pathlib import Path

import pytest

import rdurable
from rdurable.client.doctor import audit, examine
from rdurable.model.settings import load_settings
from rdurable.protocol.homes import home_of
from rdurable.store.script import prefix, prefix_of, sources
from tests.faults import format_two
from tests.faults.every_state import WORKFLOWS, finish
from tests.faults.flows import both_ways
from tests.faults.saved_store import STORES, contents, load
from tests.support import prefixes

ROOT = Path(__file__).parents[2]


@both_ways
@pytest.mark.parametrize("path", sorted(STORES.glob("*.json")), ids=lambda path: path.stem)
@pytest.mark.one_partition("the saved stores have one")
async def test_a_saved_store_opens_and_every_run_in_it_finishes(connect, serve, server, namespace, path):
    load(path, server, namespace)
    engine = connect()
    assert await audit(engine) == []
    runs = (await engine.list_runs(limit=100)).runs
    assert {run.status for run in runs} == set(rdurable.RunStatus)
    reasons = {wait.reason for run in runs for wait in run.waits}
    assert reasons == {"timer", "event", "children", "limit", "budget-pause", "code-error", "manual-pause"}
    if path.stem != "format-1":
        await format_two.finish(engine)
    await finish(await serve(*WORKFLOWS, worker={"interval": "20ms"}))
    unended = await engine.list_runs(status=["pending", "running", "suspended", "paused"], limit=100)
    assert {run.id for run in unended} & {run.id for run in runs} == {"entity:Counter:a"}


@pytest.mark.one_partition("the saved stores have one")
async def test_the_first_write_stamps_a_format_that_has_a_saved_store(connect, server, namespace):
    engine = connect()
    await engine.stats()
    assert contents(server, namespace) == {}
    await engine.signal("s")
    assert (STORES / f"format-{server.call('HGET', prefix(namespace) + 'meta', 'format')}.json").exists()


def test_homes_and_the_prefixes_of_partitions_never_change():
    assert [home_of(name, 16) for name in ("order-1", "order-{42}", "{}", "é")] == [11, 3, 8, 1]
    settings = load_settings(namespace="shop", partitions=4)
    assert [prefix_of(settings, partition) for partition in range(4)] == [
        "rd:{shop}:",
        "rd:{shop/1.0}:",
        "rd:{shop/2.2}:",
        "rd:{shop/3.0}:",
    ]


def test_the_manual_lists_the_keys_that_the_script_uses():
    script = sources()["lua/keys.lua"]
    manual = (ROOT / "docs/storage.md").read_text("utf-8")
    listed = set(
        re.findall(
            r"^\| `([a-z]+:?)[^`]*` \| (?:string|hash|list|set|sorted set|stream|channel) ", manual, re.M
        )
    )
    assert listed == set(re.findall(r"(?:^  \w+ =|NAMESPACE \.\.) '([a-z]+:?)[a-z]*'", script, re.M))


def move_on(server, namespace):
    with server.client() as client, client.pipeline() as at_once:
        for start in prefixes(namespace):
            at_once.hset(start + "meta", "format", 3)
        at_once.execute()


@pytest.mark.corrupts
async def test_a_newer_format_is_refused_untouched(connect, server, namespace, effects):
    engine = connect(*effects.workflows)
    run = await engine.start("relay", run_id="r")
    move_on(server, namespace)
    before = contents(server, namespace)
    for refused in (
        lambda: engine.start("relay"),
        lambda: engine.signal("r"),
        lambda: engine.cancel("r"),
        lambda: engine.worker().run(),
        lambda: examine(engine),
        run.info,
        run.result,
    ):
        with pytest.raises(rdurable.StoreFormatError, match="Upgrade rdurable"):
            await refused()
    assert contents(server, namespace) == before


@pytest.mark.corrupts
async def test_a_running_worker_stops_when_the_format_moves_on(connect, server, namespace, effects):
    engine = connect(*effects.workflows)
    working = asyncio.create_task(engine.worker(interval="20ms").run())
    await engine.run("nap", "1ms")
    move_on(server, namespace)
    before = contents(server, namespace)
    with pytest.raises(rdurable.StoreFormatError):
        await working
    assert contents(server, namespace) == before
