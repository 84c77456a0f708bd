import pytest
import redis

import rdurable
from rdurable.cli import apps
from tests.support import internals, prefix_at, reaches

FLOW = """
import time
import rdurable

@rdurable.workflow
async def flow(ctx):
    {line}
    await ctx.wait_for_signal("go")
"""


async def test_check_lints_the_files_that_define_the_workflows(cli, write):
    write("shop/__init__.py", "")
    write("shop/flows.py", FLOW.format(line="time.time()"))
    write("shop/app.py", "from .flows import flow")
    write("shop/.cache/old.py", FLOW.format(line="time.time()"))
    write("clean.py", FLOW.format(line="ctx.now()"))
    for app in ("shop/app.py", "shop.app", "shop"):
        found = await cli("check", app, status=1)
        assert found.rows[0].startswith("shop/flows.py:6: [clock]")
        assert "ctx.now()" in found.rows[1]
        assert found.rows[2].startswith("1 finding in")
    assert (await cli("check", "shop", "--json", status=1)).json["findings"][0]["line"] == 6
    assert (await cli("check", "clean.py")).out == "No findings in 1 file.\n"
    write("shop/torn.py", "\ndef (")
    assert "shop/torn.py:1: SyntaxError" in (await cli("check", "shop", status=1)).err


async def test_check_replay_names_the_runs_that_a_deploy_would_break(cli, serve, write):
    @rdurable.workflow
    async def flow(ctx):
        await ctx.step("charge", str)
        await ctx.wait_for_signal("go")

    engine = await serve(flow)
    for n in range(7):
        await reaches(await engine.start(flow, run_id=f"r{n}"), "suspended")
    write("same.py", FLOW.format(line='await ctx.step("charge", str)'))
    write("changed.py", FLOW.format(line='await ctx.sleep("1s", name="charge")'))
    assert (await cli("check", "same.py", "--replay")).rows[-1] == "Replayed 7 live runs: none would break."
    broken = await cli("check", "changed.py", "--replay", status=1)
    assert broken.out.count("breaks 7 runs of flow:") == 1
    assert "r6, r5, r4, r3, r2 and 2 more" in broken.rows
    assert broken.rows[-1] == "Replayed 7 live runs: 7 would break."
    report = (await cli("check", "changed.py", "--replay", "--json", status=1)).json["replay"]
    assert {problem["run_id"] for problem in report["problems"]} == {f"r{n}" for n in range(7)}


async def test_strict_fails_a_deploy_that_would_repeat_a_step(cli, serve, write):
    @rdurable.workflow(on_error="pause")
    async def flow(ctx):
        await ctx.step("charge", str)
        raise KeyError(await ctx.wait_for_signal("go"))

    engine = await serve(flow)
    run = await engine.start(flow)
    await reaches(run, "suspended")
    write("same.py", FLOW.format(line='await ctx.step("charge", str)'))
    write("renamed.py", FLOW.format(line='await ctx.step("pay", str)'))
    lenient = await cli("check", "renamed.py", "--replay")
    assert lenient.rows[-1] == "Replayed 1 live run: none would break, 1 with a warning."
    assert "--strict" in lenient.err
    strict = await cli("check", "renamed.py", "--replay", "--strict", status=1)
    assert (strict.out, strict.err) == (lenient.out, "")
    await cli("check", "renamed.py", "--replay", "--strict", "--json", status=1)
    await cli("check", "same.py", "--replay", "--strict")
    assert "needs --replay" in (await cli("check", "same.py", "--strict", status=2)).err

    # A run that awaits a fix must not hold up the deploy that brings it.
    await engine.signal("go")
    await reaches(run, "paused")
    write("mended.py", FLOW.format(line='await ctx.step("charge", str)') + '    await ctx.sleep("1s")')
    assert "note 1 run of flow:" in (await cli("check", "mended.py", "--replay", "--strict")).out


async def test_a_replay_of_nothing_says_where_it_looked(cli, write, redis_url):
    write("app.py", FLOW.format(line="pass"))
    hint = (await cli("check", "app.py", "--replay", "--namespace", "mistyped")).err
    assert "mistyped" in hint
    assert redis_url in hint


@pytest.mark.corrupts
async def test_doctor_fails_only_for_what_is_broken(cli, connect, redis_url, namespace):
    await connect().start("unserved", run_id="r")
    healthy = await cli("doctor")
    assert "ok audit The stored invariants hold." in healthy.rows
    assert any(row.startswith("warning workers") for row in healthy.rows)
    assert healthy.rows[-1].startswith("Nothing broken")
    with redis.Redis.from_url(redis_url) as client:
        assert client.expire(prefix_at(namespace, "r") + "run:r", 600)
    assert "broken" in {finding["severity"] for finding in (await cli("doctor", "--json", status=1)).json}


ENGINES = """
import rdurable

@rdurable.workflow
async def a(ctx): ...

@rdurable.workflow
async def b(ctx): ...

first = rdurable.Engine(workflows=[a], lease="7s", namespace="own")
second = rdurable.Engine(workflows=[b])
"""


def test_an_engine_keeps_its_settings_unless_flags_replace_them(write):
    write("two.py", ENGINES)
    own, moved = apps.load("two:first"), apps.load("two.py:first", namespace="other")
    assert list(internals(own).workflows) == list(internals(moved).workflows) == [("a", 1)]
    assert (internals(own).settings.namespace, internals(moved).settings.namespace) == ("own", "other")
    assert internals(moved).settings.lease == 7000


async def test_a_wrong_app_is_explained(cli, write):
    write("two.py", ENGINES)
    write("empty.py", "")
    write("raises.py", "import os\nos.environ['ABSENT_SETTING']")
    write("needs.py", "import absent_library")
    write("json.py", "")
    for app, message in {
        ":engine": "names no code",
        "absent.py": "there is no file absent.py",
        "absent.module": "there is no module absent.module",
        "two": "several engines. Name one, as in two:first",
        "two:third": "Pass two:first or two:second",
        "empty.py": "has no workflows",
        "raises.py": "raises.py:2: KeyError: 'ABSENT_SETTING'",
        "needs": "needs.py:1: ModuleNotFoundError",
        "json.py": "the name of another module",
    }.items():
        assert message in (await cli("check", app, status=2)).err
