"""What a page shows is so, and what it leaves out it says."""

import re
from datetime import UTC, datetime
from html import unescape
from zoneinfo import ZoneInfo

import pytest

import rdurable
from rdurable.web import create_app

from ..compose.kit import skip
from ..support import reaches
from . import flows
from .flows import link_of, suspended
from .test_pages import href, keys, read, words


@pytest.fixture
def dashboard(client):
    return lambda engine: client(create_app(engine, token=None))


async def test_a_schedule_shows_its_own_time_its_last_run_and_why_nothing_starts(connect, dashboard):
    @rdurable.workflow(schedule=rdurable.Cron("0 9 29 2 *", tz="Europe/Paris", overlap="skip"))
    async def report(ctx):
        await ctx.sleep("1h")

    engine = connect(report)
    http = dashboard(engine)
    async with engine.worker(drain_timeout=0):
        html = await read(http, "/")
        year = int(re.search(r"Next \w+ (\d+)-02-29 09:00 CET", html)[1])
        tick = datetime(year, 2, 29, 9, tzinfo=ZoneInfo("Europe/Paris")).astimezone(UTC)
        assert f'title="{tick:%Y-%m-%d %H:%M:%S} UTC"' in html and "It has not run yet" in html
        await http.post("/schedule/trigger?workflow=report")
        (run,) = await engine.list_runs()
        await reaches(engine.handle(run.id), "suspended")
        html = await read(http, "/")
        assert "skipped until the last run ends, which is suspended" in html and "Next " not in html
        assert href(html, "Last run") == f"run?id={run.id}"
    assert "No live worker runs this workflow" in await read(http, "/")


async def test_buffers_show_the_oldest_with_payload_and_expiry_and_can_be_searched(engine, http):
    await engine.signal("first", {"kg": 2}, ttl="3d")
    await engine.signal("large", "x" * 5000)
    for n in range(220):
        await engine.signal(f"t{n}")
    hook = await link_of(await suspended(engine, flows.hooked, 1))
    html = await read(http, "/buffers")
    shown = keys(html, "div")  # those sent in one millisecond go by name
    assert len(shown) == 200 and set(shown) > {"first", "large", *(f"t{n}" for n in range(180))}
    assert re.search(r'first {"kg":2} 1 buffered .{9,20} expires in (3d|2d23h)', words(html))
    assert "large A payload of 4.9 KiB" in words(html) and "The oldest 200 of 222 tokens" in words(html)
    assert keys(await read(http, "/buffers", q=" T219 "), "div") == ["t219"]

    await engine.signal(f"reply to {hook}")
    assert len(keys(await read(http, "/buffers", q="reply to"), "div")) == 1
    assert keys(await read(http, "/buffers", q=hook[-32:-24]), "div") == []


async def test_a_failed_child_is_shown_however_old(serve, dashboard):
    @rdurable.workflow
    async def item(ctx, n):
        assert n not in (3, 7)

    @rdurable.workflow
    async def batch(ctx):
        for n in range(50):
            await ctx.start_child(item, n, run_id=f"c{n}", detached=True)

    engine = await serve(batch, item)
    await engine.run(batch, run_id="r")
    for n in (3, 7):
        await reaches(engine.handle(f"c{n}"), "failed")
    html = await read(dashboard(engine), "/run", id="r")
    assert keys(html, "li") == ["c3", "c7", *(f"c{n}" for n in range(30, 50))]
    assert "the newest of 50" in words(html)


async def test_logs_say_what_was_dropped_and_where_a_retry_began(serve, dashboard):
    @rdurable.workflow
    async def chatty(ctx):
        for n in range(11):
            for _ in range(100):
                ctx.log.info("line")
            await ctx.step(f"s{n}", lambda: None)
        ctx.log.info("printing")
        await ctx.step("print", flows.fail_once)

    engine = await serve(chatty)
    run = await engine.start(chatty)
    await reaches(run, "failed")
    skip(engine, "3d")
    await engine.retry(run.id)
    await run.result()
    text = words(await read(dashboard(engine), "/run", id=run.id))
    assert "102 earlier lines were dropped" in text
    assert "+3d +3d" not in text  # on the timeline's axis
    assert re.search(
        r"printing Retried .* ran again, and logged again\. \d{4}-\d\d-\d\d \S+ INFO printing", text
    )


async def test_a_run_shows_nothing_that_is_not_its_own(engine, http):
    await engine.start("unserved", run_id="later", delay="1h")
    text = words(await read(http, "/run", id="later"))
    assert "Duration Not begun" in text and "Started" not in text
    await reaches(await engine.start(flows.long, 2, run_id="r"), "suspended", "never")
    assert "Input 1" in words(await read(http, "/run", id="r"))
    assert "Input The input of generation 1 is not kept" in words(
        await read(http, "/run", id="r", generation=1)
    )


async def test_a_cancel_that_no_worker_has_heard_of_is_shown(connect, dashboard):
    engine = connect(flows.sleeper)
    async with engine.worker(drain_timeout=0):
        run = await suspended(engine, flows.sleeper)
    await engine.cancel(run.id, "wrong account")
    for path in ("/runs", f"/run?id={run.id}"):
        assert re.search(
            "cancelling .*wrong account · no live worker", words(await read(dashboard(engine), path))
        )


async def test_pages_of_runs_lead_back_and_spaces_around_a_tag_do_not_matter(engine, http):
    for n in range(151):
        await engine.start("unserved", run_id=f"u{n}", tags=[" spaced" if n else "plain"])
    pages = [await read(http, "/runs")]
    while "Older" in pages[-1]:
        pages.append(await read(http, href(pages[-1], "Older")))
    html = pages.pop()
    assert len(pages) == 3
    while pages:
        html = await read(http, href(html, "Newer"))
        assert keys(html, "tr") == keys(pages.pop(), "tr")
    assert keys(await read(http, "/runs", tag=" plain "), "tr") == ["u0"]
    assert len(keys(await read(http, href(html, " spaced")), "tr")) == 50
    assert '<option value="90m" selected>' in await read(http, "/runs", within="90m")


async def test_a_late_decider_is_told_why(serve, dashboard):
    engine = await serve(flows.gated)
    http = dashboard(engine)
    expired = await suspended(engine, flows.gated)
    (wait,) = (await expired.info()).waits
    links = [await link_of(expired)]
    skip(engine, "7d")
    await reaches(expired, "failed")
    decided = await suspended(engine, flows.gated)
    links.insert(0, await link_of(decided))
    await engine.reject(decided.id, "boss", by="ann")
    for link, why in zip(
        links, ["ann had already rejected this.", "this approval had timed out."], strict=True
    ):
        late = await http.post(link, data={"decision": "approve"})
        assert late.status_code == 409 and f"not recorded: {why}" in unescape(late.text)
    assert (await http.get("/fate", params={"id": expired.id, "wait": wait.id})).json() == {
        "message": "Timed out."
    }
