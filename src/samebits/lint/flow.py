"""Where a value goes and when a line runs, as far as one file shows."""

import ast
import re
from collections.abc import Iterator

from samebits.lint.module import Module, end_of, position
from samebits.lint.sources import Located
from samebits.syntax import last_name

_SHOWS = re.compile(
    r"p?print|display|imshow|sleep|debug|info|warn(ing)?(_once)?|error|rank_zero_\w+|\w*(Error|Exception)"
)


def reads(module: Module, target: ast.expr) -> list[ast.Name | ast.Attribute]:
    """The uses of a variable that can see the value which it is given here."""
    scope, enclosing = module.scope(target), set(module.ancestors(target))
    start = end_of(module.parent[target] if targets(module.parent[target]) else target)
    if any(isinstance(outer, ast.comprehension) for outer in enclosing):
        start = (0, 0)  # Its uses are written before it.
    rebound = [
        statement
        for binding in module.bindings(target)
        if isinstance(statement := module.parent[binding], ast.Assign) and position(statement) > start
    ]

    def sees(use: ast.expr) -> bool:
        blocks = enclosing | set(module.ancestors(use))
        hiding = (one for one in rebound if end_of(one) < position(use) and module.parent[one] in blocks)
        follows = position(use) > start and not _leaves_out(module, target, use)
        return not any(hiding) and (follows or module.scope(use) is not scope)

    return list(filter(sees, module.uses(target)))


def targets(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.AnnAssign | ast.AugAssign | ast.NamedExpr):
        return [node.target]
    return node.targets if isinstance(node, ast.Assign) else []


def origins(module: Module, node: ast.expr, depth: int = 3) -> Iterator[ast.AST]:
    """The parts of an expression, and of the values of its variables."""
    for part in ast.walk(node):
        yield part
        for value in module.given(part) if depth else ():
            yield from origins(module, value, depth - 1)


def is_only_shown(module: Module, node: ast.AST, depth: int = 3) -> bool:
    """Whether a value ends in a message or a name, and nowhere else."""
    for outer in module.ancestors(node):
        if isinstance(outer, ast.JoinedStr | ast.Raise | ast.Assert):
            return True
        if isinstance(outer, ast.Call) and _SHOWS.fullmatch(last_name(outer)):
            return True
        if isinstance(outer, ast.stmt):
            uses = [use for target in targets(outer) for use in reads(module, target)] if depth else []
            return bool(uses) and all(is_only_shown(module, use, depth - 1) for use in uses)
    return False


def route(module: Module, node: Located) -> list[Located] | None:
    """The calls that first lead from the top of the file to a node, and the node. None if there are none."""
    steps = [node]
    while (scope := module.scope(steps[0])) is not module.source.tree:
        if isinstance(scope, ast.ClassDef):
            steps.insert(0, scope)
            continue
        calls = module.callers(scope)
        if not calls or calls[0] in steps:
            return None
        steps.insert(0, calls[0])
    return steps


def runs_before(module: Module, first: Located, second: Located) -> bool:
    """Whether one run visibly reaches both, and in this order."""
    if module.scope(first) is not module.scope(second):
        one, other = route(module, first), route(module, second)
        if not one or not other:  # What is not called here runs after the file has.
            return bool(one) and module.scope(first) is module.source.tree
        first, second = next(((a, b) for a, b in zip(one, other, strict=False) if a is not b), (first, first))
    return position(first) < position(second) and not _leaves_out(module, first, second)


def _leaves_out(module: Module, first: ast.AST, second: ast.AST) -> bool:
    """Whether `first` is in a branch after which `second` does not run."""
    around = {second, *module.ancestors(second)}
    for inner in (first, *module.ancestors(first)):
        outer = module.parent.get(inner)
        if isinstance(outer, ast.If) and inner is not outer.test:
            own, other = (outer.body, outer.orelse) if inner in outer.body else (outer.orelse, outer.body)
            leaves = isinstance(own[-1], ast.Return | ast.Raise) and around.isdisjoint(own)
            if leaves or not around.isdisjoint(other):
                return True
    return False
