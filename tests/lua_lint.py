"""Checks what luacheck cannot: how the Lua files are linked and layered, and where keys come from."""

import re
import sys
from collections.abc import Iterator

from rdurable.store.linker import BY_NAME, definitions, shared_tables
from rdurable.store.script import sources

OPS_TABLES = {"ops", "commands", "begin", "receive", "audit"}
KEYLESS_COMMANDS = {"INFO", "PUBSUB"}
COMMENT_OR_TEXT = re.compile(r"""--[^\n]*|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")
FIELD = re.compile(r"(?<![\w:])(?<![\w)\]]\.)(function )?(\w+)\.(\w+)( =(?!=))?")


def without_comments(text: str) -> str:
    return COMMENT_OR_TEXT.sub(lambda found: "" if found[0].startswith("--") else found[0], text)


def code_only(text: str) -> str:
    return COMMENT_OR_TEXT.sub("''", without_comments(text))


def check_definitions(files: dict[str, str], tables: set[str], homes: dict[str, str]) -> Iterator[str]:
    """Fills `homes` with the file that defines each name."""
    for path, text in files.items():
        if not path.startswith(("lua/lib/", "lua/ops/")):
            if path not in ("lua/prelude.lua", "lua/keys.lua", "lua/main.lua"):
                yield f"{path}: belongs in lua/lib/ or lua/ops/"
            continue
        own = set(re.findall(r"^local (\w+)", text, re.MULTILINE))
        shared = [(table, name) for table, name in definitions(text) if table not in own]
        if not shared:
            yield f"{path}: defines nothing in a shared table, so it would never run"
        for table, name in shared:
            if table not in tables:
                yield f"{path}: the table {table} is missing from lua/prelude.lua"
            elif (table in OPS_TABLES) != path.startswith("lua/ops/"):
                yield f"{path}: {table}.{name} belongs in lua/{'ops' if table in OPS_TABLES else 'lib'}/"
            if f"{table}.{name}" in homes:
                yield f"{path}: {table}.{name} is already defined in {homes[f'{table}.{name}']}"
            homes.setdefault(f"{table}.{name}", path)


def check_uses(path: str, code: str, tables: set[str], homes: dict[str, str]) -> Iterator[str]:
    any_table = "|".join(tables)
    for function, table, name, assigned in FIELD.findall(code):
        if table not in tables:
            continue
        home = homes.get(f"{table}.{name}")
        if home is None:
            yield f"{path}: no file defines {table}.{name} at the start of a line, where the linker looks"
        elif (function or assigned) and home != path:
            yield f"{path}: {table}.{name} is already defined in {home}"
    for table in re.findall(rf"(?<![\w.])({any_table})(?::\w|\[[^\n]*\] =(?!=))", code):
        yield f"{path}: the linker sees only definitions of the form {table}.name"
    if path != "lua/prelude.lua":
        for table in re.findall(rf"(?<![\w.])(?<!flush\()({any_table})\b(?!\.\w| = )", code):
            if table not in BY_NAME:
                yield f"{path}: the linker leaves no table {table}, so write {table}.name"
    for table, name in re.findall(rf"(?<![\w.])({any_table})\.(\w+) = nil\b", code):
        yield f"{path}: {table}.{name} may not be nil, or its file would run again"
    if path != "lua/prelude.lua":
        for table in re.findall(rf"\blocal (?:function |(?:\w+, )*)({any_table}|keys|TIMER|shared)\b", code):
            if path != "lua/keys.lua":
                yield f"{path}: a local hides the shared table {table}"
    if path.startswith("lua/lib/"):
        for table in re.findall(rf"(?<![\w.])({'|'.join(OPS_TABLES)})[.\[]", code):
            yield f"{path}: lib/ may not use {table}, which belongs to ops/"


def check_keys(path: str, text: str, declared: str) -> Iterator[str]:
    """Keys come from keys.lua, and only those that end in a colon are extended."""
    code = code_only(text)
    stored = dict(re.findall(r"^  (\w+) = '([a-z:]+)'", declared, re.MULTILINE))
    functions = re.findall(r"^function keys\.(\w+)", declared, re.MULTILINE)
    if re.search(r"\b(KEYS|NAMESPACE)\b|\bkeys\[", code):
        yield f"{path}: only lua/keys.lua may build a key"
    for name, extended in re.findall(r"\bkeys\.(\w+)(\s*\.\.|:)?", code):
        if name in functions or (name == "namespace" and path in ("lua/ops/audit.lua", "lua/ops/blobs.lua")):
            continue
        if name not in stored:
            yield f"{path}: keys.{name} is not a key of lua/keys.lua"
        elif extended.strip() != (".." if stored[name].endswith(":") else ""):
            yield f"{path}: keys.{name} must be used as lua/keys.lua declares it, '{stored[name]}'"
    for command in re.findall(r"\bcall\(\s*'(\w+)',\s*['\"]", without_comments(text)):
        if command not in KEYLESS_COMMANDS:
            yield f"{path}: the key of {command} must come from lua/keys.lua"


def check_timers(files: dict[str, str], homes: dict[str, str]) -> Iterator[str]:
    kinds = dict(re.findall(r"^  (\w+) = '(\w)\|'", files["lua/keys.lua"], re.MULTILINE))
    handlers = {name.removeprefix("fire.") for name in homes if name.startswith("fire.")}
    if len(set(kinds.values())) < len(kinds):
        yield "lua/keys.lua: two kinds of timer have one letter"
    for kind in sorted(handlers ^ kinds.keys()):
        yield f"lua/keys.lua: TIMER.{kind} and fire.{kind} must both exist"
    for path, text in files.items():
        for kind in set(re.findall(r"\bTIMER\.(\w+)", code_only(text))) - kinds.keys():
            yield f"{path}: TIMER.{kind} is not in lua/keys.lua"
        if re.search(r"\btimers\.(set|job|clear|expire|keep)\(\s*''", code_only(text)):
            yield f"{path}: a timer's name must start with one of TIMER"


def problems(files: dict[str, str]) -> list[str]:
    tables = shared_tables(files["lua/prelude.lua"])
    homes: dict[str, str] = {}
    found = list(check_definitions(files, tables, homes))
    for path, text in files.items():
        found += check_uses(path, code_only(text), tables, homes)
        if path != "lua/keys.lua":
            found += check_keys(path, text, files["lua/keys.lua"])
    return [*found, *check_timers(files, homes)]


if __name__ == "__main__":
    sys.exit("\n".join(problems(sources())) or None)
