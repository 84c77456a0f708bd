"""`rdurable request`, and `rdurable start --if-exists`."""

from tests.compose.kit import suspended
from tests.compose.test_requests import tally

from .flows import echo


async def test_request(cli, serve):
    engine = await serve(tally)
    await suspended(engine, tally, run_id="t")
    assert "waiting for request add" in (await cli("show", "t")).out
    for value in ('"é"', '"a repeat"'):
        assert (await cli("request", "t", "add", value, "--id", "once")).json == ["é"]
    assert "sold out" in (await cli("request", "t", "add", '"refuse"', status=1)).err
    late = await cli("request", "t", "other", "--timeout", "10ms", status=1)
    assert "has not replied to request other after 10ms" in late.err
    assert "without replying" in (await cli("request", "t", "add", '"end"', status=1)).err


async def test_start_with_an_id_that_is_taken(cli, serve):
    await serve(echo)
    start = ("start", "echo", "--id", "a", "--wait", "--if-exists")
    assert (await cli(*start, "error", 1)).json == 1
    assert (await cli(*start, "keep", 2)).json == 1
    assert "already exists" in (await cli(*start, "error", 3, status=1)).err
    assert "replace_ended" in (await cli(*start, "replace", 4, status=2)).err
    assert (await cli(*start, "replace_ended", 5)).json == 5
