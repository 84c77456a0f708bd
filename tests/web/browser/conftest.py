"""One Chromium, one worker and one server for all the tests here, which therefore share an event loop."""

import os
import shutil
from contextlib import AsyncExitStack

import pytest_asyncio
from playwright.async_api import async_playwright, expect

import rdurable
from rdurable.client.doctor import audit

from ...conftest import _empty
from .. import flows
from ..serving import serving
from . import flows as more

expect.set_options(timeout=20_000)
shared = pytest_asyncio.fixture(scope="package", loop_scope="package")


@shared
async def browser():
    """With FIREFOX set to its program, a stock Firefox instead, over WebDriver BiDi."""
    async with async_playwright() as playwright:
        if firefox := os.environ.get("FIREFOX"):
            browser = await playwright.firefox.launch(
                channel="moz-firefox", executable_path=shutil.which(firefox)
            )
        else:
            chromium = shutil.which("chromium")
            assert chromium, "these tests need chromium on PATH"
            browser = await playwright.chromium.launch(executable_path=chromium)
        yield browser
        await browser.close()


@shared
async def engine(redis_url):
    async with rdurable.Engine(redis_url, [*flows.ALL, *more.ALL], namespace=more.NAMESPACE) as engine:
        async with engine.worker(drain_timeout=0):
            yield engine
        assert not await audit(engine)
    _empty(redis_url, more.NAMESPACE)


@shared
async def site(engine):
    async with serving(engine) as url:
        yield url


@shared
async def tab(browser):
    page, faults = await browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
    page.on(
        "request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url)
    )
    return page, faults


@pytest_asyncio.fixture(loop_scope="package")
async def page(tab):
    """It must log no error, and ask no other host."""
    page, faults = tab
    faults.clear()
    await page.set_viewport_size({"width": 1280, "height": 720})
    yield page
    assert not faults


@pytest_asyncio.fixture(loop_scope="package")
async def stack(page):
    """For a test's own servers, which the page leaves before they stop."""
    async with AsyncExitStack() as stack:
        yield stack
        await page.goto("about:blank")
