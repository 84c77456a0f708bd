"""What each name in a file stands for, worked out without running the file."""

import ast
from collections import defaultdict
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Names:
    """The scopes of one module. Anything uncertain resolves to nothing, so no rule fires on it."""

    def __init__(self, tree: ast.Module) -> None:
        self.parent: dict[ast.AST, ast.AST] = {}
        self.scope: dict[ast.AST, ast.AST] = {}
        self.contexts: set[ast.arg] = set()
        self._bound: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        for node in ast.walk(tree):
            outer = self.scope.get(node, tree)
            for child in ast.iter_child_nodes(node):
                self.parent[child] = node
                self.scope[child] = node if isinstance(node, Comprehension) else outer
            if isinstance(node, Function | ast.ClassDef):
                # Decorators, defaults and annotations stay in the outer scope.
                self.scope.update(dict.fromkeys(body(node), node))
            match node:
                case ast.arg(arg=name):
                    self._bound[self.parent[self.parent[node]], name].append(node)
                case ast.alias():
                    self._bound[outer, node.asname or node.name.split(".")[0]].append(node)
                case ast.Name(id=name, ctx=ast.Store()):
                    self._bound[outer, name].append(node)
                case _ if isinstance(defined := getattr(node, "name", None), str):
                    self._bound[outer, defined].append(node)

    def ancestry(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each (child, parent) pair on the way up from `node` to the function around it."""
        while node in self.parent:
            yield node, self.parent[node]
            node = self.parent[node]
            if isinstance(node, Function):
                return

    def function(self, node: ast.AST) -> ast.AST:
        return [parent for _, parent in self.ancestry(node)][-1]

    def bindings(self, name: ast.Name) -> list[ast.AST]:
        scope = innermost = self.scope.get(name)
        while scope is not None:
            visible = scope is innermost or not isinstance(scope, ast.ClassDef)
            if visible and (found := self._bound.get((scope, name.id))):
                return found
            scope = self.scope.get(scope)
        return []

    def value(self, node: ast.AST) -> ast.AST:
        """The expression or definition behind a name that is bound once; otherwise `node`."""
        if isinstance(node, ast.Name) and len(found := self.bindings(node)) == 1:
            match self.parent[found[0]]:
                case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                    return value
                case ast.withitem(context_expr=value):
                    return value
            return found[0]
        return node

    def dotted(self, node: ast.AST | None, depth: int = 20) -> str:
        """Spell an expression from its import: `dt.now(UTC)` is `datetime.datetime.now(...)`.

        The context is `ctx` whatever its name, and what is unknown is `?`.
        `depth` ends cycles such as `a = a.b`.
        """
        match node if depth else None:
            case ast.Attribute(value=owner, attr=attr):
                return f"{self.dotted(owner, depth - 1)}.{attr}"
            case ast.Call(func=func, args=args, keywords=keywords):
                return self.dotted(func, depth - 1) + ("(...)" if args or keywords else "()")
            case ast.BinOp(left=left, op=ast.Div()):  # Path(...) / "name" is still a path
                return self.dotted(left, depth - 1)
            case ast.arg() if node in self.contexts:
                return "ctx"
            case ast.alias() as alias:
                if isinstance(source := self.parent[alias], ast.ImportFrom):
                    return f"{'.' * source.level}{source.module}.{alias.name}"
                return alias.name if alias.asname else alias.name.split(".")[0]
            case ast.Name() as name:
                if not (found := self.bindings(name)):
                    return f"builtins.{name.id}"
                if all(isinstance(each, ast.alias) for each in found):
                    return self.dotted(found[0], depth - 1)
                return self.dotted(self.value(name), depth - 1)
        return "?"


def body(node: Function | ast.ClassDef) -> list[ast.AST]:
    return [node.body] if isinstance(node, ast.Lambda) else [*node.body]


def keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((each.value for each in call.keywords if each.arg == name), None)
