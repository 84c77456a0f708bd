import pytest

import rdurable
from rdurable import Budget
from tests.compose.kit import Gate, cancellation, children, echo, failure, gated, same, skip, suspended
from tests.support import eventually, reaches, statuses


@rdurable.workflow
async def spawn(ctx):
    """Gives how many children it could start."""
    await ctx.wait_for_signal(ctx.run_id)
    for started in range(5):
        try:
            await ctx.child(echo)
        except rdurable.BudgetExceededError:
            return started
    return 5


@rdurable.workflow
async def descend(ctx, depths: list):
    """Gives how many levels it could start. Each item is the depth budget of the next level."""
    try:
        return 1 + await ctx.child(descend, depths[1:], budget=Budget(depth=depths[0])) if depths else 0
    except rdurable.BudgetExceededError:
        return 0


async def test_resuming_from_a_budget_pause_drops_only_the_wall_budget(serve):
    engine = await serve(spawn, echo)
    run = await suspended(engine, spawn, budget=Budget(wall="1h", children=2))
    skip(engine, "1h")
    info = await reaches(run, "paused")
    assert (info.summary, info.waits[0].reason) == ("paused: wall-time budget", "budget-pause")
    assert (await engine.signal(run.id)).status == "delivered"
    await engine.run(echo)
    assert await statuses(run) == {f"signal:{run.id}#1": "COMPLETED"}
    await engine.resume(run.id)
    assert await run.result() == 2


async def test_a_step_in_flight_finishes_and_the_next_does_not_start(serve):
    gate = Gate()

    @rdurable.workflow(budget=Budget(wall="1h"))
    async def flow(ctx):
        return await ctx.step("first", gate.hold, 1) + await ctx.step("second", same, 2)

    async def idle():
        return (await run.info()).worker is None

    engine = await serve(flow, echo)
    run = await engine.start(flow)
    await gate.reached()
    skip(engine, "1h")
    await reaches(run, "paused")
    gate.open()
    await eventually(idle)
    assert await statuses(run) == {"first": "COMPLETED"}
    await engine.resume(run.id)
    assert (await run.result(), gate.entered) == (3, [1])


@pytest.mark.parametrize("given", ["at the start", "in the definition"])
async def test_wall_time_counts_from_creation(connect, serve, given):
    @rdurable.workflow(budget=Budget(wall="1h") if given == "in the definition" else None)
    async def flow(ctx):
        return "ran"

    engine = connect(flow)
    run = await engine.start(flow, budget=Budget(wall="1h") if given == "at the start" else None)
    skip(engine, "2h")
    await serve(flow)
    assert (await reaches(run, "paused", "wall-time")).passes == 0
    await engine.resume(run.id)
    assert await run.result() == "ran"


async def test_budgets_span_generations(serve):
    @rdurable.workflow(budget=Budget(wall="90m", children=3))
    async def flow(ctx):
        await ctx.child(echo)
        await ctx.wait_for_signal(f"end {ctx.generation}")
        await ctx.continue_as_new()

    engine = await serve(flow, echo)
    run = await suspended(engine, flow, summary="end 1")
    skip(engine, "1h")
    await engine.signal("end 1")
    await reaches(run, "suspended", "end 2")
    skip(engine, "1h")
    await reaches(run, "paused", "wall-time")
    await engine.resume(run.id)
    await engine.signal("end 2")
    await engine.signal("end 3")
    assert (await failure(run)).error_type == "BudgetExceededError"
    assert (await run.info()).generation == 4


async def test_a_manual_pause_neither_stops_nor_drops_the_wall_budget(serve):
    engine = await serve(gated)
    run = await suspended(engine, gated, budget=Budget(wall="1h"))
    await engine.pause(run.id)
    skip(engine, "2h")
    await engine.resume(run.id)
    assert (await run.info()).summary == "paused: wall-time budget"
    await engine.cancel(run.id)
    await cancellation(run)


async def test_an_ended_run_leaves_no_budget_timer(serve):
    engine = await serve(echo)
    await engine.run(echo, budget=Budget(wall="1h"))
    assert (await engine.stats()).timers == 0


async def test_a_start_overrides_the_definition_field_by_field(serve):
    limited = rdurable.workflow(spawn.fn, budget=Budget(children=1))
    engine = await serve(limited, echo)
    for budget, started in [
        (None, 1),
        (Budget(children=3), 3),
        (Budget(children=0), 0),
        (Budget(wall="1h"), 1),
    ]:
        run = await engine.start(limited, budget=budget)
        await engine.signal(run.id)
        assert await run.result() == started
        assert len((await engine.list_runs(parent=run.id)).runs) == started


async def test_a_map_past_the_budget_raises_budget_exceeded(serve):
    @rdurable.workflow(budget=Budget(children=2))
    async def flow(ctx):
        await ctx.map(gated, [None] * 3)

    engine = await serve(flow, gated)
    run = await engine.start(flow)
    assert (await failure(run)).error_type == "BudgetExceededError"
    await children(engine, run, 2, "cancelled")


async def test_depth_binds_every_descendant(serve):
    engine = await serve(descend)
    assert await engine.run(descend, [None] * 4) == 4
    assert await engine.run(descend, [None] * 4, budget=Budget(depth=0)) == 0
    assert await engine.run(descend, [None] * 4, budget=Budget(depth=2)) == 2
    assert await engine.run(descend, [9] * 4, budget=Budget(depth=2)) == 2


async def test_a_child_can_be_given_a_tighter_depth(serve):
    engine = await serve(descend)
    assert await engine.run(descend, [1, None, None, None]) == 2
    assert await engine.run(descend, [0, None, None, None], budget=Budget(depth=3)) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [({"wall": 60}, "60s"), ({"children": -1}, "children"), ({"depth": 1.5}, "depth")],
    ids=["bare number", "negative", "fraction"],
)
def test_a_bad_budget_is_refused(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Budget(**options)
