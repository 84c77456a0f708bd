import re

import pytest

import rdurable
from tests.compose.kit import failure, same, skip, stored, suspended
from tests.support import reaches


@rdurable.workflow
async def receive(ctx, count: int):
    hook = await ctx.webhook()
    await ctx.set_event("hook", [hook.token, hook.url])
    await ctx.wait_for_signal(ctx.run_id)
    return [hook.token, *[await hook.wait(type=int, timeout="1h", default="late") for _ in range(count)]]


async def test_posts_arrive_in_order_early_or_late_and_the_token_survives_replay(serve):
    engine = await serve(receive, public_url="https://shop.example/base/")
    run, other = await engine.start(receive, 3), await engine.start(receive, 0)
    token, url = await engine.get_event(run.id, "hook", wait="20s")
    assert re.search("[0-9a-f]{32}$", token)
    assert url == f"https://shop.example/base/api/webhooks/{token}"
    assert (await engine.get_event(other.id, "hook", wait="20s"))[0] != token
    assert (await engine.signal(token, 1, id="delivery-1")).status == "buffered"
    assert (await engine.signal(token, 1, id="delivery-1")).status == "duplicate"
    await engine.signal(run.id)
    await reaches(run, "suspended", "waiting for a webhook")
    assert await engine.signal(token, 2) == rdurable.Delivery("delivered", run.id)
    await reaches(run, "suspended", "waiting for a webhook")
    skip(engine, "1h")
    assert await run.result() == [token, 1, 2, "late"]


async def test_a_webhook_goes_away_with_its_run(serve):
    engine = await serve(receive)
    run = await engine.start(receive, 0)
    token, url = await engine.get_event(run.id, "hook", wait="20s")
    assert url == f"/api/webhooks/{token}"
    await engine.signal(token, "unread")
    await engine.signal(run.id)
    await run.result()
    for gone in (token, token[:-32] + "0" * 32):
        with pytest.raises(rdurable.WaitNotFoundError, match="webhook does not exist"):
            await engine.signal(gone)
    await engine.delete(run.id)
    assert not [key for key in stored(engine) if key.startswith(("hooks", "signals", "reserved"))]


async def test_no_listing_shows_the_secret(serve, caplog):
    @rdurable.workflow
    async def flow(ctx):
        hook = await ctx.webhook()
        await ctx.set_event("token", hook.token)
        ctx.log.warning("registered %s as %r", hook.url, hook)
        await ctx.step("register", same, hook.url)
        await ctx.signal(hook.token, 1)
        await hook.wait()
        await ctx.wait_for_signal(hook.token, label=f"post to {hook.url}")
        raise ValueError(hook.url)

    engine = await serve(flow)
    run = await suspended(engine, flow)
    token = await engine.get_event(run.id, "token")
    shown = [await run.info(), await engine.list_runs()]
    await engine.signal(token)
    await failure(run)
    shown += [await run.info(), await run.journal(), await run.logs(), await run.export(), caplog.text]
    assert [each for each in shown if token[-32:] in str(each)] == []


async def test_a_child_can_wait_on_its_parents_webhook(serve):
    @rdurable.workflow
    async def listener(ctx, token):
        return await ctx.wait_for_signal(token)

    @rdurable.workflow
    async def flow(ctx):
        hook = await ctx.webhook()
        await ctx.set_event("token", hook.token)
        return await ctx.child(listener, hook.token)

    engine = await serve(flow, listener)
    run = await engine.start(flow)
    await engine.signal(await engine.get_event(run.id, "token", wait="20s"), "posted")
    assert await run.result() == "posted"
