"""Export, tags, priority and statistics."""

import json

import pytest

import rdurable
from tests.compose.kit import Gate, echo, gated, same, suspended
from tests.support import eventually, reaches


async def test_an_export_is_plain_json_in_the_order_of_outcomes(serve):
    @rdurable.workflow
    async def flow(ctx, order):
        await ctx.step("z", same, 2**70)
        await ctx.child(echo, "é", name="y")
        return await ctx.wait_for_signal("go", name="a")

    engine = await serve(flow, echo)
    run = await suspended(engine, flow, {"id": 1}, "signal go")
    live = await run.export()
    assert [(entry["name"], entry["status"]) for entry in live["journal"]] == [
        ("z", "COMPLETED"),
        ("y", "COMPLETED"),
        ("a", "WAITING_EVENT"),
    ]
    await engine.signal("go", "done")
    await run.result()
    ended = await run.export()
    assert json.loads(json.dumps(ended)) == ended
    assert ended["journal"][:2] == live["journal"][:2]
    values = [json.loads(text) for text in (ended["input"], ended["journal"][0]["output"], ended["output"])]
    assert (ended["run"]["workflow"], values) == ("flow", [{"id": 1}, 2**70, "done"])


async def test_tags_find_runs_whatever_their_state(serve):
    engine = await serve(echo, gated)
    await engine.run(echo, run_id="done", tags=["customer:{1}", "vip", "vip"])
    await suspended(engine, gated, run_id="open", tags="vip")
    await engine.start(gated, run_id="open", tags=["too late"])

    async def tagged(tag, **filters):
        return [info.id for info in await engine.list_runs(tag=tag, **filters)]

    assert (await engine.handle("done").info()).tags == ["customer:{1}", "vip"]
    assert await tagged("vip") == ["open", "done"]
    assert await tagged("vip", status="completed") == await tagged("customer:{1}") == ["done"]
    assert await tagged("too late") == await tagged("customer") == []
    await engine.delete("done")
    assert await tagged("vip") == ["open"]


async def test_ready_runs_go_by_priority_and_then_in_order_across_workflows(connect, serve):
    order = []

    async def note(ctx, label):
        await ctx.step(order.append, label)

    a, b = rdurable.workflow(note, name="a"), rdurable.workflow(note, name="b")
    engine = connect()
    for number, priority in enumerate([0, -100, 5, 0, 100, 5, 0]):
        await engine.start("ab"[number % 2], number, run_id=f"{{one line}}{number}", priority=priority)
    with pytest.raises(ValueError, match="-100 to 100"):
        await engine.start("a", priority=101)
    await serve(a, b, worker={"concurrency": 1})
    await eventually(lambda: len(order) == 7)
    assert order == [4, 2, 5, 0, 3, 6, 1]


async def test_stats_count_what_is_there(serve, keep_warm):
    gate = Gate()

    @rdurable.workflow
    async def busy(ctx):
        await ctx.step(gate.hold)

    engine = await serve(echo, gated, busy, worker={"concurrency": 7})
    await engine.run(echo)
    await engine.start(echo, delay="1h")
    await engine.pause((await engine.start("unknown")).id)
    await engine.start("unknown")
    await suspended(engine, gated)
    await reaches(await engine.start(busy), "running", "step")
    await engine.signal("token")
    await engine.signal("token")
    await engine.publish_event("event")
    stats = await engine.stats()
    assert stats.by_status == {
        **{"pending": 2, "running": 1, "suspended": 1, "paused": 1},
        **{"completed": 1, "failed": 0, "cancelled": 0},
    }
    assert {status: n for status, n in stats.by_workflow["echo"].items() if n} == {
        "pending": 1,
        "completed": 1,
    }
    assert (stats.queue_depth, stats.timers, stats.buffered_tokens, stats.buffered_event_names) == (
        1,
        1,
        1,
        1,
    )
    assert stats.queue_age_ms > 0 and stats.memory_bytes > 0
    (worker,) = stats.workers
    assert worker.workflows == ["busy v1", "echo v1", "gated v1"]
    assert (worker.concurrency, worker.running, worker.warm) == (7, 1, 1 if keep_warm else 0)
