"""The rules for `rdurable.emit`."""

import ast
from collections.abc import Iterator

from rdurable.check.reach import Code


def awaited_emit(code: Code, node: ast.AST) -> Iterator[tuple[str, str, str]]:
    match node:
        case ast.Await(value=ast.Call(func=func)) if code.dotted(func) == "rdurable.emit":
            yield (
                "awaited-emit",
                "rdurable.emit(...) gives None, so awaiting it raises TypeError.",
                "Remove the await.",
            )
