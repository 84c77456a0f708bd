import json
import time
from datetime import datetime

import pytest

from rdurable.cli.inputs import read_json, read_moment

VALUE = {"name": "Zoë 東京", "items": [1, 2.5, None], "big": 10**30}
TEXT = json.dumps(VALUE, ensure_ascii=False, indent=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
async def test_json_is_read_as_people_save_it(cli, connect, tmp_path, encoding):
    data = (TEXT + "\n").replace("\n", "\r\n").encode(encoding)
    (tmp_path / "my input.json").write_bytes(data)
    await cli("start", "flow", "@my input.json", "--id", "file")
    await cli("start", "flow", "-", "--id", "pipe", stdin=data)
    assert [run.input for run in await connect().list_runs()] == [VALUE, VALUE]


BAD_JSON = {
    "syntax": (b'{\r\n  "a": 1\r\n  "b": 2}', "line 3, column 3"),
    "legacy": ('{\n"a": "Zoë"}'.encode("cp1252"), "line 2 is not UTF-8"),
    "empty": (b" \n", "is empty"),
    "twice": (b'{"a": 1, "a": 2}', "the key 'a' twice"),
    "nan": (b"[NaN]", "no NaN"),
    "deep": (b"[" * 500_000, "nested over"),
    "digits": (b"1" * 5000, "digits"),
    "huge": (b" " * 2_000_000, "max_payload_bytes"),
}


@pytest.mark.parametrize(("data", "message"), BAD_JSON.values(), ids=BAD_JSON)
def test_bad_json_names_its_cause(tmp_path, data, message):
    (tmp_path / "in.json").write_bytes(data)
    with pytest.raises(ValueError, match=rf"in\.json .*{message}"):
        read_json("@in.json", 100_000)


def test_a_bad_argument_says_how_to_write_it(tmp_path):
    (tmp_path / "in.json").write_text("1")
    for argument, hint in {
        "{id:4}": "Quote JSON for the shell",
        "in.json": "write @in.json",
        "@absent.json": "cannot read 'absent.json': No such file",
        "@.": "Is a directory",
    }.items():
        with pytest.raises(ValueError, match=hint):
            read_json(argument, 1000)


@pytest.mark.parametrize(
    "spelling",
    [
        "2030-01-31 07:00 UTC",
        "2030-01-31T07:00:00Z",
        "2030-01-31t07:00:00.000z",
        "2030-01-31T08:00+01:00",
        "2030-01-31 08:00 +0100",
        " 2030-01-31  08:00 europe/paris",
        "1896073200000",
    ],
)
def test_spellings_of_a_moment(spelling):
    assert read_moment(spelling, "--at") == datetime.fromisoformat("2030-01-31T07:00Z").timestamp() * 1000


def test_a_duration_counts_from_now():
    for spelling, ahead, hours in [
        ("2h", False, -2),
        ("2h", True, 2),
        ("2 Hours ago", True, -2),
        ("in 1h30m", False, 1.5),
        ("now", False, 0),
    ]:
        assert read_moment(spelling, "--at", ahead) / 1000 == pytest.approx(
            time.time() + hours * 3600, abs=60
        )


@pytest.mark.parametrize(
    ("spelling", "why"),
    [
        ("01/02/2030", "the day or the month first"),
        ("2030-01-31 08:00", "no time zone"),
        ("2030-01-31 08:00 IST", "ambiguous time zone"),
        ("2030-01-31 08:00+01:00 UTC", "two time zones"),
        ("2030-10-27 02:30 Europe/Paris", "clock change"),
        ("1896073200", "epoch seconds"),
        ("2 months", "unknown duration unit"),
        ("soon", "not a date and time"),
    ],
)
def test_an_ambiguous_moment_says_why(spelling, why):
    with pytest.raises(ValueError, match=why) as refusal:
        read_moment(spelling, "--at")
    assert "--at" in str(refusal.value)
