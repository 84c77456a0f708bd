"""The determinism lint. It reads source and never imports it."""

import ast
import io
import re
import tokenize
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from rdurable.check.effects import effects
from rdurable.check.loops import loop_capture, name_in_loop
from rdurable.check.nesting import nested
from rdurable.check.reach import Code
from rdurable.check.streams import awaited_emit
from rdurable.check.waits import (
    as_completed,
    bare_sleep,
    race_loser,
    swallowed_suspension,
    unawaited,
    unawaited_answer,
)

# Each is shown every expression and handler in workflow code, and yields (rule, message, fix).
_RULES = (
    effects,
    name_in_loop,
    loop_capture,
    unawaited,
    unawaited_answer,
    nested,
    awaited_emit,
    bare_sleep,
    swallowed_suspension,
    as_completed,
    race_loser,
)
_IGNORE = re.compile(r"#\s*rdurable:\s*ignore\b(?:\s*\[([^\]]*))?")


@dataclass(frozen=True, order=True)
class Finding:
    path: str
    line: int
    rule: str
    message: str
    fix: str


def lint_file(path: Path) -> list[Finding]:
    """Findings for one Python file, in line order. Raises SyntaxError if it does not parse."""
    return lint_source(path.read_bytes(), str(path))


def lint_source(source: str | bytes, path: str) -> list[Finding]:
    """As `lint_file`, for source already read; `path` only labels the findings."""
    try:
        text = decode_source(source) if isinstance(source, bytes) else source.removeprefix("\ufeff")
        tree = ast.parse(text, path)
    except ValueError as error:  # undecodable or null bytes, which Python would not run either
        raise SyntaxError(f"{error}; save the file as UTF-8", (path, 1, 1, None)) from error
    except SyntaxError as error:
        error.filename = path  # decode_source does not know it
        raise
    code, ignored = Code(tree), _ignored(text)
    findings = set()
    for node in code.nodes:
        if not isinstance(node, ast.expr | ast.ExceptHandler):
            continue
        for rule, message, fix in (found for check in _RULES for found in check(code, node)):
            if not ignored.get(node.lineno, set()) & {rule, "*"}:
                findings.add(Finding(path, node.lineno, rule, message, fix))
    return sorted(findings)


def _ignored(text: str) -> dict[int, set[str]]:
    """Rules switched off, by line. A comment covers the statement that it is in or comes before."""
    ignored: dict[int, set[str]] = {}
    first = 1
    rules: set[str] = set()
    for token in tokenize.generate_tokens(io.StringIO(text, newline=None).readline):
        if token.type == tokenize.COMMENT and (found := _IGNORE.search(token.string)):
            rules |= {"*"} if found[1] is None else set(found[1].replace(",", " ").split())
        elif token.type == tokenize.NEWLINE:
            ignored.update(dict.fromkeys(range(first, token.start[0] + 1), rules))
            first, rules = token.start[0] + 1, set()
    return ignored
