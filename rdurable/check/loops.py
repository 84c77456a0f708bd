"""Rules for context calls that a loop makes more than once."""

import ast
from collections.abc import Iterator, Sequence

from rdurable.check.names import Comprehension, Function, body, keyword
from rdurable.check.reach import Code

_STEP_FAILURE = ("rdurable.StepError", "builtins.Exception")


def name_in_loop(code: Code, node: ast.AST) -> Iterator[tuple[str, str, str]]:
    if not isinstance(node, ast.Call) or not (method := code.dotted(node.func)).startswith("ctx."):
        return
    name = keyword(node, "name")
    if method in ("ctx.step", "ctx.wait_for_approval") and node.args:
        name = name or node.args[0]
    match name:
        case ast.Constant(value=str(text)) if any(_loops(code, node, set())):
            yield (
                "name-in-loop",
                f"The name {text!r} is used on every turn of a loop: DuplicateStepError.",
                f"Put the item or a counter in the name, as in f{text + '-{i}'!r}.",
            )


def loop_capture(code: Code, node: ast.AST) -> Iterator[tuple[str, str, str]]:
    for fn in code.step_bodies(node):
        used = [n for part in body(fn) for n in ast.walk(part) if isinstance(n, ast.Name)]
        for loop in _loops(code, node, None):
            if not code.dotted(node).startswith("ctx.on_rollback(") and _awaited(code, node, loop):
                continue
            rebound = set(ast.walk(loop)) - set(ast.walk(fn))
            if late := [name.id for name in used if rebound.intersection(code.bindings(name))]:
                yield (
                    "loop-capture",
                    f"The function reads {late[0]} when it runs, after the loop has moved on.",
                    f"Pass {late[0]} as an argument after the function, or use functools.partial.",
                )
                break


def _awaited(code: Code, call: ast.AST, loop: ast.AST) -> bool:
    """Whether the turn of the loop that makes `call` may also wait for it."""
    for child, parent in code.ancestry(call):
        later = _block(child, parent)
        later = later[later.index(child) + 1 :] if later else []
        if any(isinstance(node, ast.Await) for each in later for node in ast.walk(each)):
            return True
        if parent is loop or isinstance(parent, ast.Await | ast.AsyncWith):
            return parent is not loop
    return False


def _loops(code: Code, node: ast.AST, followed: set[ast.AST] | None) -> Iterator[ast.AST]:
    """The loops that come back to `node`; also those of its callers, unless `followed` is None."""
    leaving: ast.AST | None = None
    for child, parent in code.ancestry(node):
        block = _block(child, parent)
        if _happens_once(parent, block):
            return
        leaving = leaving or _exit(code, block)
        match parent:
            case ast.Try(body=tried, handlers=handlers) if child in tried:
                retried = (h for h in handlers if not _exit(code, h.body))
                if any(code.dotted(handler.type) in _STEP_FAILURE for handler in retried):
                    leaving = None
            case ast.For() | ast.AsyncFor() | ast.While():
                if child in parent.body or child is getattr(parent, "test", None):
                    if not leaving:
                        yield parent
                    elif isinstance(leaving, ast.Break):
                        leaving = None
            case _ if isinstance(parent, Comprehension):
                if child is not parent.generators[0]:
                    yield parent
    returns = not isinstance(leaving, ast.Raise | ast.Expr)
    if returns and followed is not None and (fn := code.function(node)) not in followed:
        followed.add(fn)
        for call in code.callers[fn]:
            yield from _loops(code, call, followed)


def _block(child: ast.AST, parent: ast.AST) -> Sequence[ast.AST]:
    """The statements that `child` is one of, if it is a statement."""
    blocks = (getattr(parent, field, ()) for field in ("body", "orelse", "finalbody"))
    return next(block for block in blocks if child in block) if isinstance(child, ast.stmt) else ()


def _exit(code: Code, block: Sequence[ast.AST]) -> ast.AST | None:
    """The statement by which `block` always leaves its loop."""
    match last := block[-1] if block else None:
        case ast.Return() | ast.Raise() | ast.Break():
            return last
        case ast.If(body=then, orelse=otherwise):
            return _exit(code, then) and _exit(code, otherwise)
        case ast.With(body=inner) | ast.AsyncWith(body=inner):
            return _exit(code, inner)
        case ast.Try(body=tried, orelse=otherwise, handlers=handlers):
            return _exit(code, tried + otherwise) if all(_exit(code, h.body) for h in handlers) else None
        case ast.Expr(value=ast.Await(value=ast.Call(func=func))):
            return last if code.dotted(func) == "ctx.continue_as_new" else None
    return None


def _happens_once(parent: ast.AST, block: Sequence[ast.AST]) -> bool:
    """Whether a branch looks meant for one turn: it sets a flag or what it tests, or picks a case."""
    assigns = [each for each in block if isinstance(each, ast.Assign)]
    flags = (each.value.value for each in assigns if isinstance(each.value, ast.Constant))
    if not isinstance(parent, Function) and any(isinstance(flag, bool | str) for flag in flags):
        return True
    if isinstance(parent, ast.If | ast.IfExp):
        tested = list(ast.walk(parent.test))
        changed = {ast.unparse(target) for each in assigns for target in each.targets}
        return any(isinstance(part, ast.Eq) or ast.unparse(part) in changed for part in tested)
    return isinstance(parent, ast.match_case)
