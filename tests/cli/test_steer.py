import asyncio
import signal

import rdurable
from tests.support import PARTITIONS, reaches, start_in_order

from .flows import waiter


async def test_runs_by_id(cli, serve):
    calls = []

    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("first", calls.append, "first")
        await ctx.wait_for_signal("never")

    run = await (await serve(flow)).start(flow, run_id="r")
    await reaches(run, "suspended")
    assert "is suspended" in (await cli("resume", "r", "--dry-run", status=1)).err
    assert (await cli("pause", "r", "--dry-run")).out == "r\n"
    assert (await cli("pause", "r")).out == "Paused run r.\n"
    await reaches(run, "paused")

    partly = await cli("resume", "absent", "r", status=1)
    assert (partly.out, 'no run "absent"' in partly.err) == ("Resumed 1 of 2 runs.\n", True)
    assert "Cancel it first" in (await cli("delete", "r", "--json", status=1)).json["errors"]["r"]

    await cli("cancel", "r", "--reason", "out of stock")
    await reaches(run, "cancelled", "out of stock")
    assert "No run matches" in (await cli("retry", "--workflow", "flow")).err
    await cli("retry", "--status", "cancelled", "--from-step", "first")
    await reaches(run, "suspended")
    assert calls == ["first", "first"]
    await cli("cancel", "r", "--force")
    await cli("delete", "r")
    await cli("show", "r", status=1)


async def test_a_filter_reaches_every_page_and_nothing_else(cli, connect):
    engine = connect()
    ids = [f"r{n}" for n in range(520)]
    await start_in_order(engine.start("bulk", run_id=id) for id in ids)
    await engine.start("other")

    async def counts():
        return {status: count for status, count in (await engine.stats()).by_status.items() if count}

    rehearsal = await cli("cancel", "--workflow", "bulk", "--dry-run")
    assert (rehearsal.rows, "Would cancel 520 runs" in rehearsal.err) == (ids, True)
    assert await counts() == {"pending": 521}
    assert (await cli("cancel", "--workflow", "bulk")).out == "Cancelled 520 runs.\n"
    assert await counts() == {"pending": 1, "cancelled": 520}
    deleted = (await cli("delete", "--since", "1h", "--json")).json
    if PARTITIONS > 1:  # they are given in the order in which Redis answered
        deleted["runs"].sort(key=ids.index)
    assert deleted == {"dry_run": False, "runs": ids, "errors": {}}
    assert await counts() == {"pending": 1}


async def test_children_that_end_with_their_parent_are_no_error(cli, serve):
    @rdurable.workflow
    async def parent(ctx):
        await ctx.map(waiter, ["a", "b"])

    engine = await serve(parent, waiter)
    await reaches(await engine.start(parent), "suspended", "2 children")
    assert (await cli("cancel", "--since", "1h", "--force")).err == ""
    assert [run.status for run in await engine.list_runs()] == ["cancelled"] * 3


async def test_resuming_after_a_bad_deploy_leaves_other_pauses(cli, serve):
    fixed = False

    @rdurable.workflow(on_error="pause")
    async def fragile(ctx):
        assert fixed

    engine = await serve(fragile)
    await reaches(broken := await engine.start(fragile), "paused")
    await engine.pause((held := await engine.start("held")).id)
    fixed = True
    assert (await cli("resume", "--paused-by", "code-error", "--json")).json["runs"] == [broken.id]
    await broken.result()
    assert (await held.info()).status == "paused"


async def test_a_terminal_is_asked_first_and_shown_progress(connect, launch):
    engine = connect()
    await asyncio.gather(*[engine.start("bulk") for _ in range(3)])
    doubtful, sure = [await launch("pause", "--workflow", "bulk") for _ in range(2)]
    for program in (doubtful, sure):
        await program.prints("Pause 3 runs?")
    doubtful.process.send_signal(signal.SIGINT)
    assert await doubtful.ends() == 1
    assert (await engine.stats()).by_status["paused"] == 0
    sure.type("y\n")
    assert await sure.ends() == 0
    assert "3/3" in sure.screen
    assert (await engine.stats()).by_status["paused"] == 3
