import asyncio
import base64
import os
import shutil
import socket
import sys
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

import agent
import httpx
import pytest
import uvicorn
from playwright.async_api import async_playwright, expect
from pydantic_ai import ModelHTTPError

import rdurable
from rdurable.testing import LocalRedis

expect.set_options(timeout=30_000)


@pytest.fixture(autouse=True)
def quick_model(monkeypatch):
    monkeypatch.setattr(agent, "WORD_SECONDS", 0)


@asynccontextmanager
async def web_server(port=0):
    """Gives the port. On the way out it cuts the responses that are still open."""
    listener = socket.create_server(("127.0.0.1", port))
    server = uvicorn.Server(uvicorn.Config(agent.app, lifespan="off", ws="none", log_config=None))
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield listener.getsockname()[1]
    finally:
        server.should_exit = True
        while not serving.done():
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await asyncio.wait([serving], timeout=0.02)


@pytest.fixture
async def engine(monkeypatch):
    with LocalRedis() as redis:
        monkeypatch.setenv("RDURABLE_URL", redis.url)
        monkeypatch.setenv("RDURABLE_ENCRYPTION_KEYS", f"test:{base64.b64encode(os.urandom(32)).decode()}")
        async with rdurable.Engine(workflows=[agent.chat]) as engine:
            monkeypatch.setattr(agent, "engine", engine)
            yield engine


@pytest.fixture
async def worker_process(engine):
    command = (sys.executable, "-m", "rdurable", "worker", agent.__file__)
    process = await asyncio.create_subprocess_exec(*command, env={**os.environ, "RDURABLE_LEASE": "1s"})
    yield process
    with suppress(ProcessLookupError):
        process.kill()
    await process.wait()


@pytest.fixture
async def page():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield await browser.new_page()
        await browser.close()


async def say(page, text):
    await page.get_by_label("Message").fill(text)
    await page.get_by_role("button", name="Send").click()


async def test_the_page_shows_each_word_once_when_worker_and_server_die(engine, worker_process, page):
    question = "<b>once</b> " + " ".join(f"word{number}" for number in range(200))
    answers, status = page.locator(".answer"), page.get_by_role("status")
    async with web_server() as port:
        await page.goto(f"http://127.0.0.1:{port}")
        await say(page, question)
        await expect(answers).to_contain_text("word1")
        worker_process.kill()
        await worker_process.wait()
    await expect(status).to_have_text("Reconnecting…")
    assert "word199" not in await answers.inner_text()

    async with web_server(port), engine.worker(interval="50ms"):
        await expect(page.get_by_role("log")).to_have_attribute("aria-busy", "false")
        assert await answers.all_text_contents() == [f"You said: {question} "]
        await expect(status).to_be_empty()

        await say(page, "cancel order 7")
        await page.get_by_role("button", name="Reject").click()
        await expect(answers.nth(1)).to_contain_text("denied")
        await say(page, "cancel order 42")
        await expect(page.locator("#approvals")).to_contain_text("42")
        await page.reload()
        await page.get_by_role("button", name="Approve").click()
        await expect(answers.nth(2)).to_have_text("Order 42 of acme is cancelled.")
        await expect(page.locator(".question")).to_have_text([question, "cancel order 7", "cancel order 42"])
        await expect(answers.first).to_have_text(f"You said: {question}")


def browser_of(tenant, chat_id):
    transport = httpx.ASGITransport(agent.app)
    return httpx.AsyncClient(
        transport=transport, base_url=f"http://test/chats/{chat_id}", cookies={"tenant": tenant}
    )


async def ask(tenant, *texts, chat_id=None):
    """Open a chat and send each text twice, as a page might. Gives the run."""
    chat_id = chat_id or uuid4()
    async with browser_of(tenant, chat_id) as client:
        (await client.put(f"http://test/chats/{chat_id}")).raise_for_status()
        for text in texts:
            message = {"id": str(uuid4()), "text": text}
            for _ in range(2):
                (await client.post("messages", json=message)).raise_for_status()
    return agent.engine.handle(f"chat:{tenant}:{chat_id}")


async def until(run, kind, times=1):
    """The stream's values, up to the marker of this kind."""
    values = []
    async for chunk in run.stream():
        values.append(chunk.value)
        if values.count({"kind": kind}) == times:
            return values
    pytest.fail(f"the chat ended: {await run.info()}")


async def test_one_tenants_flood_does_not_hold_up_another(engine, monkeypatch):
    served = []

    async def model(messages, info):
        served.append(rdurable.current_step().metadata["tenant"])
        yield "hello"

    runs = [await ask(tenant, "hi") for tenant in ["acme"] * 10 + ["zenith"]]
    monkeypatch.setattr(agent.assistant.model, "stream_function", model)
    async with engine.worker(concurrency=1):
        for run in runs:
            await until(run, "answered")
    assert sorted(served) == ["acme"] * 10 + ["zenith"]
    takes_rough_turns = len((await engine.stats()).partitions) > 1
    assert served.index("zenith") < (9 if takes_rough_turns else 5)


async def test_a_tenant_cannot_decide_anothers_approval_and_nobody_decides_twice(engine):
    chat_id = uuid4()
    async with engine.worker(), browser_of("acme", chat_id) as own, browser_of("zenith", chat_id) as other:
        await until(await ask("acme", "cancel order 1", chat_id=chat_id), "approval")
        (approval,) = (await own.get("approvals")).json()
        decision = {"id": approval["id"], "approved": True}
        assert (await other.get("approvals")).status_code == 404
        replies = [await client.post("approvals", json=decision) for client in (other, own, own)]
        assert [reply.status_code for reply in replies] == [404, 200, 409]


async def test_the_chat_goes_on_after_a_failed_answer_and_remembers_the_others(durable, monkeypatch):
    async def model(messages, info):
        if messages[-1].parts[-1].content == "break":
            raise ModelHTTPError(400, "model")
        yield f"{len(messages)} messages"

    monkeypatch.setattr(agent, "engine", durable)
    monkeypatch.setattr(agent.assistant.model, "stream_function", model)
    durable.always_replay()
    durable.skip_time()
    run = await ask("acme", "one", "break", "two")
    await run.result()
    values = await until(run, "answered", 2)
    assert [each for each in values if isinstance(each, str)] == ["1 messages", "3 messages"]
    assert values.count({"kind": "failed"}) == 1
