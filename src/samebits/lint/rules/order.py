"""The arbitrary order of a set or a folder, followed to where it becomes that of a list."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from samebits.lint.flow import is_only_shown, reads, targets
from samebits.lint.module import Hit, Module, is_constant, position, receiver
from samebits.syntax import ORDER_FREE, is_set, last_name

_LISTINGS = ("os.listdir", "os.scandir", "os.walk", "iterdir", "glob", "iglob", "rglob")
_JOIN = {"concat", "concatenate", "cat", "stack", "vstack", "hstack"}
_MAKE_LISTS = _JOIN | {"list", "tuple", "array", "asarray", "ModuleList", "ParameterList"}
_PASS_ON = {"filter", "map", "tqdm", "iter", "reversed", "chain"}
_NUMBER = {"enumerate", "zip"}
_USES_ORDER = re.compile(
    r"^(?!Counter)[A-Z]|shuffle|split|sample|choice|permut|batch|data|load|read|train|fit|from_|dump|save|islice"
)
"""Classes, and functions that go by the order of a list. Many others only search it."""
_ABOUT_DATA = re.compile(
    r"vocab|word|token|char|label|class|categor|entit|relation|node|user|item|patient|subject|speaker"
    r"|file|path|im(a?ge?|gs)|sample|example|data|split|train|test|[is]to[is]|2id|to_id",
    re.IGNORECASE,
)
"""Such lists get numbered or split. Others, such as those of modules' names, mostly get searched."""
_GROW = {"append", "extend", "insert"}
_DEPTH = 8


def set_order(module: Module) -> Iterator[Hit]:
    kinds = (ast.Set, ast.SetComp, ast.BinOp)
    made = [*module.calls("set", "frozenset"), *(node for kind in kinds for node in module.nodes(kind))]
    sets = [node for node in made if _is_new_set(module, node) and not _holds_numbers(module, node)]
    for use in {use for node in sets for use in _as_set(module, node, _DEPTH)}:
        statement = ast.unparse(module.statement(use)).partition("\n")[0]
        names = f"{getattr(module.scope(use), 'name', '')} {statement}"
        if _Order(module, matters_outside=bool(_ABOUT_DATA.search(names))).is_listed(use, _DEPTH):
            message = "This set's order becomes a list's, and for strings and objects it changes in each run."
            yield Hit(use, message, "wrap it in sorted(), or keep the first-seen order with dict.fromkeys")


def directory_order(module: Module) -> Iterator[Hit]:
    order = _Order(module, matters_outside=True)
    for call in module.calls(*_LISTINGS):
        name = module.dotted(call.func)
        if name == "os.walk":
            unpacked = getattr(module.parent[call], "target", None)
            names = unpacked.elts[2:] if isinstance(unpacked, ast.Tuple) else []
            matters = any(order.is_listed(use, _DEPTH) for one in names for use in _unsorted(module, one))
        elif name in ("os.listdir", "glob.glob"):
            matters = order.matters(call, _DEPTH)
        else:
            matters = bool(receiver(call) or "." in name) and order.is_listed(call, _DEPTH)
        if matters:
            message = f"{last_name(call)} gives the file system's order, which differs between machines."
            yield Hit(call, message, "sort the names")


def _is_new_set(module: Module, node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return "keys" in (last_name(node.left), last_name(node.right)) and is_set(node, set())
    return not isinstance(node, ast.Call) or module.dotted(node.func) in ("set", "frozenset")


def _holds_numbers(module: Module, node: ast.expr, depth: int = 2) -> bool:
    """Their order is arbitrary too, but the same in each run."""
    match node:
        case ast.Set(elts=items) | ast.List(elts=items) | ast.Tuple(elts=items):
            return bool(items) and all(_holds_numbers(module, item, depth) for item in items)
        case ast.SetComp(elt=item) | ast.ListComp(elt=item) | ast.GeneratorExp(elt=item):
            return _holds_numbers(module, item, depth)
        case ast.Call(args=[inner]) if depth and last_name(node) in ("set", "frozenset", "list"):
            values = (inner, *module.values(inner)[:1])
            return any(_holds_numbers(module, value, depth - 1) for value in values)
        case ast.Constant(value=value):
            return isinstance(value, int | float)
    return isinstance(node, ast.Call) and last_name(node) in ("range", "arange", "int", "len", "randint")


def _as_set(module: Module, node: ast.expr, depth: int) -> Iterator[ast.expr]:
    """The places that a set reaches while it is one."""
    outer = module.parent[node]
    outer = module.parent[outer] if isinstance(outer, ast.Attribute) else outer
    if isinstance(outer, ast.BinOp | ast.Call) and is_set(outer, {last_name(node)} - {""}):
        yield from _as_set(module, outer, depth)
        return
    yield node
    for target in targets(module.parent[node]) if depth else ():
        for use in reads(module, target):
            yield from _as_set(module, use, depth - 1)


@dataclass
class _Order:
    module: Module
    matters_outside: bool
    """Whether other code is presumed to go by the order of a list that it is handed."""

    def is_listed(self, node: ast.expr, depth: int) -> bool:
        """Whether something iterable is made into a list whose order matters, or is numbered."""
        outer = self.module.parent[node]
        match outer:
            case ast.Call() if last_name(outer) in _NUMBER:
                user = self.module.parent[outer]
                if isinstance(user, ast.For):
                    return self._builds(user, depth, numbered=True)
                return last_name(user) not in ORDER_FREE and not is_only_shown(self.module, outer)
            case ast.Call() if last_name(outer) in _PASS_ON:
                return self.is_listed(outer, depth)
            case ast.Call() if last_name(outer) in _MAKE_LISTS:
                return self.matters(outer, depth)
            case ast.Call() | ast.AugAssign() if (grown := _grown(outer)) is not None:
                return last_name(outer) != "append" and self._stays_unsorted(grown, outer, depth)
            case ast.Starred() if isinstance(display := self.module.parent[outer], ast.List | ast.Tuple):
                return self.matters(display, depth)
            case ast.comprehension() if outer.iter is node:
                made = self.module.parent[outer]
                if isinstance(made, ast.GeneratorExp):
                    return self.is_listed(made, depth)
                return isinstance(made, ast.ListComp) and self.matters(made, depth)
            case ast.For():
                return self._builds(outer, depth, numbered=False)
        return False

    def matters(self, node: ast.expr, depth: int) -> bool:
        """Whether a list in arbitrary order is indexed, handed on, or gives its order to another."""
        outer = self.module.parent[node]
        if not depth or is_only_shown(self.module, node, depth=0):
            return False
        match outer:
            case ast.Assign() | ast.AnnAssign() | ast.NamedExpr():
                return any(self._variable_matters(target, depth - 1) for target in targets(outer))
            case ast.BinOp() | ast.BoolOp() | ast.IfExp() if getattr(outer, "test", None) is not node:
                return self.matters(outer, depth)
            case ast.Call() if last_name(outer) in _NUMBER | _PASS_ON | _MAKE_LISTS | _GROW:
                return self.is_listed(node, depth)
            case ast.Call(func=ast.Attribute(value=ast.Constant(), attr="join")):
                return self.matters(outer, depth)
            case ast.Call() | ast.keyword():
                call = outer if isinstance(outer, ast.Call) else self.module.parent[outer]
                return bool(_USES_ORDER.search(last_name(call))) and not is_only_shown(self.module, node)
            case ast.Subscript(slice=index):
                # The first is mostly the only item, and `x[i] = f(x[i])` picks none.
                written = map(ast.unparse, targets(self.module.statement(outer)))
                return not is_constant(index, 0) and ast.unparse(outer) not in written
            case ast.Attribute(attr=method):
                return method == "index"
            case ast.Return():
                calls = self.module.calls(getattr(self.module.scope(node), "name", "?"))
                return self.matters_outside or any(self.matters(call, depth - 1) for call in calls)
            case ast.Yield() | ast.Dict() | ast.Tuple() | ast.List():
                return self.matters_outside
        return self.is_listed(node, depth)

    def _variable_matters(self, target: ast.expr, depth: int) -> bool:
        if isinstance(target, ast.Tuple):
            return len(target.elts) > 1
        if not self.module.uses(target):  # Then it is there for other code.
            return self.matters_outside
        return any(self.matters(use, depth) for use in _unsorted(self.module, target))

    def _builds(self, loop: ast.For, depth: int, numbered: bool) -> bool:
        for node in (inner for statement in loop.body for inner in ast.walk(statement)):
            match node:
                case ast.Assign(targets=[ast.Subscript(value=table)], value=value):
                    if numbered or f"len({ast.unparse(table)})" in ast.unparse(value):
                        return True
                case ast.Assign(targets=[joined], value=value) if last_name(value) in _JOIN:
                    if any(last_name(part) == last_name(joined) for part in ast.walk(value)):
                        return True
                case ast.Call() | ast.AugAssign() if (grown := _grown(node)) is not None:
                    inside = any(
                        loop in self.module.ancestors(binding) for binding in self.module.bindings(grown)
                    )
                    if not inside and self._stays_unsorted(grown, loop, depth):
                        return True
        return False

    def _stays_unsorted(self, grown: ast.expr, site: ast.stmt | ast.expr, depth: int) -> bool:
        """Whether the order of a list that grows at `site` matters."""
        bindings = [
            one
            for one in self.module.bindings(grown)
            if isinstance(one, ast.expr) and self.module.assigned(one)
        ]
        earlier = [one for one in bindings if position(one) < position(site)] or bindings
        if not earlier or not depth:
            return False
        target = max(earlier, key=position)
        if not isinstance(self.module.assigned(target), ast.List | ast.ListComp | ast.Call):
            return False
        later = [
            use for use in _unsorted(self.module, target) if last_name(self.module.parent[use]) not in _GROW
        ]
        unread = all(last_name(self.module.parent[use]) in _GROW for use in self.module.uses(target))
        return (unread and self.matters_outside) or any(self.matters(use, depth - 1) for use in later)


def _unsorted(module: Module, target: ast.expr) -> list[ast.Name | ast.Attribute]:
    uses = reads(module, target)
    return [] if any(last_name(module.parent[use]) == "sort" for use in uses) else uses


def _grown(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.AugAssign):
        return node.target if isinstance(node.op, ast.Add) else None
    return receiver(node) if last_name(node) in _GROW else None
