import re

import rdurable
from tests.compose.kit import Gate, skip, suspended

API, TENANT = rdurable.Limit("api", concurrency=1, rate="100/1m"), rdurable.Limit("tenant", concurrency=5)


async def test_limits_lists_those_in_use_and_show_tells_waiting_from_running(cli, serve):
    gate = Gate()

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("call", gate.hold, limit=[API, TENANT.key("acme\x1b[2J")])

    engine = await serve(flow)
    assert "No step holds a limit" in (await cli("limits")).err
    await engine.start(flow)
    await gate.reached()
    run = await suspended(engine, flow, None, "limit")
    assert (await cli("limits")).rows == [
        "LIMIT KEY HOLDERS RATE WAITERS",
        "api 1 of 1 100/1m 1",
        r"tenant acme\x1b[2J 1 of 5 1",
    ]
    assert [use["name"] for use in (await cli("limits", "-n", "1", "--json")).json] == ["api"]
    skip(engine, "2h")
    gate.open()
    await run.result()
    shown = (await cli("show", run.id)).rows
    assert "NAME STATUS TOOK WAITED TIMELINE DETAIL" in shown
    assert any(re.match(r"call \w+ \d+ms 2h\S* limit ┄+━", row) for row in shown), shown
    (attempt,) = (await cli("show", run.id, "--json")).json["journal"][0]["attempt_history"]
    assert attempt["waited_ms"]["limit"] >= 7_200_000
