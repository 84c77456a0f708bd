"""Requests under the `durable` fixture, and the lint's view of them."""

import rdurable
from rdurable.check.lint import lint_source


@rdurable.workflow
async def slow_desk(ctx):
    while request := await ctx.on_request("quote", type=int, timeout="1d", default=None):
        await ctx.sleep("2h")
        await request.reply(request.value * 2)
    return "closed"


async def test_time_is_skipped_while_the_test_awaits_a_reply_and_no_further(durable):
    durable.skip_time()
    durable.always_replay()
    run = await durable.start(slow_desk)
    for number in (1, 2):
        assert await durable.request(run.id, "quote", number, timeout="20s") == number * 2
        await durable.settle()
    assert await run.result() == "closed"


def test_a_plain_test_sends_a_request(durable):
    durable.skip_time()
    assert durable.sync.request(durable.sync.start(slow_desk).id, "quote", 4, timeout="20s") == 8


def test_the_lint_finds_a_request_or_an_answer_that_is_not_awaited():
    source = """\
import rdurable

@rdurable.workflow
async def flow(ctx, mail):
    ctx.on_request("quote")
    ctx.request("other", "quote")
    request = await ctx.on_request("quote")
    request.reply(1)
    request.fail("no")
    await request.reply(1)
    mail.reply("thanks")
"""
    found = [(each.line, each.rule) for each in lint_source(source, "flow.py")]
    assert found == [(line, "unawaited") for line in (5, 6, 8, 9)]
