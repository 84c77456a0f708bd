"""The rule that a step, an undo or a notification does not use the context."""

import ast
from collections.abc import Iterator

from rdurable.check.names import Function, keyword
from rdurable.check.reach import Code
from rdurable.check.waits import COROUTINES

_BODY_ONLY = (COROUTINES - {"asyncio.sleep"}) | {"ctx.on_rollback", "ctx.now", "ctx.random", "ctx.uuid4"}


def nested(code: Code, node: ast.AST) -> Iterator[tuple[str, str, str]]:
    if not isinstance(node, ast.Call) or (given := _step_function(code, node)) is None:
        return
    fn = code.value(given)
    if isinstance(fn, ast.Call) and code.dotted(fn) == "functools.partial(...)" and fn.args:
        fn = code.value(fn.args[0])
    called = [fn]
    if isinstance(fn, Function):
        called = [each.func for each in code.executed(fn) if isinstance(each, ast.Call)]
    for method in {code.dotted(each) for each in called} & _BODY_ONLY:
        yield (
            "nested",
            f"{code.dotted(node.func)} would run {method} in a step, and a step cannot use ctx.",
            f"Call {method}(...) in the workflow body; to undo something, in an except block.",
        )


def _step_function(code: Code, call: ast.Call) -> ast.AST | None:
    """The argument that `call` runs as a step."""
    match code.dotted(call.func), call.args:
        case "ctx.step", [name, fn, *_] if isinstance(code.value(name), ast.Constant | ast.JoinedStr):
            return fn
        case "ctx.step" | "ctx.on_rollback" | "ctx.map", [fn, *_]:
            return fn
        case "ctx.step" | "ctx.map", []:
            return keyword(call, "fn") or keyword(call, "target")
        case "ctx.wait_for_approval", _:
            return keyword(call, "notify")
    return None
