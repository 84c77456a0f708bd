"""A button on an old page, or an old link, decides nothing that was asked since."""

import re
from html import unescape

import pytest

import rdurable
from rdurable.web import create_app

from ..compose.kit import broken, skip
from ..support import eventually, reaches
from .flows import refused


@pytest.fixture
async def shop(serve, client):
    """A run that asks about $50, and about $250,000 whenever its first step runs again."""
    amounts, links = iter(["$50", "$250,000"]), []

    @rdurable.workflow
    async def payout(ctx, then):
        amount = await ctx.step("quote", lambda: next(amounts))
        await ctx.wait_for_approval("pay", f"Pay out {amount}?", notify=links.append, timeout="1h")
        await (ctx.continue_as_new(then) if then == "continue" else ctx.step(broken))

    engine = await serve(payout)
    return engine, client(create_app(engine, token=None)), links


def form_of(response):
    return {
        "decision": "approve",
        "wait": unescape(re.search(r'name="wait" value="(.*?)"', response.text)[1]),
    }


@pytest.mark.parametrize("then", ["continue", "retry"])
async def test_old_pages_and_links_are_told_who_decided(shop, then):
    engine, http, links = shop
    run = await engine.start("payout", then, run_id="r")
    await eventually(lambda: links)
    await reaches(run, "suspended")
    pages = [(await http.get(path)).text for path in ("/run?id=r", "/approvals")]
    actions = [unescape(each) for page in pages for each in re.findall(r'"\.(/run/(?:app|rej).*?)"', page)]
    assert len(actions) == 4
    form = form_of(await http.get(links[0]))

    await engine.approve("r", "pay", by="ann")
    if then == "retry":
        await reaches(run, "failed")
        await engine.retry("r", "quote")
    await eventually(lambda: links[1:])
    for action in actions:
        refused(await http.post(action), 409, saying="approved by ann")
    for data in (form, {"decision": "approve"}):
        late = await http.post(links[0], data=data)
        assert late.status_code == 409 and "<h1>Approved</h1>" in late.text and "<b>ann</b>" in late.text
        assert "$50" in late.text and "$250,000" not in late.text
    assert (await http.post(links[1], data=form)).status_code == 409
    assert [wait.label for wait in (await reaches(run, "suspended")).waits] == ["Pay out $250,000?"]
    assert (await http.post(links[1], data=form_of(await http.get(links[1])))).status_code == 303


async def test_a_link_that_is_not_sent_again_serves_the_same_question_but_its_old_page_does_not(shop):
    engine, http, links = shop
    run = await engine.start("payout", "retry", run_id="r")
    (link,) = await eventually(lambda: links)
    await reaches(run, "suspended")
    form = form_of(await http.get(link))
    skip(engine, "1h")
    await reaches(run, "failed")
    await engine.retry("r")
    await reaches(run, "suspended")
    late = await http.post(link, data=form)
    assert late.status_code == 409 and "It timed out." in late.text
    assert (await http.post(link, data=form_of(await http.get(link)))).status_code == 303
    assert links == [link]


async def test_a_decision_that_is_asked_for_again_gets_a_new_link(shop):
    engine, http, links = shop
    run = await engine.start("payout", "retry", run_id="r")
    (old,) = await eventually(lambda: links)
    await reaches(run, "suspended")
    await http.post(old, data={"decision": "reject", "by": "ann"})
    await reaches(run, "failed")
    assert await engine.preview_retry("r", "pay") == ["pay:notify"]
    await engine.retry("r", "pay")
    (new,) = await eventually(lambda: links[1:])
    late = await http.post(old, data={"decision": "approve"})
    assert late.status_code == 409 and "<h1>Rejected</h1>" in late.text
    assert (await http.post(new, data={"decision": "approve"})).status_code == 303
