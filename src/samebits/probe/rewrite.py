"""Wraps the expressions of a user's file that can bring variation in. Lines stay as they were."""

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from samebits import syntax
from samebits.probe.sources.calls import WATCHED_NAMES

HELPER_PREFIX = "_samebits_"
TRACING_HELPERS = ("bind_call", "finish_call", "trace_iteration")
"""The methods of `CallTracer` that instrumented code calls. They exist only while calls are traced."""
_ITERATING_BUILTINS = {"enumerate", "list", "tuple", "zip"}
_COMPILERS = re.compile(r"jit|script|vectorize|kernel|^compile$|^function$|^overload")
_CONCURRENT = re.compile(r"\b(threading|concurrent|multiprocessing|joblib|asyncio)\b")
# Dictionaries and lists have methods of these names too, and take an argument there.
_ONLY_WITHOUT_ARGUMENTS = {"get", "pop"}
_COLLECTING = {"append", "appendleft", "extend", "put", "put_nowait", "add_", "sub_"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Wrapper(ast.NodeTransformer):
    def __init__(self, file: str, helpers: dict[ast.AST, list[str]], skipped: set[ast.AST]) -> None:
        self._file, self._helpers, self._skipped = file, helpers, skipped

    def visit(self, node: ast.AST) -> ast.AST:
        if node in self._skipped:
            return node
        self.generic_visit(node)
        for helper in self._helpers.get(node, ()):
            assert isinstance(node, ast.expr)
            arguments = [node, ast.Constant(self._file), ast.Constant(node.lineno)]
            node = _create_helper_call(helper, arguments, node)
        return node


class _CallWrapper(ast.NodeTransformer):
    """Routes calls and iterations through `CallTracer`."""

    def __init__(self, file: str, skipped: set[ast.AST]) -> None:
        self._file, self._skipped = file, skipped

    def visit(self, node: ast.AST) -> ast.AST:
        if node in self._skipped:
            return node
        self.generic_visit(node)
        match node:
            case ast.For() | ast.comprehension(is_async=0):
                node.iter = self._wrap_iterable(node.iter)
            case ast.Call(ast.Name(name)) if name in _ITERATING_BUILTINS:
                node.args = [self._wrap_iterable(argument) for argument in node.args]
            case ast.Call(ast.Name(name)) if name.startswith(HELPER_PREFIX) or hasattr(builtins, name):
                pass
            case ast.Call():
                return self._wrap_call(node)
        return node

    def _wrap_iterable(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Starred):
            return node
        arguments = [node, ast.Constant(self._file), ast.Constant(node.lineno)]
        return _create_helper_call("trace_iteration", arguments, node)

    def _wrap_call(self, node: ast.Call) -> ast.expr:
        # In a chain of methods, each call has the line of its own name, as in a traceback.
        line = node.func.end_lineno or node.lineno
        arguments = [ast.Constant(self._file), ast.Constant(line), node.func, *node.args]
        bound_call = _create_helper_call("bind_call", arguments, node)
        bound_call.keywords = node.keywords
        invocation = ast.copy_location(ast.Call(bound_call, [], []), node)
        invocation.lineno, invocation.col_offset = line, node.col_offset if line == node.lineno else 0
        return _create_helper_call("finish_call", [invocation], node)


def _create_helper_call(helper: str, arguments: list[ast.expr], location: ast.expr) -> ast.Call:
    return ast.copy_location(ast.Call(ast.Name(HELPER_PREFIX + helper, ast.Load()), arguments, []), location)


def instrument(tree: ast.Module, file: str, context: Sequence[ast.stmt] = ()) -> ast.Module:
    """`context` is code that shares the tree's names, as a notebook's other cells do."""
    whole = ast.Module([*context, *tree.body], [])
    helpers: defaultdict[ast.AST, list[str]] = defaultdict(list)
    for helper, expressions in {
        "iterate": syntax.iterated(tree),
        "pass": _passed_sets(whole),
        "call": _watched_callees(whole),
        "share": _shared_writes(whole),
    }.items():
        for expression in expressions:
            if not (helper == "pass" and helpers[expression]):
                helpers[expression].append(helper)
    skipped = set(_left_alone(whole))
    _Wrapper(file, helpers, skipped).visit(tree)
    if hasattr(builtins, HELPER_PREFIX + TRACING_HELPERS[0]):
        _CallWrapper(file, skipped).visit(tree)
    return ast.fix_missing_locations(tree)


def context_in(tree: ast.Module) -> list[ast.stmt]:
    """The few statements that bear on how other code is instrumented."""
    return [
        statement
        for statement in tree.body
        if isinstance(statement, ast.Import | ast.ImportFrom)
        or syntax.names_of_sets(statement)
        or any(_aliases(statement))
        or any(_COMPILERS.search(syntax.last_name(call)) for call in _calls(statement))
    ]


def _calls(tree: ast.AST) -> Iterator[ast.Call]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Call))


def _passed_sets(tree: ast.Module) -> Iterator[ast.expr]:
    names = syntax.names_of_sets(tree)
    watched_inside = {node.name for node in ast.walk(tree) if isinstance(node, _Function | ast.ClassDef)}
    for call in _calls(tree):
        if not (
            syntax.ignores_order(call)
            or syntax.is_set(call, names)
            or syntax.last_name(call) in watched_inside
        ):
            arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
            yield from (argument for argument in arguments if syntax.is_set(argument, names))


def _watched_callees(tree: ast.Module) -> Iterator[ast.expr]:
    """By name, which is only a first sieve: at run time the function itself is looked at."""
    names = {*WATCHED_NAMES, *_aliases(tree)}
    for call in _calls(tree):
        name, keywords = syntax.last_name(call), {keyword.arg: keyword.value for keyword in call.keywords}
        if "where" in keywords or (name in names and not (call.args and name in _ONLY_WITHOUT_ARGUMENTS)):
            yield call.func
        if (factory := keywords.get("default_factory")) and syntax.last_name(factory) in names:
            yield factory


def _aliases(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.alias(name, str(other)) if name in WATCHED_NAMES:
                yield other
            case ast.Assign([target], ast.Attribute(attr=name) | ast.Name(name)) if name in WATCHED_NAMES:
                yield syntax.last_name(target)


def _shared_writes(tree: ast.Module) -> Iterator[ast.expr]:
    """What functions add to something that they did not make themselves."""
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom))
    if not any(_CONCURRENT.search(ast.unparse(statement)) for statement in imports):
        return
    found: set[ast.expr] = set()
    for function in (node for node in ast.walk(tree) if isinstance(node, _Function)):
        nodes = list(ast.walk(function))
        updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
        own = {
            n.id
            for n in nodes
            if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store) and n not in updated
        }
        for node in nodes:
            match node:
                case ast.AugAssign(target=target, value=value) | ast.Assign(
                    [ast.Subscript() | ast.Attribute(attr="value") as target], value
                ):
                    pass
                case ast.Call(ast.Attribute(target, name), [value, *_]) if name in _COLLECTING:
                    pass
                case _:
                    continue
            while isinstance(target, ast.Attribute | ast.Subscript):
                target = target.value
            if syntax.last_name(target) not in own and not isinstance(value, ast.Starred):
                found.add(value)
    yield from found


def _left_alone(tree: ast.Module) -> Iterator[ast.AST]:
    """Functions whose bytecode a compiler reads, and `__hash__`, which must agree with itself."""
    compiling = (call for call in _calls(tree) if _COMPILERS.search(syntax.last_name(call)))
    names = {"__hash__"} | {syntax.last_name(call.args[0]) for call in compiling if call.args}
    for node in ast.walk(tree):
        if isinstance(node, _Function) and (
            node.name in names or any(_COMPILERS.search(syntax.last_name(d)) for d in node.decorator_list)
        ):
            yield node
