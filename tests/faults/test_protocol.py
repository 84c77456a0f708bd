"""lua/ agrees with rdurable/protocol/."""

import asyncio
import json
import re
from pathlib import Path
from typing import get_args, get_origin, get_type_hints, is_typeddict

import pytest
from pydantic import TypeAdapter

from rdurable import EntryStatus, RunStatus, WaitReason, workflow
from rdurable.protocol import commands, messages
from rdurable.protocol.records import FINAL, VOID, Entry, Paused, Record, StartSpec, Status, StoredStatus
from rdurable.protocol.waits import INSTANT, QUEUED_STEP, WAITS, wait_kind
from tests.faults.every_state import WORKFLOWS, attempts, populate
from tests.faults.saved_store import contents
from tests.support import reaches

FILES = sorted((Path(__file__).parents[2] / "lua").rglob("*.lua"))
LUA = re.sub(r"--.*", "", "\n".join(path.read_text("utf-8") for path in FILES))


def found(pattern, text=LUA):
    return set(re.findall(pattern, text, re.MULTILINE))


def words_of(table):
    (body,) = found(rf"^{re.escape(table)} = \{{(.*?)\}}")
    return found(r"\w+", body) - {"true"}


def test_each_command_has_a_function_that_takes_its_fields():
    defined = {name: args.count(",") for name, args in found(r"^function commands\.(\w+)\((.*?)\)")}
    defined.pop("progress", None)  # only Lua calls it
    assert defined == {name: len(command._fields) for command, name in commands.NAMES.items()}
    assert set(commands.NAMES) == set(get_args(commands.Command))


def test_each_kind_of_entry_has_a_beginning():
    assert found(r"^(?:function )?begin\.(\w+)") == WAITS.keys() - {"step"} | INSTANT


def keys_in(path, table):
    text = next(file for file in FILES if file.match(path)).read_text("utf-8")
    (body,) = found(rf"^local {table} = \{{\n([\s\S]*?)^\}}", text)
    return found(r"^  (\w+) =", body)


def test_each_kind_of_entry_says_in_which_partition_it_waits():
    assert keys_in("lib/remote.lua", "KINDS") == WAITS.keys() - {"step"} | INSTANT


def test_each_operation_that_takes_a_value_is_refused_in_clear_where_encryption_is_required():
    take_values = found(r"^function ops\.(\w+)\([^)]*\b(?:input|payload|request)\b")
    assert {"start", "answer"} <= take_values <= keys_in("lib/encryption.lua", "STORES_VALUES")


def test_the_kinds_of_message_are_those_that_lua_sends():
    sent = r"""\btell\([\w.]+, (?:'\["|encode\(\{ '|change\(')(\w+)"""
    assert found(sent) == messages.KINDS.keys()


def test_the_statuses_are_the_same():
    declared = {word for part in get_args(Status) for word in get_args(part)}
    assert words_of("runs.STATUSES") == declared == set(RunStatus)
    assert (words_of("journal.FINAL"), words_of("journal.VOID")) == (FINAL, VOID)
    assert {word for part in get_args(StoredStatus) for word in get_args(part)} == {*EntryStatus, "CUT"}
    assert found(r"'(\w+-pause|code-error)'") == set(get_args(Paused)) < set(WaitReason)


def test_lua_names_no_field_that_is_not_declared():
    assert found(r"\brun\.(\w+)") - Record.__annotations__.keys() - StartSpec.__annotations__.keys() == set()
    assert found(r"\bentry\.(\w+)") - Entry.__annotations__.keys() == set()


def test_no_declared_field_is_unknown_to_lua():
    declared = Record.__annotations__.keys() | Entry.__annotations__.keys()
    only_for_python = {"given_none", "parent_span"}
    assert declared - found(r"\w+") - only_for_python == set()


def check(value, declared):
    if get_origin(declared) is list and isinstance(value, list):
        for item in value:
            check(item, *get_args(declared))
        return
    if not is_typeddict(declared):
        TypeAdapter(declared).validate_json(json.dumps(value), strict=True)
        return
    fields = get_type_hints(declared)
    assert declared.__required_keys__ <= value.keys() <= fields.keys(), value
    for name, part in value.items():
        check(part, fields[name])


@pytest.mark.parametrize("wrong", [{"colour": "red"}, {"n": "1"}, {"origin": {"colour": "red"}}])
def test_the_check_notices_a_wrong_field(wrong):
    with pytest.raises((AssertionError, ValueError)):
        check({"name": "a", "kind": "step", **wrong}, Entry)


@workflow
async def requesting(ctx):
    """The waits that need format 2, which `populate` leaves out."""
    await asyncio.gather(ctx.on_request("one"), ctx.request(ctx.run_id, "another"))


async def test_what_a_store_holds_is_as_declared(serve, server, namespace):
    engine = await serve(*WORKFLOWS, requesting, worker={"interval": "20ms"})
    await populate(engine)
    await reaches(await engine.start(requesting), "suspended")
    keys = contents(server, namespace)
    attempts.append("released")
    records, entries = [], []
    for key, (_, *stored) in keys.items():
        name = re.sub(r"^rd:{.*?}:", "", key)
        if name.startswith("run:"):
            records.append(json.loads(stored[0]))
        elif name.startswith("journal:"):
            entries += map(json.loads, stored[1::2])
    for shadow in [record for record in records if "real" in record]:
        assert shadow.keys() <= get_type_hints(Record).keys()
        records.remove(shadow)
    for record in records:
        check(record, Record)
    for entry in entries:
        check(entry, Entry)
        assert entry["kind"] in WAITS.keys() | INSTANT
    assert {record["status"] for record in records} == set(RunStatus)
    waiting = [entry for entry in entries if "open" in entry and entry["status"] != "RUNNING"]
    assert [entry for entry in waiting if entry["status"] != wait_kind(entry).status] == []
    assert set(map(wait_kind, waiting)) == {*WAITS.values(), QUEUED_STEP} - {WAITS["entity"]}
