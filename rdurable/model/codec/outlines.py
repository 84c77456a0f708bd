"""An outline is a type without its code, so that a process that lacks the type can show it and check by it.

It is pydantic's core schema as JSON, less every class and function. It never refuses a value that the type
accepts, and so accepts some that a validator written in Python would refuse.
"""

import json
import math
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeAlias

from pydantic_core import SchemaError, SchemaValidator, ValidationError, from_json

from ..errors import PayloadError
from . import padding
from .annotations import problems_of, shape_of, type_name

Node: TypeAlias = dict[str, Any]

_MAX_BYTES = 32_000  # of an outline, which is stored with each open wait
_MAX_SHOWN = 2_000
# The kinds of node that hold no other, each with what a person is told to type.
_SIMPLE = {
    "any": "any", "none": "null", "bool": "boolean", "int": "integer", "float": "number", "decimal": "number",
    "str": "string", "bytes": "string", "date": '"YYYY-MM-DD"', "time": '"HH:MM:SS"', "uuid": '"a UUID"',
    "datetime": '"YYYY-MM-DDTHH:MM:SSZ"', "timedelta": '"an ISO 8601 duration"',
}  # fmt: skip
_OPTIONS = (
    "ref", "schema_ref", "strict", "gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length",
    "pattern", "regex_engine", "strip_whitespace", "coerce_numbers_to_str", "variadic_item_index",
    "tz_constraint",
)  # fmt: skip
_PARTS = ("schema", "items_schema", "keys_schema", "values_schema", "definitions")
_CONTAINERS = ("list", "set", "frozenset", "tuple", "dict", "nullable", "definitions", "definition-ref")


def outline_of(annotation: Any) -> str | None:
    """Gives None for a type that says nothing, or that pydantic cannot read."""
    try:
        return _outline(shape_of(annotation).adapter, type_name(annotation))
    except (TypeError, NameError):  # reading the value reports this
        return None


@lru_cache(maxsize=256)
def _outline(adapter: Any, name: str) -> str | None:
    schema = _plain(adapter.core_schema)
    if schema == {"type": "any"}:
        return None
    text = json.dumps({"name": name, "schema": schema}, separators=(",", ":"))
    return text if len(text) <= _MAX_BYTES else json.dumps({"name": name[:200], "schema": {"type": "any"}})


def _is_json(value: Any) -> bool:
    return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


def _plain(node: Any) -> Any:
    if isinstance(node, list):
        return [_plain(each) for each in node]
    if isinstance(node, tuple):  # a union's member, with its label
        return _plain(node[0])
    return _without_code(node) | ({"ref": node["ref"]} if "ref" in node else {})


def _without_code(node: Node) -> Any:
    match kind := node["type"]:
        case "model" if node.get("custom_init"):
            return _unchecked(node["schema"])
        case "model" | "dataclass" | "typed-dict":
            config = {key: value for key, value in node.get("config", {}).items() if _is_json(value)}
            inner = _object(node) if kind == "typed-dict" else _plain(node["schema"])
            if inner["type"] == "typed-dict":
                return inner | {"config": config, "cls_name": config.get("title", "object")}
            return inner if config.keys() <= {"title"} else {"type": "any", "metadata": {"like": inner}}
        case "model-fields" | "dataclass-args":
            return _object(node)
        case "default" if node.get("on_error", "raise") != "raise":
            return _unchecked(node["schema"])
        case "default" | "function-after":
            return _plain(node["schema"])
        case "function-before" | "function-wrap":  # the function may turn anything into what follows
            return _unchecked(node["schema"])
        case "json-or-python":
            return _plain(node["json_schema"])
        case "lax-or-strict":
            return _plain(node["lax_schema"])
        case "union" | "tagged-union":
            choices = node["choices"] if kind == "union" else list(node["choices"].values())
            return {"type": "union", "choices": _plain(choices)}
        case "literal" | "enum":
            values = [getattr(each, "value", each) for each in node.get("expected") or node["members"]]
            if not all(map(_is_json, values)):
                return {"type": "any"}
            literal = {"type": "literal", "expected": values}
            if "missing" in node:
                return _unchecked(literal)
            if "sub_type" in node:  # an IntEnum also takes "1"
                return {"type": "chain", "steps": [{"type": node["sub_type"]}, literal]}
            return literal
    if kind not in _SIMPLE and kind not in _CONTAINERS:
        return {"type": "any"}
    options = {key: node[key] for key in _OPTIONS if key in node and _is_json(node[key])}
    return {"type": kind, **options, **{key: _plain(node[key]) for key in _PARTS if key in node}}


def _unchecked(node: Node) -> Node:
    return {"type": "any", "metadata": {"like": _plain(node)}}


def _object(node: Node) -> Node:
    given = node["fields"]
    fields = {}
    for name, field in given.items() if isinstance(given, dict) else ((each["name"], each) for each in given):
        optional = field["schema"]["type"] == "default" or field.get("init") is False
        fields[name] = {
            "type": "typed-dict-field",
            "schema": _plain(field["schema"]),
            "required": field.get("required", node.get("total", True)) and not optional,
        }
        if "validation_alias" in field:
            fields[name]["validation_alias"] = field["validation_alias"]
    return {"type": "typed-dict", "fields": fields}


def misfit(outline: str, text: str) -> PayloadError | None:
    """Why the JSON `text` does not fit. An outline that this process cannot read refuses nothing."""
    if padding.SIGN in text:  # its notes may name a subclass, which only the type itself can judge
        return None
    try:
        whole = from_json(outline)
        validator = SchemaValidator(whole["schema"])
    except (ValueError, SchemaError):
        return None
    try:
        validator.validate_json(text, by_alias=True, by_name=True)
    except ValidationError as error:
        return PayloadError(
            f"the answer does not fit {whole['name']}, so the wait is still open: {problems_of(error)}. "
            f"It expects {sketch(outline)}"
        )
    return None


def sketch(outline: str) -> str:
    """The shape in one line, such as `{"kg": number, "note"?: string}`."""
    with suppress(ValueError):  # in place of an outline that cannot be opened, there are a few words
        whole = from_json(outline)
        text = _Sketcher().draw(whole["schema"])
        outline = whole["name"] if text == "any" else text
    return outline if len(outline) <= _MAX_SHOWN else outline[: _MAX_SHOWN - 1] + "…"


class _Sketcher:
    def __init__(self) -> None:
        self._undrawn: dict[str, Node] = {}  # each shared definition is drawn once, and after that named

    def draw(self, node: Node) -> str:
        anything = {"type": "any"}
        match node["type"]:
            case "definitions":
                self._undrawn |= {each["ref"]: each for each in node["definitions"]}
                return self.draw(node["schema"])
            case "definition-ref":
                ref: str = node["schema_ref"]
                if ref in self._undrawn:
                    return self.draw(self._undrawn.pop(ref))
                return ref.partition(":")[0].rpartition(".")[2]
            case "typed-dict":
                return "{" + ", ".join(self._field(*each) for each in node["fields"].items()) + "}"
            case "dict":
                return f"{{string: {self.draw(node.get('values_schema', anything))}}}"
            case "list" | "set" | "frozenset":
                return f"[{self.draw(node.get('items_schema', anything))}, …]"
            case "tuple":
                more = ["…"] if "variadic_item_index" in node else []
                return f"[{', '.join([*map(self.draw, node['items_schema']), *more])}]"
            case "nullable":
                return f"{self.draw(node['schema'])} | null"
            case "union":
                return " | ".join(map(self.draw, node["choices"]))
            case "literal":
                return " | ".join(json.dumps(each, ensure_ascii=False) for each in node["expected"])
            case "chain":
                return self.draw(node["steps"][-1])
            case "any" if "metadata" in node:
                return self.draw(node["metadata"]["like"])
        return _SIMPLE.get(node["type"], "any")

    def _field(self, name: str, field: Node) -> str:
        alias = field.get("validation_alias")
        key = json.dumps(alias if isinstance(alias, str) else name, ensure_ascii=False)
        return f"{key}{'' if field['required'] else '?'}: {self.draw(field['schema'])}"
