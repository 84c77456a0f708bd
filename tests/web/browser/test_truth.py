"""A page says what is so, to the keyboard and to a phone too."""

from urllib.parse import urlencode

import pytest
from playwright.async_api import expect

import rdurable

from ...proxy import Proxy
from ...support import reaches
from .. import flows
from ..flows import TOKEN, link_of, suspended
from ..serving import serving
from .flows import MARKS, NAMESPACE, TEXT, button, reconcile_quarterly_invoices, refresh, wordy

pytestmark = MARKS


async def test_an_outage_shows_its_cause_and_the_age_of_the_page(engine, page, redis_url, stack):
    to_redis = stack.enter_context(Proxy(redis_url))
    behind = await stack.enter_async_context(rdurable.Engine(to_redis.url, namespace=NAMESPACE))
    site = await stack.enter_async_context(serving(behind))
    to_server = stack.enter_context(Proxy(site))
    await page.goto(to_server.url.replace("redis:", "http:"))
    banner = page.locator("#outage")
    for outage, cause in [
        (to_redis.down, "Cannot use Redis at redis://127.0.0.1"),
        (to_server.stalled, "server is not answering"),
    ]:
        with outage():
            await expect(banner).to_contain_text(cause, timeout=8000)  # well before request_timeout
            await expect(banner).to_be_visible()
            await expect(page.locator("#live")).to_have_text("Out of date")
            await expect(banner).to_contain_text("What you see is")
        await expect(banner).to_be_hidden()
    with to_server.down():
        await refresh(page)
        await expect(banner).to_contain_text("server cannot be reached")


async def test_back_shows_the_filters_that_are_applied(engine, page, site):
    await page.goto(f"{site}/runs")
    await page.get_by_label("Created within").select_option("1h")
    await page.get_by_label("Tag").fill("nobody")
    await button(page, "Filter").click()
    await expect(page.get_by_text("No run matches")).to_be_visible()
    await page.go_back()
    await expect(page.get_by_label("Tag")).to_have_value("")
    await expect(page.get_by_label("Created within")).to_have_value("")
    await page.goto(site)  # whose charts are filtered in place
    await page.get_by_label("Workflow").select_option("echo")
    await button(page, "Show").click()
    await page.wait_for_url("**workflow=echo")
    await page.go_back()
    await expect(page.get_by_label("Workflow")).to_have_value("")


# Whatever is cut off, lies beyond the screen, or is a word that was broken over two lines.
UNREADABLE = """words => {
  const cut = [...document.querySelectorAll("html, .card, .name")]
    .filter((it) => it.scrollWidth > it.clientWidth + 1);
  const broken = [...document.querySelectorAll("td, td b")].filter((it) => {
    const range = document.createRange();
    range.selectNodeContents(it);
    const lines = new Set([...range.getClientRects()].map((box) => box.top));
    return words.includes(it.textContent) && lines.size > 1;
  });
  return [...cut, ...broken].map((it) => it.outerHTML.slice(0, 80));
}"""


async def preview_of(engine, run):
    (group,) = await engine.failures((await run.info()).workflow)
    query = {"workflow": group.workflow, "cause_type": group.cause_type, "step": group.step}
    return f"/failure?{urlencode({**query, 'until': 10**13})}"


async def test_a_phone_shows_whole_names_and_the_reason(engine, page, site):
    run = await engine.start(reconcile_quarterly_invoices, run_id="invoice-" + "0123456789" * 12)
    await reaches(run, "failed")
    await page.set_viewport_size({"width": 390, "height": 800})
    for path in ("/", f"/run?id={run.id}", "/failures", await preview_of(engine, run), "/runs?status=failed"):
        await page.goto(site + path)
        assert await page.evaluate(UNREADABLE, ["reconcile_quarterly_invoices"]) == [], path
    await expect(page.get_by_role("link", name=run.id)).to_be_in_viewport(ratio=1)
    await expect(page.get_by_text("KeyError")).to_be_in_viewport(ratio=1)


async def test_a_visit_by_keyboard_alone(engine, browser, page, stack):
    site = await stack.enter_async_context(serving(engine, TOKEN))
    other = await stack.enter_async_context(serving(engine, "another-token"))
    keys = page.keyboard

    async def tab_to(target):
        await expect(target).to_be_visible()
        for _ in range(30):
            await keys.press("Tab")
            if await target.evaluate("it => it === document.activeElement"):
                return await expect(target).to_have_css("outline-style", "solid")
        pytest.fail(f"Tab never reached {target}")

    run = await suspended(engine, flows.waiter, ["k"], run_id="k:1")
    await page.goto(f"{site}/buffers")
    await expect(page.get_by_label("Token")).to_be_focused()
    await keys.type(f"{TOKEN}\n")
    await page.wait_for_url("**/buffers")
    # Signing in to another dashboard on this host must leave this session alone.
    assert (await page.request.post(f"{other}/login", form={"token": "another-token"})).url == f"{other}/"

    await tab_to(page.locator("#theme"))
    body = page.locator("body")
    if browser.browser_type.name == "chromium":  # Firefox cannot be told the system's theme
        await page.emulate_media(color_scheme="dark")
        await expect(body).to_have_css("background-color", "rgb(13, 15, 20)")
        await page.emulate_media(color_scheme="light")
    await expect(body).to_have_css("background-color", "rgb(246, 247, 249)")
    await keys.press("Enter")
    await keys.type("/k:1\n")
    await page.wait_for_url("**/run?*")
    await expect(body).to_have_css("background-color", "rgb(13, 15, 20)")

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
    await expect(page.locator(".wait")).to_be_focused()
    await tab_to(page.locator("summary"))
    await keys.press("Enter")
    await expect(page.locator("details pre")).to_be_visible()

    # The page says when it can no longer follow, and asks again when the session has gone.
    await engine.delete(run.id)
    await refresh(page)
    await expect(page.locator("#outage")).to_contain_text("k:1")
    await page.context.clear_cookies()
    await expect(page.get_by_label("Token")).to_be_visible()


async def test_users_text_stays_text(engine, page, site):
    link = await link_of(await suspended(engine, wordy, TEXT, run_id=TEXT, tags=[TEXT]))
    await engine.publish_event(TEXT, TEXT)
    for path in (
        "/",
        f"/runs?{urlencode({'tag': TEXT, 'workflow': TEXT})}",
        f"/run?{urlencode({'id': TEXT, 'q': TEXT})}",
        f"/run?{urlencode({'id': f'{TEXT} missing'})}",
        f"/failures?{urlencode({'workflow': TEXT})}",
        f"/failure?{urlencode({'workflow': TEXT, 'cause_type': TEXT, 'step': TEXT, 'until': 0})}",
        "/approvals",
        f"/buffers?{urlencode({'q': TEXT})}",
        link,
    ):
        await page.goto(site + path)
        assert TEXT in await page.inner_text("main"), path
        assert await page.locator("mark, [title=x]").count() == 0, path
    await page.get_by_label("Note").fill(TEXT)
    await button(page, "Reject").click()
    await expect(page.get_by_role("heading")).to_have_text("Rejected")
    await expect(page.locator(".prose")).to_have_text([TEXT, TEXT])
