"""Joins the files of lua/ into one script.

Redis keeps nothing of a script between calls, so whatever it defines costs time in every batch. Therefore:

- What lib/ and ops/ put in the prelude's tables is numbered, and kept in the one array `shared`.
  `runs.get` becomes something like `shared[17]`, and a file runs when one of its numbers is first missed.
- The names of keys are written in place. `keys.meta` becomes `(NAMESPACE .. 'meta')`.

Every line stays a line, so that an error can be traced to its file.
"""

import re
from typing import NamedTuple

# The only tables that remain, as they are indexed by a variable: `ops[name]`.
BY_NAME = ("ops", "commands", "begin", "receive", "fire")

_PRELUDE, _KEYS, _MAIN = "lua/prelude.lua", "lua/keys.lua", "lua/main.lua"
_TABLE = re.compile(r"^local (\w+) = setmetatable\(\{\}, lazy\)", re.MULTILINE)
_KEY = re.compile(r"^  (\w+) = ('[a-z:]*'),", re.MULTILINE)
# Comments and texts are matched too, so that nothing inside them is taken for a name.
_WORDS = r"""(?P<comment>--.*)|'(?:\\.|[^'\\]+)*+'|"(?:\\.|[^"\\]+)*+"
    |\b(?:flush\((?P<flushed>\w+)\)
        |(?<![.\#])(?P<key>keys\.\w++)(?=\s*\.\.)
        |(?P<function>function\ )?(?<![\w)\]]\.)(?P<name>(?:{tables}|keys)\.\w+))"""


class Linked(NamedTuple):
    text: str  # all of the script but its first line
    starts: dict[int, str]  # the file that starts at each of these lines of the script


def shared_tables(prelude: str) -> set[str]:
    """The tables that the files of lib/ and ops/ fill."""
    return set(_TABLE.findall(prelude))


def definitions(text: str) -> list[tuple[str, str]]:
    """The table and the name of all that a file defines. tests/lua_lint.py fails if this misses any."""
    return re.findall(r"^(?:function )?(\w+)\.(\w+)(?:\(| =)", text, re.MULTILINE)


def link(files: dict[str, str]) -> Linked:
    return _Linker(files).link()


class _Linker:
    def __init__(self, files: dict[str, str]) -> None:
        tables = shared_tables(files[_PRELUDE])
        self._words = re.compile(_WORDS.format(tables="|".join(tables)), re.VERBOSE)
        self._keys = {f"keys.{name}": text for name, text in _KEY.findall(files[_KEYS])}
        self._numbers: dict[str, int] = {}  # by `table.name`
        self._firsts: dict[str, int] = {}  # each file's lowest number
        for path, text in files.items():
            if path not in (_PRELUDE, _KEYS, _MAIN):
                self._firsts[path] = len(self._numbers) + 1
                for table, name in definitions(text):
                    if table in tables:
                        self._numbers.setdefault(f"{table}.{name}", len(self._numbers) + 1)
        prelude = _TABLE.sub(lambda line: line[0] if line[1] in BY_NAME else "", files[_PRELUDE])
        self._files = files | {_PRELUDE: prelude, _KEYS: _KEY.sub("", files[_KEYS])}
        self._lines: list[str] = []
        self._starts: dict[int, str] = {}

    def link(self) -> Linked:
        self._add(_PRELUDE)
        self._add(_KEYS)
        self._lines.append("setmetatable(shared, { __index = function(_, number)")
        self._add_choice(list(self._firsts))
        self._lines.append("return rawget(shared, number) end })")
        self._add_lookup_by_name()
        self._add(_MAIN)
        listing = " ".join(f"{line}={path}" for line, path in self._starts.items())
        room = "nil," * len(self._numbers)  # an array that had to grow would cost far more
        return Linked(
            "\n".join([f"local FILES, shared = '{listing}', {{{room}}}", *self._lines]), self._starts
        )

    def _add(self, path: str) -> None:
        self._starts[len(self._lines) + 3] = path  # after the lines of the flags and of FILES
        self._lines += self._words.sub(self._rewrite, self._files[path]).split("\n")

    def _add_choice(self, paths: list[str]) -> None:
        """Add these files, under a binary search for the one that defines `number`."""
        if len(paths) == 1:
            return self._add(paths[0])
        middle = len(paths) // 2
        self._lines.append(f"if number < {self._firsts[paths[middle]]} then")
        self._add_choice(paths[:middle])
        self._lines.append("else")
        self._add_choice(paths[middle:])
        self._lines.append("end")

    def _add_lookup_by_name(self) -> None:
        self._lines.append("function lazy.__index(owner, name) local number")
        for table in BY_NAME:
            tests = [
                f"name == '{name.removeprefix(f'{table}.')}' and {number}"
                for name, number in self._numbers.items()
                if name.startswith(f"{table}.")
            ]
            self._lines.append(f"if owner == {table} then number = {' or '.join(tests)} end")
        self._lines.append("if number then owner[name] = shared[number] return shared[number] end end")

    def _rewrite(self, found: re.Match[str]) -> str:
        if found.lastgroup is None:
            return found[0]
        if found["comment"]:
            return ""
        if number := self._numbers.get(f"{found['flushed']}.flush"):
            return f"flush({number})"
        if found["key"] in self._keys:  # without brackets, the whole key is joined at once
            return f"NAMESPACE .. {self._keys[found['key']]}"
        if found["name"] in self._keys:
            return f"(NAMESPACE .. {self._keys[found['name']]})"
        if number := self._numbers.get(found["name"]):
            return f"shared[{number}] = function" if found["function"] else f"shared[{number}]"
        return found[0]
