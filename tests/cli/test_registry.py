import rdurable


@rdurable.workflow(schedule=rdurable.Cron("0 8 29 2 *", tz="Europe/Paris"), on_event=["wanted"], version=2)
async def report(ctx):
    return "done"


async def test_workflows_and_schedules(cli, connect):
    engine = connect(report)
    async with engine.worker():
        assert (await cli("workflows")).rows[1:] == ["report 2 default 1 wanted"]
        listed = (await cli("schedules")).rows[1:]
        assert listed[0].startswith("report 0 8 29 2 * Europe/Paris")
        assert [row[-11:] for row in listed] == ["02-29 08:00"] * 3

        await cli("schedules", "pause", "report")
        assert (await cli("schedules")).rows[1].endswith("paused")
        run = (await cli("schedules", "trigger", "report")).out.strip()
        assert await engine.handle(run).result() == "done"
        await cli("schedules", "resume", "report")
        (schedule,) = (await cli("schedules", "--json")).json
        assert (schedule["paused"], schedule["last_run"]) == (False, run)
        assert schedule["next_ticks"][0].endswith("08:00:00.000+01:00")
        assert "a live worker" in (await cli("workflows", "forget", "report", status=1)).err

    assert "report: No live worker runs this workflow" in (await cli("schedules")).err
    await cli("workflows", "forget", "report")
    assert (await cli("workflows", "--json")).json == (await cli("schedules", "--json")).json == []
    assert await engine.publish_event("wanted", buffer=False) == 0


async def test_workers_of_several_versions_are_counted_apart(cli, connect):
    old, new = (rdurable.workflow(name="report", version=number)(report.fn) for number in (1, 2))
    async with connect(old, new).worker(), connect(old).worker():
        assert (await cli("workflows")).rows[1:] == ["report 2 default 2 (v1: 2, v2: 1)"]
        assert (await cli("workflows", "--json")).json[0]["workers_by_version"] == {"1": 2, "2": 1}


async def test_buffers_are_listed_and_dropped(cli, connect):
    engine = connect()
    for kind, send in {"signal": engine.signal, "event": engine.publish_event}.items():
        for name in "aabc":
            await send(name, {"to": name})
        command = f"{kind}s"
        listed = await cli(command, "--limit", "2")
        assert [row.split()[:2] for row in listed.rows[1:]] == [["a", "2"], ["b", "1"]]
        assert "oldest 2 of 3" in listed.err
        assert listed.rows[1].endswith('{"to":"a"}')
        assert (await cli(command, "--older-than", "1h", "--json")).json == []
        assert (await cli(command, "drop", "a", "--older-than", "1h", "--json")).json == {"dropped": 0}
        assert (await cli(command, "drop", "a")).out == f"Dropped 2 {kind}s.\n"
        assert [each["name"] for each in (await cli(command, "--json")).json] == ["b", "c"]
        assert (await cli(command, "drop", "--older-than", "0s", "--json")).json == {"dropped": 2}
        assert f"No {kind} is buffered" in (await cli(command)).err


async def test_a_buffer_shows_when_its_oldest_item_expires(cli, connect):
    engine = connect()
    await engine.signal("brief", 1, ttl="90m")
    await engine.signal("lasting", "x" * 3000)
    _, brief, lasting = (await cli("signals")).rows
    assert " in 1h" in brief and lasting.endswith("never (3,002 bytes)")
