"""Failed runs are grouped, searched and retried in bulk, also by a server that has no key."""

import asyncio
import re
from base64 import urlsafe_b64encode
from collections import Counter
from html import unescape

import pytest

import rdurable
from rdurable.client import admin
from rdurable.protocol.records import ending_of
from rdurable.web import create_app, failures

from ..compose.kit import skip
from ..support import eventually, internals, reaches
from . import flows
from .flows import refused
from .test_pages import href, keys, read, words

mended, reserved = set(), Counter()


def reserve(run_id):
    reserved[run_id] += 1


def release():
    pass


def ship(how):
    rdurable.emit("packing")
    if how == "ship" and not mended:
        raise ConnectionError("no answer")


@rdurable.workflow
async def order(ctx, how):
    if how == "body":
        raise ConnectionError("no answer")
    await ctx.step("reserve", reserve, ctx.run_id)
    ctx.on_rollback(release)
    await ctx.step("ship", ship, how)


@pytest.fixture(autouse=True)
def afresh():
    mended.clear()
    reserved.clear()


@pytest.fixture
async def engine(serve):
    return await serve(order, partitions=2)


async def fail(engine, how, *ids, **options):
    for id in ids:
        await reaches(await engine.start(order, how, run_id=id, **options), "failed")


def previews(html):
    return [unescape(each) for each in re.findall(r'href="\.(/failure\?[^"]*)"', html)]


async def confirm(http, html):
    """Press the button of a preview as it was drawn."""
    action, endings = re.search(r'action="\.(/failure/retry[^"]*)".*?value="([^"]*)"', html, re.S).groups()
    response = await http.post(unescape(action), data={"endings": endings}, headers={"Rdurable-Script": "1"})
    return response.raise_for_status().json()["message"]


async def test_a_bulk_retry_takes_only_the_failures_that_its_preview_showed(engine, http):
    await fail(engine, "ship", "a", "b\n/c", "again", "replaced")
    await fail(engine, "body", "own")
    html = await read(http, "/failures")
    assert "5 runs in 2 groups" in words(html)
    assert re.search(
        r"ConnectionError order ship .* no answer .* 4 Preview .* workflow's code own", words(html)
    )
    by_step, by_body = previews(html)
    assert keys(await read(http, by_body), "tr") == ["own"]
    preview = await read(http, by_step)
    assert "8 completed steps will run again" in preview and "reserve 4 runs undo:release#1 4 runs" in words(
        preview
    )

    earlier = ending_of((await internals(engine).store().runs.outline("again"))["record"])
    await engine.retry("again")
    await reaches(engine.handle("again"), "failed")
    with pytest.raises(rdurable.RunStateError, match="since it was shown"):
        await internals(engine).store().control.retry("again", None, None, ending=earlier)
    await engine.delete("replaced")
    await fail(engine, "ship", "replaced", "late")
    assert keys(await read(http, by_step), "tr") == ["b\n/c", "a"]

    mended.add(True)
    assert await confirm(http, preview) == (
        "Retrying 2 runs of order. 2 had been retried or removed since the preview."
    )
    await asyncio.gather(*(engine.handle(id).result() for id in ("a", "b\n/c")))
    assert (reserved["a"], reserved["b\n/c"]) == (2, 2)
    assert {run.id for run in await engine.list_runs("failed")} == {"again", "replaced", "late", "own"}
    assert (await confirm(http, preview)).startswith("Retrying 0 runs")
    assert "None of these runs is left" in await read(http, by_step)
    refused(await http.post(by_step.replace("?", "/retry?")), 422, saying="Open the preview again")


async def test_a_stale_page_of_one_run_acts_on_no_later_failure_and_no_later_run(engine, http):
    async def actions(id, verb):
        found = re.findall(rf'action="\.(/run/{verb}[^"]*)"', await read(http, "/run", id=id))
        assert found
        return map(unescape, found)

    await fail(engine, "ship", "a")
    retries = await actions("a", "retry")
    await engine.retry("a")
    await reaches(engine.handle("a"), "failed")
    for action in retries:
        refused(await http.post(action), 409, saying="since it was shown")

    await engine.start("unserved", run_id="b")
    steering = await actions("b", "(?:pause|cancel)")
    await engine.cancel("b")
    await engine.delete("b")
    await engine.start("unserved", run_id="b")
    for action in steering:
        refused(await http.post(action), 409, saying="another run has its id")
    for action in await actions("b", "(?:pause|cancel)"):
        assert (await http.post(action)).status_code == 303


async def test_a_large_group_is_retried_in_parts_even_if_they_fail_again(engine, http, monkeypatch):
    monkeypatch.setattr(failures, "_RETRIED_AT_ONCE", 2)
    await fail(engine, "ship", "a", "b", "c")
    (path,) = previews(await read(http, "/failures"))
    first = await read(http, path)
    assert keys(first, "tr") == ["c", "b"] and "this page shows the next" in first
    assert await confirm(http, first) == "Retrying 2 runs of order."
    for id in "bc":
        await reaches(engine.handle(id), "failed")
    assert keys(await read(http, path), "tr") == ["a"]


async def test_a_search_by_cause_step_ending_and_tags_goes_on_in_the_archive(serve, client, tmp_path):
    archive = f"sqlite:///{tmp_path}/runs.db"
    engine = await serve(order, worker={"interval": "20ms"}, archive=archive, retention="3d")
    http = client(create_app(engine, token=None))
    await fail(engine, "ship", "old", tags=["eu", "gold"])
    skip(engine, "2d")
    await fail(engine, "ship", "new", tags=["eu"])
    await fail(engine, "body", "own", tags=["eu", "gold"])
    searches = {
        "cause_type=+builtins.ConnectionError+": ["own", "new", "old"],
        "cause_type=KeyError": [],
        "cause_type=ConnectionError&status=completed": [],
        "failed_step=ship": ["new", "old"],
        "failed_step=ship&ended=24h": ["new"],
        "failed_step=ship&tag=eu&tag=gold": ["old"],
    }
    for query, expected in searches.items():
        assert keys(await read(http, f"/runs?{query}"), "tr") == expected, query
    assert "2 runs in 2 groups" in words(await read(http, "/failures", ended="24h"))
    for path in ("/runs", "/failures"):
        refused(await http.get(f"{path}?ended=soon"), 422, saying="ended")

    skip(engine, "2d")

    async def removed():
        return (
            len((await engine.list_runs()).runs) == 2
            and len((await engine.list_runs(archived=True)).runs) == 3
        )

    await eventually(removed)
    html = await read(http, "/runs?failed_step=ship&tag=eu&tag=gold")
    assert keys(html, "tr") == []
    assert keys(await read(http, href(html, "Search the archive")), "tr") == ["old"]
    for query, expected in searches.items():
        assert keys(await read(http, f"/runs?archived=true&{query.replace('24h', '3d')}"), "tr") == expected
    assert 'id="stream"' not in await read(http, "/run", id="old")


@rdurable.workflow
async def asking(ctx):
    await asyncio.gather(
        ctx.wait_for_signal("t", type=flows.Order, label="secret"),
        ctx.wait_for_event("e", match={"secret": 1}),
        ctx.wait_for_approval("boss", "secret"),
    )


async def test_a_server_with_no_key_says_encrypted_and_can_still_retry(serve, connect, client):
    engine = await serve(order, asking, encryption_keys=f"one:{urlsafe_b64encode(bytes(32)).decode()}")
    http = client(create_app(connect(), token=None))
    await fail(engine, "ship", "a")
    await flows.suspended(engine, asking, run_id="b")
    await eventually(lambda: admin.approvals(engine))
    await engine.signal("buffered", "secret")
    (preview,) = previews(await read(http, "/failures"))
    for path in ("/failures", preview, "/runs", "/run?id=a", "/run?id=b", "/approvals", "/buffers"):
        shown = words(await read(http, path))
        assert "encrypted" in shown and not re.search("secret|no answer|packing", shown), path
    assert "cannot read: encrypted" in await read(http, "/run?id=a")
    assert "Expects encrypted" in words(await read(http, "/run?id=b"))
    mended.add(True)
    await confirm(http, await read(http, preview))
    await engine.handle("a").result()
