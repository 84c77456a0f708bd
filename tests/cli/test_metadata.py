import json


async def test_start_takes_metadata_and_show_prints_it(cli, connect):
    given = ("--metadata", "tenant = acme", "--metadata", "query=a=b", "--metadata", '{"note": "[red]"}')
    await cli("start", "echo", "1", "--id", "a", *given)
    expected = {"tenant": "acme", "query": "a=b", "note": "[red]"}
    assert (await connect().handle("a").info()).metadata == expected
    assert "note=[red], query=a=b, tenant=acme" in (await cli("show", "a")).out
    assert json.loads((await cli("show", "a", "--json")).out)["run"]["metadata"] == expected


async def test_metadata_without_a_value_is_refused(cli):
    assert "KEY=VALUE" in (await cli("start", "echo", "--metadata", "acme", status=2)).err
