"""The dashboard's HTML, as a browser without scripts would get it."""

import asyncio
import re
from datetime import UTC, datetime, timedelta
from html import unescape

import pytest
from fastapi import FastAPI
from pydantic import BaseModel

import rdurable
from rdurable.web import charts, create_app
from rdurable.web.render import relative, span

from ..support import eventually, reaches, statuses
from . import flows
from .flows import HTML, TOKEN, link_of, refused, suspended


async def read(http, path, **params):
    return (await http.get(path, params=params or None)).raise_for_status().text


def words(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def buttons(html):
    return set(re.findall(r"<button[^>]*>([^<]+)</button>", html.partition("<main")[2])) - {
        "Cancel run",
        "Keep it",
    }


def keys(html, tag):
    return re.findall(rf'<{tag} [^>]*data-key="([^"]*)"', html)


def href(html, text):
    return unescape(re.search(rf'href="\./([^"]*)">{text}</a>', html)[1])


async def test_an_empty_namespace_says_what_to_do(connect, client):
    http = client(create_app(connect(), token=None))
    for path, saying in [
        ("/", "No worker is alive"),
        ("/runs", "No runs yet"),
        ("/failures", "There are no failed runs"),
        ("/approvals", "No run is waiting"),
        ("/buffers", "No signals are buffered"),
    ]:
        assert saying in await read(http, path)


async def test_every_link_stays_under_the_prefix(engine, app, client):
    outer = FastAPI()
    outer.mount("/ops/flows", app)
    http = client(outer, headers=HTML, follow_redirects=True)
    await suspended(engine, flows.waiter, ["t"], run_id="a/../b#c")
    approval = await link_of(await engine.start(flows.gated))
    await reaches(await engine.start(flows.flaky), "failed")
    form = await http.get("/ops/flows")
    home = await http.post(form.url, data={"token": TOKEN})
    assert [cookie.path for cookie in http.cookies.jar] == ["/ops/flows"]

    todo, seen = [home.url, home.url.join(approval[1:]), home.url.join("runs")], set()
    while todo:
        url = todo.pop()
        assert url.path.startswith("/ops/flows/")
        if (page := (url.path, url.params.get("id"))) not in seen:
            seen.add(page)
            response = await http.get(url, follow_redirects=False)
            assert response.status_code == 200, url
            todo += [url.join(unescape(to)) for to in re.findall(r'(?:href|src)="([^"]*)"', response.text)]
    assert seen > {("/ops/flows/run", "a/../b#c"), ("/ops/flows/api/runs/a/../b#c", None)}
    assert ("/ops/flows/failure", None) in seen
    acted = await http.post("/ops/flows/run/pause", params={"id": "a/../b#c"})
    assert acted.url.path == "/ops/flows/run" and "Resume" in buttons(acted.text)


async def test_overview_buffers_and_schedules(engine, http):
    await engine.run(flows.echo, 1)
    await engine.start("unserved")
    await engine.signal("packed:42")
    await engine.signal("packed:42")
    await engine.publish_event("sale")
    for period in ("1h", "24h", "7d"):
        html = await read(http, "/", period=period)
        assert sorted(re.findall(r"<title>(\d+ \w+), from", html)) == ["1 completed", "1 pending"]
    worker = (await engine.stats()).workers[0].id
    for saying in ("Pending 1", "Completed 1", "unserved no worker", "Ready runs 1", worker, "0 0 29 2 *"):
        assert saying in words(html)
    assert re.search("packed:42 null 2 buffered .* sale null 1 buffered", words(await read(http, "/buffers")))

    for action, offered in [("pause", "Resume"), ("trigger", "Resume"), ("resume", "Pause")]:
        response = await http.post(f"/schedule/{action}?workflow=leap_day", follow_redirects=True)
        assert buttons(response.text) == {"Show", "Run now", offered}
    assert len((await engine.list_runs(workflow="leap_day")).runs) == 1
    refused(await http.post("/schedule/pause?workflow=echo"), 409, saying="has no schedule")


async def test_runs_are_filtered_paged_and_explained(engine, http):
    for n in range(52):
        await engine.start("unserved", run_id=f"u{n}", tags=["odd"] if n % 2 else [])
    await suspended(engine, flows.waiter, ["packed:42"], run_id="w")
    first = await read(http, "/runs", workflow="unserved", within="1h")
    assert keys(first, "tr") == [f"u{n}" for n in range(51, 1, -1)]
    assert "no live worker runs unserved" in first
    second = await read(http, href(first, "Older"))
    assert keys(second, "tr") == ["u1", "u0"] and "Older" not in second
    assert len(keys(await read(http, "/runs", tag="odd"), "tr")) == 26
    waiting = await read(http, "/runs", status="suspended")
    assert keys(waiting, "tr") == ["w"] and "waiting for signal packed:42" in waiting
    assert "No run matches" in await read(http, "/runs", status="failed")
    for query in ("status=asleep", "within=soon", "within=99999999d", "cursor=x"):
        refused(await http.get(f"/runs?{query}"), 422)


async def test_buttons_are_shown_only_where_they_work(engine, http):
    async def offered(run):
        return buttons(await read(http, "/run", id=run.id))

    live = {"Pause", "Cancel…"}
    assert await offered(await engine.start("unserved", delay="1h")) == live
    for workflow, input, more in [
        (flows.waiter, ["t"], {"Answer"}),
        (flows.listener, "e", {"Answer"}),
        (flows.updated, None, {"Answer"}),
        (flows.hooked, 1, {"Answer"}),
        (flows.gated, None, {"Approve", "Reject"}),
        (flows.family, 1, set()),
        (flows.sleeper, None, {"Wake now"}),
    ]:
        run = await suspended(engine, workflow, input)
        assert await offered(run) == live | more
    await engine.pause(run.id)
    assert await offered(run) == {"Resume", "Cancel…", "Wake now"}
    assert (await http.post("/run/answer", params={"id": run.id, "name": "nap"})).status_code == 303
    await engine.resume(run.id)
    await run.result()
    assert await offered(run) == set()

    run = await engine.start(flows.flaky)
    await reaches(run, "failed")
    assert await offered(run) == {"Retry", "Retry from here"}
    html = await read(http, "/run", id=run.id, show="failed")
    assert keys(html, "details") == ["print"]
    top = words(html.partition('id="error"')[2].partition("<details>")[0])
    assert 'in fail_once raise OSError("the printer is on fire")' in top
    assert "rdurable/runtime" not in html and "rdurable/worker" not in html
    await http.post("/run/retry", params={"id": run.id, "name": "print"})
    assert await run.result() == "printed"


async def test_a_run_shows_its_tree_logs_and_payloads(engine, http):
    await engine.start(flows.family, 2, run_id="f")

    async def all_waiting():
        return (await engine.stats()).by_status["suspended"] == 3

    await eventually(all_waiting)
    html = await read(http, "/run", id="f")
    assert keys(html, "li") == ["f/kid", "f/kid/kid"]
    assert "sleeping until" in html
    assert "child of f " in words(await read(http, href(html, "kid")))
    assert keys(await read(http, "/runs", parent="f"), "tr") == ["f/kid"]

    run = await suspended(engine, flows.hooked, 1)
    assert "INFO post to /api/webhooks/" in words(await read(http, "/run", id=run.id))
    await engine.run(flows.echo, "x" * 30_000, run_id="big")
    pasted = await http.get("/run", params={"id": " big "}, follow_redirects=True)
    assert pasted.text.count("Cut after") == 3
    missing = await http.get("/run?id=nobody", headers=HTML)
    assert missing.status_code == 404 and "nobody" in words(missing.text)


@rdurable.entity
class Counter(BaseModel):
    count: int = 0

    def add(self):
        self.count += 1


@rdurable.workflow
async def crowded(ctx):
    one = rdurable.Limit("printer", rate="1/1h")
    await ctx.set_event("progress", 1)
    await ctx.publish_event("begun")
    await ctx.patched("newer")
    await ctx.entity(Counter, "k").call("add")
    await ctx.start_child("unserved", detached=True)
    await ctx.step("first", lambda: None, limit=one)
    await asyncio.gather(
        ctx.step("second", lambda: None, limit=one),
        ctx.step("print", flows.fail_once, retries=1, backoff="1h"),
    )


async def test_every_kind_of_entry_is_drawn_and_a_backoff_can_be_cut_short(serve, client):
    engine = await serve(crowded, Counter)
    http = client(create_app(engine, token=None))
    run = await engine.start(crowded, run_id="r")
    for summary in ("limit printer", "retrying print"):
        await reaches(run, "suspended", summary)
    for each in await engine.list_runs():
        drawn = keys(await read(http, "/run", id=each.id), "details")
        assert each.id != "r" or drawn == [entry.name for entry in await run.journal()]
    (action,) = re.findall(r'action="\.(/run/answer[^"]*)"', await read(http, "/run", id="r"))
    assert (await http.post(unescape(action))).status_code == 303

    async def printed():
        return (await statuses(run))["print"] == "COMPLETED"

    await eventually(printed)
    assert 'title="2 attempts"' in await read(http, "/run", id="r")


async def test_a_long_journal_is_paged_and_searched(engine, http):
    run = await engine.start(flows.long, 230, run_id="r")
    await reaches(run, "suspended", "never")
    now = await read(http, "/run", id="r")
    assert keys(now, "details") == ["double[0]", "end"]
    assert keys(await read(http, "/run", id="r", show="open"), "details") == ["end"]
    first = await read(http, href(now, "previous generation"))
    names = [keys(html, "details") for html in (first, await read(http, href(first, "Next")))]
    assert [len(page) for page in names] == [200, 30]
    assert {*names[0], *names[1]} == {f"double[{n}]" for n in range(230)}
    assert keys(await read(http, "/run", id="r", generation=1, q="[229", page=9), "details") == [
        "double[229]"
    ]
    stale = await http.post("/run/answer?id=r&name=end&generation=1")
    refused(stale, 409, saying="continued as new")


def test_the_timeline_folds_a_long_wait_and_keeps_the_order():
    origin = datetime(2030, 1, 1, tzinfo=UTC)

    def entry(kind, start, end, wake=None):
        start, end, wake = (None if s is None else origin + timedelta(seconds=s) for s in (start, end, wake))
        return rdurable.JournalEntry("", kind, "COMPLETED", 1, None, None, wake, start, end)

    week = 7 * 86_400
    entries = [entry("step", 0, 1), entry("sleep", 1, week), entry("step", week, week + 2)]
    timeline = charts.Timeline(entries, origin, origin + timedelta(days=8))
    first, nap, last = (timeline.bars(each)[0] for each in entries)
    assert nap == pytest.approx(timeline.folds[0], abs=0.02)
    assert nap.width < first.width == pytest.approx(last.width / 2, abs=0.02)
    assert (first.start, last.start + last.width) == (0, 100)

    sleeping = entry("sleep", 0, None, wake=4)
    assert charts.Timeline([sleeping], origin, origin + timedelta(seconds=1)).bars(sleeping) == (
        (0, 25),
        (25, 75),
    )


def test_lengths_of_time_are_brief():
    lengths = [-1, 999, 1234, 59_999, 61_400, 3_659_000, 90_000_000]
    assert [span(ms) for ms in lengths] == ["0ms", "999ms", "1.23s", "60s", "1m1s", "1h1m", "1d1h"]
    now = datetime(2030, 1, 1, tzinfo=UTC)
    assert [relative(now + timedelta(seconds=s), now) for s in (0.5, -5, 90)] == ["now", "5s ago", "in 1m"]
