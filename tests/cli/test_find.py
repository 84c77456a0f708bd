import json

from rdurable.testing import replay
from tests.finding.flows import breaks
from tests.finding.test_failures import KEYS
from tests.finding.test_tags import branch, leaf, root, tags
from tests.finding.test_to_version import faulty, mended
from tests.support import reaches


async def test_the_runbook_finds_and_mends_what_a_deploy_broke(cli, connect):
    engine = connect(faulty, breaks)
    async with engine.worker():
        runs = [await engine.start(faulty, run_id=id) for id in ("a", "b")]
        for run in [*runs, await engine.start(breaks, "body", run_id="c")]:
            await reaches(run, "failed")
    shown = await cli("failures", "--ended-since", "2h")
    assert shown.rows[1:] == ["2 order ship ConnectionError b", "1 breaks ValueError c"]
    group = ["--workflow", "order", "--failed-step", "ship", "--cause-type", "ConnectionError"]
    assert " ".join([*group, "--ended-since", "2h"]) in shown.err
    assert (await cli("failures", "--workflow", "breaks", "--json")).json == [
        {"workflow": "breaks", "step": None, "cause_type": "ValueError", "count": 1, "example": "c"}
    ]
    assert (await cli("retry", "--ended-since", "in 1h", "--dry-run")).rows == []
    assert "leaves nothing to cancel" in (await cli("cancel", *group, status=2)).err

    histories = [json.loads(line) for line in (await cli("export", *group)).out.splitlines()]
    assert [each["run"]["id"] for each in histories] == ["b", "a"]
    replay(faulty, histories[0])

    retried = await cli("retry", *group, "--ended-since", "2h", "--to-version", 2, "--yes")
    assert "Retried 2 runs" in retried.out and "no live worker runs order v2" in retried.err
    async with connect(mended).worker():
        assert [await run.result("20s") for run in runs] == ["shipped"] * 2


async def test_export_goes_on_past_a_run_that_it_cannot_read(cli, connect):
    await connect().start("clear", run_id="a")
    await connect(encryption_keys=KEYS).start("secret", run_id="b")
    shown = await cli("export", "--all", status=1)
    assert shown.json["run"]["id"] == "a" and "run b was left out" in shown.err
    shown = await cli("export", "gone", "a", status=1)
    assert shown.json["run"]["id"] == "a" and "run gone was left out" in shown.err
    assert "no run given" in (await cli("export", status=2)).err


async def test_start_takes_inherit_tags(cli, serve):
    engine = await serve(root, branch, leaf)
    await cli("start", "root", "--tag", "job", "--inherit-tags", "--wait")
    assert "leaf" in await tags(engine, "job")
