import asyncio
import json
import re
import signal

import rdurable
from tests.support import eventually, reaches

from .flows import DEFUSED, HOSTILE, echo, failing, waiter


@rdurable.workflow
async def tree(ctx, path):
    if len(path.removeprefix("{r}")) == 2:
        return await ctx.wait_for_signal("never")
    await asyncio.gather(*[ctx.child(tree, path + side, run_id=path + side) for side in "ab"])


@rdurable.workflow
async def chatty(ctx, turn):
    for _ in range(2):
        ctx.log.info("turn %d", turn)
    await ctx.wait_for_signal("go", name=f"go-{turn}")
    if turn == 1:
        await ctx.continue_as_new(2)
    return "bye"


async def test_runs_filters_and_pages(cli, serve):
    engine = await serve(echo, waiter)
    assert "has no runs" in (await cli("runs")).err
    await engine.run(echo, "hi", run_id="first", tags=["vip"])
    await reaches(await engine.start(waiter, "box", run_id="second"), "suspended")
    await engine.start("unserved", run_id="third")

    async def ids(*options):
        return [run["id"] for run in (await cli("runs", "--json", *options)).json["runs"]]

    assert [re.sub(r"now|\S+ ago", "~", row) for row in (await cli("runs")).rows] == [
        "RUN WORKFLOW STATUS CREATED DETAIL",
        "third unserved pending ~ no live worker runs unserved",
        "second waiter suspended ~ waiting for signal box",
        'first echo completed ~ "hi"',
    ]
    assert await ids("--status", "Pending,completed") == ["third", "first"]
    assert await ids("--tag", "vip") == await ids("--workflow", "echo", "--version", "1") == ["first"]
    assert await ids("--since", "1h", "--before", "in 1h") == ["third", "second", "first"]
    assert await ids("--before", "1h") == await ids("--since", "in 1h") == []
    assert await ids("--cursor", (await cli("runs", "-n", "2")).err.split()[-1]) == ["first"]


async def test_show_draws_the_tree_of_children(cli, serve):
    engine = await serve(tree)
    await engine.start(tree, "{r}", run_id="{r}")  # siblings have an order only in one partition

    async def grown():
        return (await engine.stats()).by_status["suspended"] == 7

    await eventually(grown)
    shown = await cli("show", "{r}")
    assert "Status suspended: waiting for 2 children" in shown.rows
    assert [line.partition("  tree")[0].replace("{r}", "r") for line in shown.out.splitlines()[-7:]] == [
        "r",
        "├── ra",
        "│   ├── raa",
        "│   └── rab",
        "└── rb",
        "    ├── rba",
        "    └── rbb",
    ]
    assert [row.split()[0] for row in (await cli("runs", "--parent", "{r}a")).rows[1:]] == ["{r}ab", "{r}aa"]


async def test_show_draws_a_timeline_and_the_failure(cli, serve):
    @rdurable.workflow
    async def long(ctx):
        await ctx.map(str, range(70))
        await ctx.sleep("50ms", name="nap")
        await ctx.step("last", str)

    engine = await serve(failing, long)
    await reaches(await engine.start(failing, "no funds", run_id="f"), "failed")
    shown = await cli("show", "f")
    assert re.search(
        r'reserve +COMPLETED .*━ +"shelf 7"\ncharge +FAILED .*ConnectionError: no funds', shown.out
    )
    assert re.findall(r'File ".*/(\w+\.py)"', shown.out) == ["flows.py"]
    assert shown.rows[-1] == "rdurable retry f"
    data = (await cli("show", "f", "--json")).json
    assert (data["run"]["status"], data["journal"][1]["error"]["message"]) == ("failed", "no funds")

    await engine.run(long, run_id="l")
    assert "the last 60 of 72 entries" in (await cli("show", "l")).out
    bars = [line for line in (await cli("show", "l", "--all")).out.splitlines() if "━" in line]
    assert len(bars) == 72
    assert bars[0].index("━") < bars[-1].index("━")


async def test_logs_follow_a_run_through_generations(cli, serve, launch):
    engine = await serve(chatty)
    await reaches(await engine.start(chatty, 1, run_id="c"), "suspended")
    assert [row.split(" ", 2)[2] for row in (await cli("logs", "c")).rows] == [
        "INFO turn 1",
        "INFO turn 1",
        "WAITING_EVENT go-1",
        "SUSPENDED the run waiting for signal go",
    ]
    follower = await launch("logs", "c", "--follow", "--json", TERM="dumb")
    for turn in (1, 2):
        await follower.prints(f"go-{turn}")
        await engine.signal("go")
    assert await follower.ends() == 0
    lines = [json.loads(line) for line in follower.screen.splitlines()]
    assert [line.get("message") or "{name} {status}".format(**line["entry"]) for line in lines] == [
        *("turn 1", "turn 1", "go-1 WAITING_EVENT", "go-1 COMPLETED"),
        *("turn 2", "turn 2", "go-2 WAITING_EVENT", "go-2 COMPLETED"),
        '"bye"',
    ]
    assert "go-1" in (await cli("show", "c", "--previous")).out


async def test_result_get_export_and_stats(cli, serve, launch):
    @rdurable.workflow
    async def job(ctx):
        await ctx.set_event("progress", None)
        return await ctx.wait_for_signal("go")

    engine = await serve(job)
    await reaches(run := await engine.start(job, run_id="j"), "suspended")
    assert (await cli("get", "j", "progress")).out == "null\n"
    assert "no value under 'other'" in (await cli("get", "j", "other", "--wait", "1ms", status=1)).err
    assert "has not ended" in (await cli("result", "j", "--timeout", "1ms", status=1)).err
    assert {"WORKFLOW SUSPENDED", "job 1", "Workers 1"} <= {*(await cli("stats")).rows}
    assert (await cli("stats", "--json")).json["by_workflow"]["job"]["suspended"] == 1

    impatient = await launch("result", "j")
    await impatient.prints("Waiting for run j")
    impatient.process.send_signal(signal.SIGINT)
    assert await impatient.ends() == 130

    await engine.signal("go", 10**30)
    assert (await cli("result", "j")).json == 10**30
    assert (await cli("export", "j")).json == await run.export()


async def test_users_text_is_never_markup_or_an_escape(cli, serve, launch):
    @rdurable.workflow
    async def noisy(ctx, text):
        ctx.log.info("%s\n2030-01-01 forged", text)
        await ctx.step("[/b]", lambda: text)
        raise ValueError(text)

    engine = await serve(noisy)
    await reaches(await engine.start(noisy, HOSTILE, run_id="[/red]", tags=["[/i]"]), "failed")
    await engine.signal("[/u]")
    for command, status in {"runs": 0, "show [/red]": 0, "logs [/red]": 0, "result [/red]": 1}.items():
        output = await cli(*command.split(), status=status)
        assert DEFUSED in output.out + output.err
        assert not re.search("[\x1b\x9b\u202e\r]|^2030", output.out + output.err, re.MULTILINE)
    assert "[/u]" in (await cli("signals")).out
    assert (await cli("show", "[/red]", "--json")).json["run"]["input"] == HOSTILE

    coloured = await launch("show", "[/red]")
    assert await coloured.ends() == 0
    uncoloured = re.sub("\x1b\\[[0-9;]*m", "", coloured.screen)
    assert uncoloured != coloured.screen
    assert DEFUSED in uncoloured
    assert not re.search("[\x1b\x9b\u202e\r]", uncoloured)


async def test_show_prints_what_a_wait_asks_for(cli, serve):
    @rdurable.workflow
    async def asking(ctx):
        await asyncio.gather(
            ctx.wait_for_event("weighed", match={"order": 42}, type=dict[str, float]),
            ctx.wait_for_approval("refund", "Refund $420?", label="Supervisor"),
        )

    engine = await serve(asking)
    await reaches(await engine.start(asking, run_id="r"), "suspended")
    shown = (await cli("show", "r")).out
    for line in ('It matches: {"order": 42}', "It expects: {string: number}", "It asks: Refund $420?"):
        assert line in shown
    refused = await cli("answer", "r", '{"kg": "heavy"}', "--wait", "weighed", status=1)
    assert "kg: Input should be a valid number" in " ".join(refused.err.split())
