"""A run's attempts and its stream."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import rdurable
from rdurable.model.records import AttemptInfo
from rdurable.web import charts, create_app

from ..support import reaches
from .test_pages import href, read, words


async def write():
    attempt = rdurable.current_step().attempt
    for word in (f"try {attempt} ", "<b>", "old"):
        rdurable.emit(word)
    if attempt < 3:
        raise ConnectionError("the model hung up")
    rdurable.emit({"done": 1}, stream="progress")


async def ramble():
    for n in range(300):
        rdurable.emit(f"{n:03}" + "." * 997)
    rdurable.emit("x" * 500_000 + "the end")


@rdurable.workflow
async def author(ctx):
    await ctx.step("first", lambda: None, limit=(slow := rdurable.Limit("model", rate="1/200ms")))
    await ctx.step("write", write, retries=2, backoff="10ms", limit=slow)
    await ctx.wait_for_signal("more")
    await ctx.step("ramble", ramble)


def stream(html):
    return words(html.partition('id="stream"')[2].partition("</section>")[0])


async def test_a_run_shows_each_attempt_and_what_stands_of_its_stream(serve, client):
    engine = await serve(author)
    http = client(create_app(engine, token=None))
    run = await engine.start(author, run_id="r")
    await reaches(run, "suspended", "more")
    html = await read(http, "/run", id="r")
    assert stream(html).endswith("Stream Open default progress write try 3 <b>old")
    assert stream(await read(http, href(html, "progress"))).endswith('write {"done":1}')
    summary = html.partition('data-key="write"')[2].partition("</summary>")[0]
    assert re.findall(r'class="attempt is-(\w+)', summary) == ["failed", "failed", "completed"]
    assert 'class="waiting"' in summary and re.search(r"Attempt \d · waited \w+ for a limit", words(html))

    await engine.signal("more")
    await run.result()
    html = await read(http, "/run", id="r")
    assert "Ended · only its end is shown" in stream(html) and stream(html).endswith("xthe end")
    assert len(html) < 100_000


def test_waiting_is_drawn_apart_from_running():
    origin = datetime(2030, 1, 1, tzinfo=UTC)

    def at(seconds):
        return origin + timedelta(seconds=seconds)

    history = (
        AttemptInfo(1, at(2), None, {"worker": 2000}),  # its worker died
        AttemptInfo(2, at(4), at(5), {}),
        AttemptInfo(3, None, None, {}, "limit", at(6)),
    )
    entry = rdurable.JournalEntry("", "step", "SLEEPING", 2, None, None, None, at(2), None, history)
    drawn = charts.Timeline([entry], origin, at(10)).attempts(entry)
    assert [(each.waiting, each.running, each.outcome, each.waited_ms) for each in drawn] == [
        ((0, 20), (20, 0.5), "CUT_SHORT", {"worker": 2000}),
        (None, (40, 10), "FAILED", {}),
        ((60, 40), None, "QUEUED", {"limit": 4000}),
    ]
    cancelled_in_backoff = replace(entry, status="CANCELLED", ended_at=at(9), attempt_history=history[:2])
    timeline = charts.Timeline([cancelled_in_backoff], origin, at(10))
    assert timeline.attempts(cancelled_in_backoff)[-1].outcome == "FAILED"
