import re
import shlex
from datetime import UTC, datetime

import rdurable
from tests.support import reaches

from .flows import echo, failing, waiter


def positive(value: int):
    if value <= 0:
        raise ValueError("it must be positive")


@rdurable.workflow(updates={"amount": positive})
async def every_wait(ctx):
    hook = await ctx.webhook()
    return [
        await ctx.wait_for_signal("it's packed"),
        await ctx.wait_for_event("paid", match={"id": 7}),
        await ctx.on_update("amount"),
        await hook.wait(),
        (await ctx.wait_for_approval("big refund")).approved,
    ]


async def test_a_start_takes_a_fair_key(cli, connect):
    await cli("start", "echo", "1", "--id", "a", "--fair-key", "acme")
    assert (await connect().handle("a").export())["run"]["fair_key"] == "acme"


async def test_start(cli, serve):
    engine = await serve(echo, failing)
    assert (await cli("start", "echo", '{"a": "é"}', "--wait")).json == {"a": "é"}
    assert "ConnectionError: no" in (await cli("start", "failing", '"no"', "--wait", status=1)).err

    options = ("--id", "later", "--at", "2090-01-31 08:00 UTC", "--tag", "a", "--tag", "b")
    started = await cli("start", "echo", *options)
    assert (started.out, started.err) == ("later\n", "")
    info = await engine.handle("later").info()
    assert (info.tags, info.waits[0].wake_at) == (["a", "b"], datetime(2090, 1, 31, 8, tzinfo=UTC))

    again = await cli("start", "echo", "--id", "later", "--json")
    assert again.json == {"id": "later", "created": False}
    assert "exists already" in again.err

    typo = await cli("start", "ecko", "--delay", "1h")
    assert "Did you mean echo?" in typo.err
    assert "starts at" in (await engine.handle(typo.out.strip()).info()).summary


async def test_signal_and_publish(cli, serve):
    @rdurable.workflow
    async def listener(ctx):
        return await ctx.wait_for_event("paid")

    engine = await serve(waiter, listener)
    assert "Buffered" in (await cli("signal", "early", "1", "--id", "once")).out
    assert (await cli("signal", "early", "2", "--id", "once", "--json")).json["status"] == "duplicate"
    assert await engine.run(waiter, "early") == 1
    await reaches(run := await engine.start(waiter, "late", run_id="w"), "suspended")
    assert (await cli("signal", "late", "--", "-5")).out == "Delivered to run w.\n"
    assert await run.result() == -5

    assert (await cli("publish", "paid", "1", "--no-buffer")).out == "Reached 0 runs.\n"
    assert "A copy is kept" in (await cli("publish", "paid", "2")).out
    assert await engine.run(listener) == 2
    await reaches(run := await engine.start(listener), "suspended")
    assert (await cli("publish", "paid", "3", "--json")).json == {"reached": 1}
    assert await run.result() == 3


async def test_the_command_that_show_suggests_ends_each_kind_of_wait(cli, serve):
    run = await (await serve(every_wait)).start(every_wait, run_id="order #1")
    for kind, value in {"signal": "1", "event": "{}", "update": "3", "webhook": "4", "approval": ""}.items():
        await reaches(run, "suspended", kind)
        shown = await cli("show", run.id)
        assert "rdurable-hook-" not in shown.out.replace("rdurable-hook-hidden", "")
        await cli(*shlex.split(re.sub(r"\[?JSON\]?", value, shown.out.splitlines()[-1]))[1:])
    assert await run.result() == [1, {"id": 7}, 3, 4, True]


async def test_refusals(cli, serve):
    @rdurable.workflow(updates={"amount": positive})
    async def refund(ctx):
        decision = await ctx.wait_for_approval("refund")
        return [decision.approved, decision.by, decision.note]

    run = await (await serve(refund)).start(refund, run_id="r")
    await reaches(run, "suspended")
    assert "it must be positive" in (await cli("update", "r", "amount", "0", status=1)).err
    assert 'no approval named "other"' in (await cli("approve", "r", "other", status=1)).err
    await cli("reject", "r", "refund", "--by", "support", "--note", "too much")
    assert await run.result() == [False, "support", "too much"]
    assert "ended" in (await cli("answer", "r", status=1)).err
