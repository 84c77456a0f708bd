"""The dashboard in Chromium. The browser is slow to start, so each test is a whole visit."""

import asyncio
import shutil
from contextlib import asynccontextmanager
from urllib.parse import urlencode

import pytest
from playwright.async_api import async_playwright, expect

import rdurable

from ..support import reaches
from . import flows
from .flows import TOKEN, link_of, suspended

expect.set_options(timeout=20_000)
pytestmark = pytest.mark.timeout(120)


@pytest.fixture
def visit(resources, listen):
    """`await visit(engine, token)` gives a page, which must log no error and ask no other server."""

    @asynccontextmanager
    async def browsing(url):
        chromium = shutil.which("chromium")
        assert chromium, "these tests need chromium on PATH"
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=chromium)
            page, faults = await browser.new_page(base_url=url), []
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
            page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
            yield page
            await browser.close()
        assert not faults

    async def visit(engine, token=None):
        return await resources.enter_async_context(browsing(await listen(engine, token)))

    return visit


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def test_buttons_and_live_updates(engine, visit):
    page = await visit(engine)
    status, alert = page.locator("#status"), page.locator("#alert")
    run = await suspended(engine, flows.waiter, ["a", "b", "c"], run_id="order/1")
    await page.goto("/runs")
    await page.get_by_role("link", name="order/1").click()
    b, c = (page.locator(f'.wait[data-key*="name={name}%40"]') for name in "bc")

    # What is typed, focused and open outlives an update that removes the row above it.
    await page.click("[data-key=a] summary")
    await b.get_by_role("textbox").fill("{size: 2}")
    await engine.signal("a", "from afar")
    await expect(page.get_by_text('"from afar"')).to_be_visible()
    await expect(page.locator(".wait")).to_have_count(2)
    await expect(b.get_by_role("textbox")).to_be_focused()
    await button(b, "Answer").click()
    await expect(alert).to_contain_text("double quotes")
    await expect(b.get_by_role("textbox")).to_have_value("{size: 2}")
    await b.get_by_role("textbox").fill('{"size": 2}')
    await button(b, "Answer").click()
    await expect(b).to_have_count(0)
    await expect(alert).to_be_empty()

    for name, then in [("Pause", "paused"), ("Resume", "suspended")]:
        await button(page, name).click()
        await expect(status).to_have_text(then)
    await button(page, "Cancel…").click()
    await page.get_by_label("Reason").fill("by mistake")
    await button(page, "Cancel run").click()
    await reaches(run, "cancelled", "by mistake")
    await button(page, "Retry").click()
    await button(c, "Answer").click()
    await expect(status).to_have_text("completed")
    assert await run.result() == ["from afar", {"size": 2}, None]

    first, second, third = [await suspended(engine, flows.gated, f"ask {n}") for n in range(3)]
    await page.get_by_role("link", name="Approvals").click()
    row = page.locator(".wait", has_text="ask 0")
    await row.get_by_label("Your name").fill("ops")
    await row.get_by_label("Note").fill("too much")
    await row.get_by_label("Note").press("Enter")  # which must not approve
    await button(row, "Reject").click()
    assert await first.result() == [False, "ops", "too much"]
    # The next approval has moved under the pointer. The second half of a double click must miss it.
    await expect(row).to_have_count(0)
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await page.get_by_role("link", name=second.id).click()
    await page.wait_for_url("**/run?*")
    await button(page, "Approve").click()
    assert await second.result() == [True, None, None]
    await page.goto(await link_of(third))
    await button(page, "Approve").click()
    await expect(page.get_by_role("heading")).to_have_text("Approved")
    assert await third.result() == [True, None, None]


async def test_a_visit_by_keyboard_alone(engine, visit):
    page = await visit(engine, TOKEN)
    keys = page.keyboard

    async def tab_to(target):
        await expect(target).to_be_visible()
        for _ in range(30):
            await keys.press("Tab")
            if await target.evaluate("it => it === document.activeElement"):
                return await expect(target).to_have_css("outline-style", "solid")
        pytest.fail(f"Tab never reached {target}")

    run = await suspended(engine, flows.waiter, ["a"], run_id="k:1")
    await page.goto("/buffers")
    await expect(page.get_by_label("Token")).to_be_focused()
    await keys.type(f"{TOKEN}\n")
    await page.wait_for_url("**/buffers")

    await tab_to(page.locator("#theme"))
    body = page.locator("body")
    await page.emulate_media(color_scheme="dark")
    await expect(body).to_have_css("background-color", "rgb(13, 15, 20)")
    await keys.press("Enter")
    await keys.type("/k:1\n")
    await page.wait_for_url("**/run?*")
    await expect(body).to_have_css("background-color", "rgb(246, 247, 249)")

    await tab_to(page.get_by_text("Skip to content"))
    await keys.press("Enter")
    await tab_to(button(page, "Cancel…"))
    await keys.press("Enter")
    await expect(page.get_by_label("Reason")).to_be_focused()
    await keys.press("Escape")
    await tab_to(page.get_by_label("JSON data"))
    await keys.type('"a/b"')
    await tab_to(button(page, "Answer"))
    await keys.press("Space")
    assert await run.result() == ["a/b"]
    await expect(page.locator("#status")).to_have_text("completed")
    await tab_to(page.locator("summary"))
    await keys.press("Enter")
    await expect(page.locator("details pre")).to_be_visible()

    # The page says when it can no longer follow, and asks again when the session has gone.
    await engine.delete(run.id)
    await page.evaluate("refresh()")
    await expect(page.locator("#live")).to_have_text("Out of date")
    await page.context.clear_cookies()
    await page.evaluate("void refresh()")
    await expect(page.get_by_label("Token")).to_be_visible()


TEXT = """"'></pre></title></textarea><mark title=x>{{ 7 * 7 }} &amp;"""


@rdurable.workflow(name=TEXT, queue=TEXT, schedule=rdurable.Cron("0 0 29 2 *"))
async def wordy(ctx, text=None):
    def fail():
        raise rdurable.NonRetryableError(text, details=text)

    ctx.log.warning("%s", text)
    await ctx.step(text, lambda: {text: text})
    await ctx.start_child("unserved", run_id=f"{text}2")
    await asyncio.gather(
        ctx.step(fail),
        ctx.wait_for_signal(text, label=text),
        ctx.wait_for_approval(f"{text}3", text, notify=lambda url: flows.links.update({text: url})),
        return_exceptions=True,
    )


async def test_users_text_stays_text(serve, visit):
    engine = await serve(wordy, namespace=f"{TEXT} in a browser")
    page = await visit(engine)
    link = await link_of(await suspended(engine, wordy, TEXT, run_id=TEXT, tags=[TEXT]))
    await engine.publish_event(TEXT)
    for path in (
        "/",
        f"/runs?{urlencode({'tag': TEXT, 'workflow': TEXT})}",
        f"/run?{urlencode({'id': TEXT})}",
        f"/run?{urlencode({'id': TEXT, 'q': TEXT})}",
        f"/run?{urlencode({'id': f'{TEXT} missing'})}",
        "/approvals",
        "/buffers",
        link,
    ):
        await page.goto(path)
        assert TEXT in await page.inner_text("main"), path
        assert await page.locator("mark, [title=x]").count() == 0, path
    await page.get_by_label("Note").fill(TEXT)
    await button(page, "Reject").click()
    await expect(page.get_by_role("heading")).to_have_text("Rejected")
    await expect(page.locator(".prose")).to_have_text([TEXT, TEXT])
