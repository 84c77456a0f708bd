"""`rdurable stream`."""

import json

import rdurable
from tests.streams.flows import say_and_fail_once


@rdurable.workflow
async def talker(ctx):
    await ctx.step("say", say_and_fail_once, ["Hel", "lo\x1b[2J"], retries=1, backoff="1ms")
    rdurable.emit({"done": 1})
    rdurable.emit("aside", "side")


async def test_text_runs_on_and_json_gives_cursors(serve, cli):
    await (await serve(talker)).start(talker, run_id="r")
    shown = await cli("stream", "r")
    assert shown.out == 'Hello\\x1b[2J\nHello\\x1b[2J\n{"done": 1}\n'
    assert "What step say emitted so far is void." in shown.err
    lines = (await cli("stream", "r", "--json")).out.splitlines()
    assert [json.loads(line)["reset"] for line in lines] == [False, False, True, False, False, False]
    after = json.loads(lines[2])["cursor"]
    assert (await cli("stream", "r", "--json", "--after", after)).out.splitlines() == lines[3:]
    assert (await cli("stream", "r", "--name", "side")).out == "aside\n"
    assert "there is no run" in (await cli("stream", "nobody", status=1)).err.lower()
