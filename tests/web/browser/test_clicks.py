"""A click does what the person saw."""

from playwright.async_api import expect

from ...support import reaches
from .. import flows
from ..flows import link_of, suspended
from .flows import MARKS, button, packing, refresh, slow_to_stop

pytestmark = MARKS


async def middle(locator):
    box = await locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


async def test_buttons_and_live_updates(engine, page, site):
    status, alert = page.locator("#status"), page.locator("#alert")
    run = await suspended(engine, flows.waiter, ["a", "b", "c"], run_id="order/1")
    await page.goto(f"{site}/run?id=order/1")
    a, b, c = (page.locator(".wait").nth(n) for n in range(3))

    # What is typed, focused and open outlives an update, and the page updates by itself.
    await page.click("[data-key=a] summary")
    await b.get_by_role("textbox").fill("{size: 2}")
    await engine.signal("a", "from afar")
    await expect(a).to_contain_text("Answered.")
    await expect(page.get_by_text('"from afar"')).to_be_visible()
    await expect(b.get_by_role("textbox")).to_be_focused()
    await button(b, "Answer").click()
    await expect(alert).to_contain_text("double quotes")
    await expect(b.get_by_role("textbox")).to_have_value("{size: 2}")
    await b.get_by_role("textbox").fill('{"size": 2}')
    await button(b, "Answer").click()
    await expect(b).to_be_focused()
    await expect(alert).to_be_empty()

    for name, then in [("Pause", "paused"), ("Resume", "suspended")]:
        await button(page, name).click()
        await expect(page.locator("#actions")).to_be_focused()
        await reaches(run, then)
    await button(page, "Cancel…").click()
    await page.get_by_label("Reason").fill("by mistake")
    await page.keyboard.press("Enter")
    await reaches(run, "cancelled", "by mistake")
    await refresh(page)
    await button(page, "Retry").click()
    await reaches(run, "suspended")
    await refresh(page)
    await button(c, "Answer").click()
    assert await run.result() == ["from afar", {"size": 2}, None]
    await refresh(page)
    await expect(status).to_have_text("completed")


async def test_the_dialog_is_modal_and_a_cancel_is_seen_at_once(engine, page, site):
    run = await suspended(engine, slow_to_stop)
    await page.goto(f"{site}/run?id={run.id}")
    beneath = await middle(button(page, "Approve"))
    await button(page, "Cancel…").click()
    await page.get_by_label("Force").check()
    await page.mouse.dblclick(*beneath)
    await expect(page.get_by_role("dialog")).to_be_hidden()
    await button(page, "Cancel…").click()
    await expect(page.get_by_label("Force")).not_to_be_checked()
    await page.get_by_label("Reason").fill("wrong account")
    await button(page, "Cancel run").click()
    await expect(page.locator("#status")).to_have_text("cancelling")
    await expect(page.locator("#why")).to_contain_text("wrong account")
    await reaches(run, "suspended", "sleeping")
    assert (await run.journal())[0].status == "CANCELLED"  # and not approved


async def test_a_decided_row_stays_and_says_who_decided(engine, page, site):
    runs = [await suspended(engine, flows.gated, f"ask {n}") for n in range(3)]
    await page.goto(f"{site}/approvals")
    first, second, third = (page.locator(".wait", has_text=f"ask {n}") for n in range(3))
    await second.get_by_label("Your name").fill("bob")
    await second.get_by_label("Note").press("Enter")  # which must not decide
    await button(second, "Approve").hover()
    place = await middle(button(second, "Approve"))
    await engine.reject(runs[0].id, "boss", by="ann", note="too much " * 60)
    await refresh(page)
    await expect(first).to_contain_text("Rejected by ann: too much")
    await expect(button(first, "Approve")).to_be_disabled()
    assert await middle(button(second, "Approve")) == place
    await page.mouse.dblclick(*place)
    assert await runs[1].result() == [True, "bob", None]
    await expect(second).to_contain_text("Approved by bob.")
    await expect(page.locator("#alert")).to_be_empty()
    await expect(button(third, "Approve")).to_be_enabled()

    # On a link's page, the first of two clicks has decided by the time that the second is sent.
    await page.goto(site + await link_of(runs[2]))
    first_click = {"decision": "approve", "wait": await page.input_value("[name=wait]")}
    await page.request.post(page.url, form=first_click)
    await button(page, "Approve").click()
    await expect(page.get_by_role("heading")).to_have_text("Approved")
    await expect(page.get_by_role("alert")).to_have_count(0)


async def test_nothing_else_takes_the_place_of_what_is_under_the_pointer(engine, page, site):
    run = await suspended(engine, flows.sleeper, tags=["held"])
    await page.goto(f"{site}/runs?tag=held")
    await page.get_by_role("link", name=run.id).hover()
    await engine.start("unserved", tags=["held"])
    await refresh(page)
    await expect(page.locator("#live")).to_have_text("List held")
    await page.mouse.down()
    await page.mouse.up()
    await expect(page.get_by_role("heading", level=1)).to_have_text(run.id)

    await button(page, "Cancel…").hover()
    await engine.cancel(run.id, force=True)
    await refresh(page)  # Retry is now where Cancel was
    await page.mouse.down()
    await page.mouse.up()
    await expect(page.locator("#alert")).to_contain_text("that click did nothing")
    assert (await run.info()).status == "cancelled"


async def test_a_typed_wait_shows_its_shape_and_keeps_what_was_typed(engine, page, site):
    run = await suspended(engine, packing, "box")
    await page.goto(f"{site}/run?id={run.id}")
    row = page.locator(".wait", has_text='Expects {"kg": number}')
    await expect(page.locator(".wait", has_text='Matches {"hard": true}')).to_be_visible()
    await button(row, "Answer").click()
    await expect(page.locator("#alert")).to_contain_text("does not fit Parcel, so the wait is still open")

    await row.get_by_role("textbox").fill('{"kg": ')
    await page.get_by_role("link", name="Open", exact=True).click()
    await expect(page.locator("#timeline [aria-current]")).to_have_text("Open")
    await engine.publish_event("nudge box", {"hard": True})
    await reaches(run, "suspended", "approval")
    await refresh(page)
    await expect(row).to_contain_text("Withdrawn")
    await expect(page.locator(".wait", has_text="Supervisor")).to_contain_text("Ask again?")
    await engine.answer(run.id)
    await reaches(run, "suspended", "signal box")
    await refresh(page)
    await page.keyboard.type("2}")
    await button(row, "Answer").click()
    assert await run.result() == 2


async def test_run_now_links_to_its_run_and_a_drop_takes_only_what_it_named(engine, page, site):
    await page.goto(site)
    await button(page.locator(".wait", has_text="leap_day"), "Run now").click()
    await page.locator("#done", has_text="Started run").get_by_role("link").click()
    await expect(page.get_by_role("heading", level=1)).to_contain_text("leap_day-")

    await engine.signal("stale:1", "seen")
    await page.goto(f"{site}/buffers?q=stale")
    await button(page, "Drop…").click()
    await engine.signal("stale:1", "unseen")
    await refresh(page)
    await button(page, "Drop").click()
    await expect(page.locator("#done")).to_have_text("Dropped 1 signal of stale:1.")
    await expect(page.locator(".wait")).to_contain_text('"unseen"')


async def test_a_bulk_retry_does_what_its_dialog_said_and_a_stream_moves_nothing(engine, page, site):
    async def failed():
        run = await engine.start("stumbling")
        await reaches(run, "failed")
        return run

    first, _ = await failed(), await failed()
    await page.goto(f"{site}/failures?workflow=stumbling")
    await page.get_by_role("link", name="Preview retry").click()
    await button(page, "Retry 2 runs…").click()
    late = await failed()
    await refresh(page)
    await button(page, "Retry 2 runs").click()
    await expect(page.locator("#done")).to_have_text("Retrying 2 runs of stumbling.")
    await expect(page.get_by_text("None of these runs is left")).to_be_visible()
    assert [run.id for run in await engine.list_runs("failed", "stumbling")] == [late.id]

    await engine.signal(first.id, "Once")
    await page.goto(f"{site}/run?id={first.id}")
    text = page.locator("#stream .prose")
    await expect(text).to_have_text("Once")
    before = await page.locator("#stream").bounding_box()
    await engine.signal(first.id, "\nupon" * 50 + "\na time")
    await expect(text).to_contain_text("a time")
    after, drawn = await page.locator("#stream").bounding_box(), await text.bounding_box()
    assert after["height"] == before["height"]
    assert drawn["y"] + drawn["height"] <= after["y"] + after["height"]  # its end is in view
