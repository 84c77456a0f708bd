"""Which of a file's code is workflow code: replayed from the top, unlike a step's body."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator

from rdurable.check.names import Function, Names, body, keyword

_WORKFLOW = ("rdurable.workflow", "rdurable.workflow()", "rdurable.workflow(...)")


class Code(Names):
    """A module, with `nodes` holding its workflow code and `callers` the calls to each helper."""

    def __init__(self, tree: ast.Module) -> None:
        super().__init__(tree)
        workflows = [fn for fn in map(self._workflow, self.parent) if isinstance(fn, Function)]
        typed = [arg for arg in self.parent if isinstance(arg, ast.arg) and self._is_context(arg)]
        self.contexts.update(typed, *(_positional(fn)[:1] for fn in workflows))
        takers = [self.function(arg) for arg in typed]
        self._reach(workflows + takers)  # finds the untyped contexts, which the next line needs
        # A step may take the context too, to read its run id or to log.
        steps = self._reach(fn for node in self.parent for fn in self.step_bodies(node))
        reached = self._reach(workflows + [fn for fn in takers if fn not in steps])
        self.nodes = [node for nodes in reached.values() for node in nodes]
        self.callers: dict[ast.AST, list[ast.Call]] = defaultdict(list)
        for node in self.nodes:
            if isinstance(node, ast.Call):
                self.callers[self.value(node.func)].append(node)

    def step_bodies(self, node: ast.AST) -> Iterator[Function]:
        """The functions of this file that `node` hands to the context to run as steps."""
        if not isinstance(node, ast.Call) or not self.dotted(node.func).startswith("ctx."):
            return
        for given in [*node.args, *(each.value for each in node.keywords)]:
            fn = self.value(given)
            if isinstance(fn, ast.Call) and self.dotted(fn) == "functools.partial(...)" and fn.args:
                fn = self.value(fn.args[0])
            if isinstance(fn, Function):
                yield fn

    def _workflow(self, node: ast.AST) -> ast.AST | None:
        match node:
            case ast.AsyncFunctionDef(decorator_list=decorators):
                return node if any(self.dotted(each) in _WORKFLOW for each in decorators) else None
            case ast.Call(func=func, args=[fn]) if self.dotted(func) in _WORKFLOW:
                return self.value(fn)
        return None

    def _is_context(self, arg: ast.arg) -> bool:
        match arg.annotation:
            case ast.Constant(value=str(quoted)):
                first, dot, rest = quoted.partition(".")
                self.scope[name := ast.Name(first, ast.Load())] = self.scope[arg]
                return self.dotted(name) + dot + rest == "rdurable.Context"
        return self.dotted(arg.annotation) == "rdurable.Context"

    def _reach(self, roots: Iterable[ast.AST]) -> dict[ast.AST, list[ast.AST]]:
        """What runs when `roots` do, by function. Parameters given the context are noted."""
        reached: dict[ast.AST, list[ast.AST]] = {}
        todo = list(roots)
        while todo:
            if (fn := todo.pop()) in reached or not isinstance(fn, Function):
                continue
            reached[fn] = list(self.executed(fn))
            for call in (node for node in reached[fn] if isinstance(node, ast.Call)):
                if isinstance(callee := self.value(call.func), Function):
                    if fresh := self._given_context(call, callee) - self.contexts:
                        self.contexts |= fresh
                        reached.pop(callee, None)
                    todo.append(callee)
                elif self.dotted(call.func).startswith("builtins."):
                    todo.append(self.value(keyword(call, "key") or call))
        return reached

    def _given_context(self, call: ast.Call, fn: Function) -> set[ast.arg]:
        given = [(arg, keyword(call, arg.arg)) for arg in fn.args.args + fn.args.kwonlyargs]
        given += zip(_positional(fn), call.args, strict=False)
        return {arg for arg, value in given if self.dotted(value) == "ctx"}

    def executed(self, fn: Function) -> Iterator[ast.AST]:
        todo = body(fn)
        while todo:
            match node := todo.pop():
                case ast.If(test=ast.UnaryOp(op=ast.Not(), operand=flag)) if (
                    self.dotted(flag) == "ctx.is_replaying"
                ):
                    todo += node.orelse  # the author has kept the other branch out of replays
                case _ if not isinstance(node, Function):
                    yield node
                    todo += ast.iter_child_nodes(node)


def _positional(fn: Function) -> list[ast.arg]:
    return fn.args.posonlyargs + fn.args.args
