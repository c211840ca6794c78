"""What can be told about sets and calls from a syntax tree alone."""

import ast
import sys
from collections.abc import Iterator
from itertools import islice
from types import CodeType

# Functions and methods whose result depends on the order of what they are given.
_ORDER_DEPENDENT = frozenset(
    {
        *("list", "tuple", "enumerate", "zip", "iter", "map", "filter", "sum", "reduce", "dict", "deque"),
        *("join", "extend", "fromkeys", "fromiter", "Counter", "OrderedDict", "sample", "tqdm", "imap"),
        *("chain", "from_iterable", "product", "permutations", "combinations", "islice", "cycle"),
        *("ModuleList", "ParameterList"),
    }
)
_TIES_BY_ORDER = frozenset({"sorted", "min", "max", "nlargest", "nsmallest"})
ORDER_FREE = frozenset(
    {"sorted", "min", "max", "len", "set", "frozenset", "any", "all", "isinstance", "print"}
)
_SET_METHODS = frozenset({"union", "intersection", "difference", "symmetric_difference"})
_NEVER_SETS = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp, ast.GeneratorExp)
_NEVER_RETURN_SETS = frozenset(
    {"range", "enumerate", "zip", "list", "tuple", "sorted", "items", "values", "len"}
)


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c`, for `c`, and for a call of either."""
    match node:
        case ast.Call(func=callee):
            return last_name(callee) if isinstance(callee, ast.Name | ast.Attribute) else ""
        case ast.Attribute(attr=name) | ast.Name(id=name):
            return name
    return ""


def end_of_instruction(code: CodeType, offset: int) -> tuple[int, int] | None:
    """The line and column at which its expression ends in the tree. Python 3.10 does not tell."""
    if sys.version_info < (3, 11):
        return None
    _, line, _, column = next(islice(code.co_positions(), offset // 2, None))
    return (line, column) if line and column else None


def ignores_order(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return last_name(node) in ORDER_FREE and not any(keyword.arg == "key" for keyword in node.keywords)
    return isinstance(node, ast.SetComp)


def iterated(tree: ast.AST) -> Iterator[ast.expr]:
    """The expressions that may be sets, and whose order would then matter."""
    excused: set[ast.AST] = set()
    for node in ast.walk(tree):
        if ignores_order(node):
            excused.update([node, *getattr(node, "args", ())[:1]])
        if node not in excused:
            yield from filter(_may_be_set, _iterated_by(node))


def _iterated_by(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.ListComp() | ast.DictComp() | ast.GeneratorExp():
            return [generator.iter for generator in node.generators]
        case ast.For(iter=value) | ast.YieldFrom(value=value) | ast.Starred(value=value, ctx=ast.Load()):
            return [value]
        case ast.Assign(targets=[ast.Tuple() | ast.List()], value=value):
            return [value]
        case ast.AugAssign(op=ast.Add(), value=value):
            return [value]
        case ast.Call() if last_name(node) in _ORDER_DEPENDENT | _TIES_BY_ORDER:
            return [argument for argument in node.args if not isinstance(argument, ast.Starred)]
    return []


def _may_be_set(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return last_name(node) not in _NEVER_RETURN_SETS
    return not isinstance(node, (*_NEVER_SETS, ast.JoinedStr, ast.Lambda))


def names_of_sets(tree: ast.AST) -> set[str]:
    """The variables and attributes that are given a set somewhere."""
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and is_set(node.value, names):
            names.update(map(last_name, node.targets if isinstance(node, ast.Assign) else [node.target]))
    return names - {""}


def is_set(node: ast.expr, names: set[str]) -> bool:
    match node:
        case ast.Set() | ast.SetComp():
            return True
        case ast.Call():
            return last_name(node) in {"set", "frozenset", *_SET_METHODS}
        case ast.BinOp(left=left, right=right, op=ast.BitOr() | ast.BitAnd() | ast.Sub() | ast.BitXor()):
            return any(is_set(side, names) or last_name(side) == "keys" for side in (left, right))
    return last_name(node) in names


def hash_dependent_lines(tree: ast.AST) -> list[int]:
    """The lines that visibly iterate over a set or call `hash`."""
    names = names_of_sets(tree)
    nodes = list(ast.walk(tree))
    methods = (node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == "__hash__")
    excused = {inner for method in methods for inner in ast.walk(method)}
    hashes = [
        n for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Name) and n.func.id == "hash"
    ]
    found = [*(node for node in iterated(tree) if is_set(node, names)), *hashes]
    return sorted(node.lineno for node in found if node not in excused)
