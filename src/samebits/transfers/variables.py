"""Which assignments a use of a variable may see, going by their order in the source."""

import ast

from samebits.lint.module import Module, end_of, position, receiver
from samebits.syntax import last_name

LOOPS = (ast.For, ast.While)
_NOWHERE, _FROM_THE_START = (0, 0), (0, 1)


def statement_of(node: ast.AST, module: Module) -> ast.stmt | ast.comprehension:
    return next(n for n in (node, *module.ancestors(node)) if isinstance(n, ast.stmt | ast.comprehension))


def reaching(use: ast.Name | ast.Attribute, module: Module) -> list[ast.AST]:
    """Targets, parameters and changes in place. Of `self.name`, only those in the same function."""
    scope, bindings = module.scope(use), module.bindings(use)
    changes = [
        change
        for other in module.mentions(last_name(use))
        if module.scope(other) is scope
        and (change := _change_to(other, module))
        and module.bindings(other) == bindings
    ]
    own = [write for write in bindings if module.scope(write) is scope]
    if not own:
        return [*bindings, *changes] if isinstance(use, ast.Name) else changes
    around, here = set(module.ancestors(use)), position(use)

    def done_at(write: ast.AST) -> tuple[int, int]:
        outer = statement_of(write, module)
        if isinstance(outer, ast.comprehension):
            return here if module.parent[outer] in around else _NOWHERE
        if isinstance(outer, ast.For | ast.With | ast.FunctionDef):
            return outer.lineno, 0
        return end_of(outer)

    def replaces(write: ast.AST) -> bool:
        """Whether it runs on every way to the use, and leaves nothing of the old value."""
        outer = statement_of(write, module)
        block = outer if isinstance(outer, ast.For) else module.parent[outer]
        return block in around and done_at(write) <= here and not isinstance(outer, ast.AugAssign)

    last = max(filter(replaces, own), key=done_at, default=None)
    since = done_at(last) if last else _FROM_THE_START
    # A later line counts too, if a loop leads back from it without passing `last`.
    loops = {outer for outer in around if isinstance(outer, LOOPS)}.difference(
        module.ancestors(last or scope)
    )
    return [
        write
        for write in (*own, *changes)
        if since <= done_at(write) and (done_at(write) <= here or loops & set(module.ancestors(write)))
    ]


def _change_to(mention: ast.AST, module: Module) -> ast.AST | None:
    """`x[i] = ...`, or `x.method(...)` as a statement."""
    outer = module.parent[mention]
    if isinstance(outer, ast.Subscript) and isinstance(outer.ctx, ast.Store) and outer.value is mention:
        return outer
    call = module.parent.get(outer)
    return call if call and receiver(call) is mention and isinstance(module.parent[call], ast.Expr) else None
