"""Only store/ and protocol/ name Lua's operations, and they name all of them and no other."""

import ast
import json
import re
from pathlib import Path

import pytest

from rdurable.protocol import commit

ROOT = Path(__file__).parents[2]
SENDERS = {"Batcher", "Link", "BlockingLink", "Sender", "Home", "Homes"}


def named(source):
    """The operations that are sent with `call`, or returned as a tuple to be sent."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Attribute(attr="call"), args=[ast.Constant(str(name)), *_]):
                yield name
            case ast.FunctionDef(
                returns=ast.Subscript(slice=ast.Tuple([ast.Name("Any"), ast.Constant()])),
                body=[ast.Return(ast.Tuple([ast.Constant(str(name)), *_]))],
            ):
                yield name


def means_to_send(source):
    """Each import or attribute through which an operation could be sent."""
    nodes = list(ast.walk(ast.parse(source)))
    # Other packages have classes of the same names, such as a trace's Link.
    elsewhere = [
        alias
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        and {"protocol", "opentelemetry"} & {*(node.module or "").split(".")}
        for alias in node.names
    ]
    other_modules = {alias.asname or alias.name for alias in elsewhere}
    for node in nodes:
        match node:
            case ast.alias() if node in elsewhere:
                pass
            case ast.Attribute(value=ast.Name(module)) if module in other_modules:
                pass
            case ast.alias(name) | ast.Attribute(attr=name) if name in SENDERS or name == "homes":
                yield name


def test_python_names_exactly_the_operations_that_lua_defines():
    defined = {
        name
        for path in (ROOT / "lua").rglob("*.lua")
        for name in re.findall(r"^(?:function )?ops\.(\w+)", path.read_text(), re.MULTILINE)
    }
    sent = {name for path in (ROOT / "rdurable/store").glob("*.py") for name in named(path.read_text())}
    # These are written as JSON directly.
    sent.add(json.loads(commit.encode("run", "claim", 1, 0, None, None, "busy", []))[0])
    worker = (ROOT / "rdurable/store/worker.py").read_text()
    sent.update(re.findall(r"""(?:b'|to_json\()[\[(]"(\w+)""", worker))
    assert sent == defined


def test_nothing_outside_the_store_names_an_operation_or_can_send_one():
    found = {
        str(path.relative_to(ROOT)): uses
        for path in (ROOT / "rdurable").rglob("*.py")
        if path.parent.name not in ("store", "protocol")
        if (uses := [*named(source := path.read_text()), *means_to_send(source)])
    }
    assert found == {}


@pytest.mark.parametrize(
    "source",
    [
        'batcher.call("pause", run_id)',
        "store.homes.home(key).steer",
        "from ..store.link import Link as L",
        "from ..store import link; link.Link",
    ],
)
def test_a_way_around_the_store_is_noticed(source):
    assert [*named(source), *means_to_send(source)]
