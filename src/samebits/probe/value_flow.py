"""Static analysis of one source file: where a value goes, and which functions have side effects.

Every rule errs towards "used": a value counts as discarded only if no path reads its elements.
"""

import ast
import csv
import io
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum

from samebits import syntax

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.Module)
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.MatMult, ast.Pow)
_METADATA_ATTRIBUTES = frozenset({"shape", "dtype", "device", "ndim", "size", "dim", "numel"})
_PURE_METHODS = frozenset(
    {
        *("block_until_ready", "detach", "cpu", "cuda", "to", "float", "numpy", "item", "tolist"),
        *("sum", "mean", "argmax", "softmax", "flatten", "reshape", "view", "squeeze"),
    }
)
# Implemented in C, these consume iterators and call `key` functions without a frame of their own.
_CONSUMER_METHODS = frozenset(
    name for owner in (list, set, dict, deque, io.StringIO, csv.DictWriter) for name in dir(owner)
)
_INTROSPECTION = frozenset({"locals", "globals", "vars", "eval", "exec", "breakpoint"})


class Usage(IntEnum):
    """Of several usages of one value, the largest holds."""

    DISCARDED = 0
    RETURNED = 1
    """Only the caller of the enclosing function can use it."""
    USED = 2


class ValueFlow:
    def __init__(self, tree: ast.Module, is_main: bool) -> None:
        """Unless `is_main`, other modules may import the file's global variables."""
        self._nodes, self._is_main = list(ast.walk(tree)), is_main
        self._parents = {child: node for node in self._nodes for child in ast.iter_child_nodes(node)}
        self._uses_introspection = any(
            isinstance(node, ast.Name) and node.id in _INTROSPECTION for node in self._nodes
        )
        self._nonlocal_names = {
            name for node in self._nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names
        }
        # `ast.walk` is breadth-first, so the innermost expression with a given end is kept.
        self._expressions = {
            (node.end_lineno, node.end_col_offset): node for node in self._nodes if isinstance(node, ast.expr)
        }

    def get_usage(self, end: tuple[int, int]) -> Usage:
        """Returns the usage of the innermost expression that ends at line and column `end`."""
        node = self._expressions.get(end)
        if node is None or syntax.last_name(node) in _CONSUMER_METHODS:
            return Usage.USED
        if any(isinstance(inner, ast.Name) and inner.id == "map" for inner in ast.walk(node)):
            return Usage.USED
        return self._trace_usage(node, frozenset())

    def is_only_awaited(self, end: tuple[int, int]) -> bool:
        """Whether the expression that ends at `end` is passed to `block_until_ready`, and then discarded."""
        node = self._expressions.get(end)
        parent = self._parents[node] if node else None
        while isinstance(parent, ast.Subscript):
            parent = self._parents[parent]
        is_awaited = parent is not None and syntax.last_name(parent) == "block_until_ready"
        return is_awaited and self.get_usage(end) is Usage.DISCARDED

    def has_side_effects(self, first_line: int) -> bool:
        """Whether the function whose code starts at `first_line` may store or print a value."""
        functions = [
            node
            for node in self._nodes
            if isinstance(node, _FUNCTIONS)
            and first_line in (part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        ]
        return not functions or any(map(_has_side_effects, functions))

    def _trace_usage(self, node: ast.AST, assignments: frozenset[ast.AST]) -> Usage:
        """`assignments` are those that the value has already passed through."""
        parent = self._parents[node]
        match parent:
            case ast.Expr():
                return Usage.DISCARDED
            case ast.Attribute(attr=name, ctx=ast.Load()):
                return (
                    Usage.DISCARDED
                    if name in _METADATA_ATTRIBUTES
                    else self._trace_usage(parent, assignments)
                )
            case ast.Return() | ast.Lambda():
                return Usage.USED if _is_resumable(self._find_scope(node)) else Usage.RETURNED
            case ast.Assign(targets=targets, value=value) if value is node:
                return self._trace_variables(parent, targets, assignments)
            case ast.AnnAssign(target=target, value=value) if value is node:
                return self._trace_variables(parent, [target], assignments)
        return self._trace_usage(parent, assignments) if _propagates(parent, node) else Usage.USED

    def _trace_variables(
        self, assignment: ast.stmt, targets: Sequence[ast.expr], assignments: frozenset[ast.AST]
    ) -> Usage:
        scope, usages = self._find_scope(assignment), [Usage.DISCARDED]
        for target in _flatten_targets(targets):
            if (
                assignment in assignments
                or not isinstance(target, ast.Name)
                or self._escapes(target.id, scope)
            ):
                return Usage.USED
            reads = _ReachingDefinition(assignment, target.id).find_reads(scope)
            usages += [self._trace_usage(read, assignments | {assignment}) for read in reads]
        return max(usages)

    def _find_scope(self, node: ast.AST) -> ast.AST:
        parent = self._parents[node]
        return parent if isinstance(parent, _SCOPES) else self._find_scope(parent)

    def _escapes(self, name: str, scope: ast.AST) -> bool:
        """Whether code outside the statements of `scope` may read its variable `name`."""
        is_exported = isinstance(scope, ast.Module) and not self._is_main
        if name != "_" and (is_exported or self._uses_introspection):
            return True
        if name in self._nonlocal_names or isinstance(scope, ast.ClassDef):
            return True
        deferred = (
            n for n in ast.walk(scope) if isinstance(n, (*_FUNCTIONS, ast.GeneratorExp)) and n is not scope
        )
        return any(any(_find_reads(node, name)) for node in deferred)


class _ReachingDefinition:
    """Finds the reads of `name` that `assignment` can reach without another assignment in between.

    Each `_visit` method takes and returns whether the variable may hold the assignment's value.
    """

    def __init__(self, assignment: ast.stmt, name: str) -> None:
        self._assignment, self._name = assignment, name
        self._reads: set[ast.AST] = set()
        self._is_live_at_jump = False

    def find_reads(self, scope: ast.AST) -> set[ast.AST]:
        self._visit_block(getattr(scope, "body", []), False)
        return self._reads

    def _visit_block(self, statements: Iterable[ast.stmt], is_live: bool) -> bool:
        for statement in statements:
            is_live = self._visit_statement(statement, is_live)
        return is_live

    def _collect_reads(self, is_live: bool, *nodes: ast.AST) -> None:
        if is_live:
            self._reads.update(read for node in nodes for read in _find_reads(node, self._name))

    def _is_bound_by(self, targets: Sequence[ast.expr]) -> bool:
        return any(isinstance(node, ast.Name) and node.id == self._name for node in _flatten_targets(targets))

    def _visit_statement(self, statement: ast.stmt, is_live: bool) -> bool:
        match statement:
            case ast.If(test=test, body=body, orelse=orelse):
                self._collect_reads(is_live, test)
                return self._visit_block(body, is_live) | self._visit_block(orelse, is_live)
            case ast.With(items=items, body=body) if not any(
                syntax.last_name(item.context_expr) in ("suppress", "raises") for item in items
            ):
                self._collect_reads(is_live, *items)
                return self._visit_block(body, is_live)
            case ast.For() | ast.While():
                return self._visit_loop(statement, is_live)
            case ast.Assign(targets=targets):
                self._collect_reads(is_live, statement)
                return statement is self._assignment or (is_live and not self._is_bound_by(targets))
        # Within `try`, `match` and the rest, control may pass from any statement to any other.
        inner = list(ast.walk(statement))
        is_live |= self._assignment in inner
        self._is_live_at_jump |= is_live and any(isinstance(node, ast.Break | ast.Continue) for node in inner)
        self._collect_reads(is_live, statement)
        return is_live

    def _visit_loop(self, loop: ast.For | ast.While, is_live: bool) -> bool:
        outer_jump, self._is_live_at_jump = self._is_live_at_jump, False
        is_for = isinstance(loop, ast.For)
        header = [loop.iter, loop.target] if isinstance(loop, ast.For) else [loop.test]
        is_rebound = isinstance(loop, ast.For) and self._is_bound_by([loop.target])
        is_live_after_body = False
        for _ in range(2):  # The second pass follows the back edge.
            is_live_at_start = is_live or is_live_after_body
            self._collect_reads(is_live_at_start, *header)
            is_live_after_body = self._visit_block(loop.body, is_live_at_start and not is_rebound)
            is_live_after_body |= self._is_live_at_jump
        is_live_at_break, self._is_live_at_jump = self._is_live_at_jump, outer_jump
        is_skippable = not (is_for and _is_nonempty_range(header[0]))
        return (
            self._visit_block(loop.orelse, is_live_after_body or (is_live and is_skippable))
            or is_live_at_break
        )


def _is_nonempty_range(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="range"), args=[ast.Constant(value=int(stop))]):
            return stop > 0
    return False


def _propagates(parent: ast.AST, node: ast.AST) -> bool:
    """Whether `parent` only computes its own value from that of `node`."""
    match parent:
        case ast.Subscript(value=value, ctx=ast.Load()) | ast.ListComp(elt=value):
            return value is node
        case ast.Tuple(ctx=ast.Load()) | ast.List(ctx=ast.Load()):
            return True
        case ast.BinOp(op=operator):
            return isinstance(operator, _ARITHMETIC)
        case ast.IfExp(test=test):
            return test is not node
        case ast.Call(func=ast.Attribute(attr=name)) if parent.func is node:
            return name in _PURE_METHODS
        case ast.Call():
            return syntax.last_name(parent) == "block_until_ready"
    return False


def _flatten_targets(targets: Iterable[ast.expr]) -> Iterator[ast.expr]:
    for target in targets:
        match target:
            case ast.Tuple(elts=elements) | ast.List(elts=elements):
                yield from _flatten_targets(elements)
            case ast.Starred(value=value):
                yield from _flatten_targets([value])
            case _:
                yield target


def _walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the descendants of `node`, without those of nested functions, classes and comprehensions."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, (*_SCOPES, ast.comprehension)):
            yield from _walk_scope(child)


def _is_local(name: str, function: ast.AST) -> bool:
    return any(
        (isinstance(node, ast.arg) and node.arg == name)
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
        for node in _walk_scope(function)
    )


def _find_reads(node: ast.AST, name: str) -> Iterator[ast.AST]:
    """Skips the bodies of functions that have a local variable `name`."""
    match node:
        case ast.Name(ctx=ast.Load()) if node.id == name:
            yield node
        case ast.AugAssign(target=ast.Name() as target) if target.id == name:
            yield target
    is_shadowed = isinstance(node, _FUNCTIONS) and _is_local(name, node)
    for child in ast.iter_child_nodes(node):
        if not (is_shadowed and (isinstance(child, ast.stmt) or child is getattr(node, "body", None))):
            yield from _find_reads(child, name)


def _is_resumable(function: ast.AST) -> bool:
    """The caller of a generator or a coroutine does not receive its return value."""
    return isinstance(function, ast.AsyncFunctionDef) or any(
        isinstance(node, ast.Yield | ast.YieldFrom) for node in _walk_scope(function)
    )


def _has_side_effects(function: ast.AST) -> bool:
    nodes = list(ast.walk(function))
    local_containers = {
        target.id
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.List | ast.Dict)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    for node in nodes:
        match node:
            case ast.Global() | ast.Nonlocal():
                return True
            case (
                ast.Attribute(value=owner, ctx=ast.Store())
                | ast.Subscript(value=owner, ctx=ast.Store())
                | ast.Expr(value=ast.Call(func=ast.Attribute(value=owner)))
            ):
                if not (isinstance(owner, ast.Name) and owner.id in local_containers):
                    return True
            case ast.Expr(value=value) if not isinstance(value, ast.Constant):
                return True
    return False
