"""Rules for how workflow code sleeps, races and is unwound."""

import ast
from collections.abc import Iterator, Sequence

from rdurable.check.names import keyword
from rdurable.check.reach import Code

_UNWINDING = {
    "builtins.BaseException",
    "asyncio.CancelledError",
    "asyncio.exceptions.CancelledError",
}
_NEW_TASK = ("asyncio.create_task(...)", "asyncio.ensure_future(...)")
COROUTINES = {"asyncio.sleep"} | {
    f"ctx.{method}"
    for methods in (
        "step map sleep sleep_until wait_for_signal wait_for_event wait_for_approval on_update webhook",
        "signal publish_event set_event add_tags child start_child continue_as_new rollback patched",
        "on_request request",
        "entity(...).call entity(...).send entity(...).state",
    )
    for method in methods.split()
}


def unawaited(code: Code, node: ast.AST) -> Iterator[tuple[str, str, str]]:
    match node, code.parent[node]:
        case ast.Call(func=func), ast.Expr() if (called := code.dotted(func)) in COROUTINES:
            yield (
                "unawaited",
                f"{called}(...) is not awaited, so it does nothing.",
                "Put await before it, or give it to asyncio.create_task(...) and await that later.",
            )


def unawaited_answer(code: Code, node: ast.AST) -> Iterator[tuple[str, str, str]]:
    match node, code.parent[node]:
        case ast.Call(func=ast.Attribute(value=request, attr="reply" | "fail" as method)), ast.Expr():
            taken = code.value(request)
            if isinstance(taken, ast.Await) and code.dotted(taken.value) == "ctx.on_request(...)":
                yield (
                    "unawaited",
                    f"{method}(...) is not awaited, so the request's caller gets no answer.",
                    "Put await before it.",
                )


def bare_sleep(code: Code, node: ast.AST) -> Iterator[tuple[str, str, str]]:
    match node:
        case ast.Call(func=func, args=args) if code.dotted(func) == "ctx.sleep" and (
            given := args[0] if args else keyword(node, "duration")
        ):
            text = ast.unparse(given)
            in_ms = text.lower().endswith(("_ms", "millis", "milliseconds")) or text == "ms"
            if not in_ms and (number := _number(code.value(given))):
                yield (
                    "bare-sleep",
                    f"ctx.sleep({text}) has no unit, and a bare number means milliseconds.",
                    f'Write the unit: ctx.sleep("{number}s") or ctx.sleep("{number}ms").',
                )


def swallowed_suspension(code: Code, node: ast.AST) -> Iterator[tuple[str, str, str]]:
    match node, code.parent[node]:
        case ast.ExceptHandler(), ast.Try(body=guarded, handlers=handlers):
            first = next((each for each in handlers if _catches(code, each.type)), None)
            if node is not first or any(
                isinstance(each, ast.Raise) or code.dotted(each) == "rdurable.is_suspend_signal"
                for each in ast.walk(node)
            ):
                return
        case ast.Call(func=func, args=caught), ast.withitem() as item:
            guarded = getattr(code.parent[item], "body", [])
            if code.dotted(func) != "contextlib.suppress" or not _catches(code, ast.Tuple(caught)):
                return
        case _:
            return
    awaited = [n.value for each in guarded for n in ast.walk(each) if isinstance(n, ast.Await)]
    # Awaiting a task that was just cancelled is the usual way to see it out.
    if any(getattr(each, "attr", "") == "cancel" for each in ast.walk(code.function(node))):
        joins = ("asyncio.gather(...)", "asyncio.wait(...)")
        awaited = [n for n in awaited if isinstance(n, ast.Call) and code.dotted(n) not in joins]
    if awaited:
        yield (
            "swallowed-suspension",
            "This also catches the unwinding of a suspended run, and carries on.",
            "Catch Exception, or re-raise: if rdurable.is_suspend_signal(exc): raise.",
        )


def as_completed(code: Code, node: ast.AST) -> Iterator[tuple[str, str, str]]:
    match node:
        case ast.Call(args=[given, *_]) if code.dotted(node) == "asyncio.as_completed(...)":
            if any(_is_coroutine(code, code.value(item)) for item in _items(code, given)):
                yield (
                    "as-completed",
                    "asyncio.as_completed starts bare coroutines in an order that varies on replay.",
                    "Wrap each one in asyncio.create_task(...) first.",
                )


def race_loser(code: Code, node: ast.AST) -> Iterator[tuple[str, str, str]]:
    if not isinstance(node, ast.Call) or code.dotted(node.func) != "asyncio.wait" or not node.args:
        return
    if code.dotted(keyword(node, "return_when")) != "asyncio.FIRST_COMPLETED":
        return
    tasks = _items(code, node.args[0])
    # Tasks made elsewhere, or by a TaskGroup, have someone else to end them.
    if not tasks or any(code.dotted(task) not in _NEW_TASK for task in tasks):
        return
    held = [node.args[0], *tasks]
    match code.parent[code.parent[node]]:
        case ast.Assign(targets=[ast.Tuple(elts=[_, pending])]):
            held.append(pending)
        case statement if not isinstance(statement, ast.Expr):
            return
    holders = {each.id for each in held if isinstance(each, ast.Name)}
    fn, inside = code.function(node), set(ast.walk(node))
    loop = next((up for _, up in code.ancestry(node) if isinstance(up, ast.For | ast.While)), fn)
    this_turn = set(ast.walk(loop))
    for use in ast.walk(fn):
        if isinstance(use, ast.Name) and use.id in holders and isinstance(use.ctx, ast.Load):
            raced_again = not this_turn.issuperset(code.bindings(use))
            if raced_again or (use not in inside and not _only_looks(code.parent[use])):
                return
    yield (
        "race-loser",
        "The loser of this race keeps running, so its wait can take a signal that nobody reads.",
        "Cancel the losers (for task in pending: task.cancel()), or await them.",
    )


def _number(node: ast.AST) -> float:
    """The value of a number or a product of numbers; 0 for anything else."""
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return number
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            return _number(left) * _number(right)
    return 0


def _catches(code: Code, caught: ast.expr | None) -> bool:
    kinds = caught.elts if isinstance(caught, ast.Tuple) else [caught]
    return caught is None or any(code.dotted(kind) in _UNWINDING for kind in kinds)


def _is_coroutine(code: Code, node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and (
        code.dotted(node).startswith("ctx.") or isinstance(code.value(node.func), ast.AsyncFunctionDef)
    )


def _items(code: Code, collection: ast.expr) -> Sequence[ast.AST]:
    """The expressions that fill a collection, as far as the function shows them."""
    items: list[ast.AST] = []
    match code.value(collection):
        case ast.List(elts=elts) | ast.Set(elts=elts) | ast.Tuple(elts=elts):
            items += elts
        case ast.ListComp(elt=elt) | ast.SetComp(elt=elt) | ast.GeneratorExp(elt=elt):
            items.append(elt)
    if isinstance(collection, ast.Name):
        for node in ast.walk(code.function(collection)):
            match node:
                case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="append" | "add")):
                    items += node.args if name == collection.id else []
    return items


def _only_looks(use: ast.AST) -> bool:
    looks = ("done", "result", "exception", "append", "add")
    return isinstance(use, ast.Compare) or getattr(use, "attr", "") in looks
