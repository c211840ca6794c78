"""An index of one source, made in one walk: its calls, and what its names stand for."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from samebits.lint.sources import Edit, Located, Source
from samebits.syntax import last_name

Node = TypeVar("Node", bound=ast.AST)
Function = ast.FunctionDef | ast.AsyncFunctionDef

SELVES = ("self", "cls")

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
# For names that come from a star import or from `%run`.
_CUSTOMARY = {"np": "numpy", "tf": "tensorflow", "F": "torch.nn.functional", "nn": "torch.nn"}
_STAR_IMPORTS = {
    "torch": {"zeros", "ones", "full", "eye", "arange", "rand", "randn", "tensor", "load", "manual_seed"},
    "random": {"seed", "random", "randint", "choice", "shuffle", "sample", "uniform"},
    "glob": {"glob", "iglob"},
}
_SYNONYMS = {
    "tensorflow.compat.v1": "tensorflow",
    "tensorflow.compat.v2": "tensorflow",
    "tensorflow.keras": "keras",
    "torch.random": "torch",
}
_SYNONYM = re.compile(rf"^(?:{'|'.join(map(re.escape, _SYNONYMS))})\b")


class Hit(NamedTuple):
    """What a rule yields."""

    node: Located
    message: str
    fix: str
    edit: Callable[[], Edit] | None = None


class Module:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.parent: dict[ast.AST, ast.AST] = {}
        self._nodes: dict[type, list[ast.AST]] = defaultdict(list)
        self._walk()
        self.called: dict[str, list[ast.Call]] = defaultdict(list)
        self._mentions: dict[str, list[ast.Name | ast.Attribute]] = defaultdict(list)
        self._declared: dict[str, list[ast.AST]] = defaultdict(list)
        self.imports: dict[ast.alias, str] = {}
        self._bound: dict[tuple[str, ast.AST], list[ast.AST]] = {}
        self._index()

    def _walk(self) -> None:
        """Several times as fast as `ast.walk`, and this is where the time goes."""
        parent, nodes = self.parent, self._nodes
        queue: list[ast.AST] = [self.source.tree]
        for node in queue:
            kind = type(node)
            nodes[kind].append(node)
            if kind is ast.Name or kind is ast.Constant:
                continue
            for field in kind._fields:
                value = getattr(node, field, None)
                for child in value if type(value) is list else (value,):
                    if isinstance(child, ast.AST) and child._fields:
                        parent[child] = node
                        queue.append(child)

    def _index(self) -> None:
        for name in self.nodes(ast.Name):
            self._mentions[name.id].append(name)
        for attribute in self.nodes(ast.Attribute):
            self._mentions[attribute.attr].append(attribute)
        for parameter in self.nodes(ast.arg):
            self._declared[parameter.arg].append(parameter)
        for definition in self.nodes(ast.FunctionDef) + self.nodes(ast.ClassDef):
            self._declared[definition.name].append(definition)
        renamed = {}
        for alias in self.nodes(ast.alias):
            statement, own = self.parent[alias], alias.asname or alias.name.partition(".")[0]
            self._declared[own].append(alias)
            if isinstance(statement, ast.ImportFrom):
                package = "." * statement.level + (f"{statement.module}." if statement.module else "")
                self.imports[alias], renamed[own] = package + alias.name, alias.name
            else:
                self.imports[alias] = alias.name if alias.asname else own
        for call in self.nodes(ast.Call):
            original = renamed.get(call.func.id) if isinstance(call.func, ast.Name) else None
            self.called[original or last_name(call)].append(call)

    def nodes(self, kind: type[Node]) -> list[Node]:
        return self._nodes[kind]  # type: ignore[return-value]

    def calls(self, *names: str) -> list[ast.Call]:
        """A dotted name is matched in full, through imports. A plain one also matches any method."""
        found = (
            call
            for name in names
            for call in self.called.get(name.rpartition(".")[2], ())
            if "." not in name or self.dotted(call.func) == name
        )
        return sorted(found, key=position)

    def mentions(
        self, name: str, context: type[ast.expr_context] = ast.Load
    ) -> list[ast.Name | ast.Attribute]:
        return [node for node in self._mentions.get(name, ()) if isinstance(node.ctx, context)]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def scope(self, node: ast.AST) -> ast.AST:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, _SCOPES)), self.source.tree)

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(outer for outer in self.ancestors(node) if isinstance(outer, ast.stmt))

    def owner(self, node: ast.AST) -> ast.AST | None:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, ast.ClassDef)), None)

    def bindings(self, node: ast.AST) -> list[ast.AST]:
        """The targets, parameters, imports and definitions that a name, or `self.name`, may refer to."""
        if isinstance(node, ast.Attribute):
            stores = self.mentions(node.attr, ast.Store)
            return [store for store in stores if self._same_attribute(store, node)]
        if not isinstance(node, ast.Name):
            return []
        scope = innermost = self.scope(node)
        while True:
            visible = scope is innermost or not isinstance(scope, ast.ClassDef)
            found = self._bound_in(node.id, scope) if visible else []
            if found or scope is self.source.tree:
                return found
            scope = self.scope(scope)

    def _same_attribute(self, store: ast.Name | ast.Attribute, node: ast.Attribute) -> bool:
        holder = last_name(node.value)
        if isinstance(store, ast.Name):
            return holder == "self" and self.scope(store) is self.owner(node)
        return last_name(store.value) == holder and (
            holder != "self" or self.owner(store) is self.owner(node)
        )

    def _bound_in(self, name: str, scope: ast.AST) -> list[ast.AST]:
        if (name, scope) not in self._bound:
            stores = (store for store in self.mentions(name, ast.Store) if isinstance(store, ast.Name))
            candidates = (*self._declared.get(name, ()), *stores)
            self._bound[name, scope] = [node for node in candidates if self._home(name, node) is scope]
        return self._bound[name, scope]

    def _home(self, name: str, binding: ast.AST) -> ast.AST:
        scope = self.scope(binding)
        for statement in self.nodes(ast.Global) + self.nodes(ast.Nonlocal):
            if name in statement.names and self.scope(statement) is scope:
                return self.source.tree if isinstance(statement, ast.Global) else self.scope(scope)
        return scope

    def assigned(self, binding: ast.AST) -> ast.expr | None:
        """The whole value that a target is given, where that is written out."""
        match self.parent[binding]:
            case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.NamedExpr(value=value):
                return None if value is binding else value
            case ast.Tuple(elts=targets) as group if isinstance(values := self.assigned(group), ast.Tuple):
                starred = any(isinstance(item, ast.Starred) for item in (*targets, *values.elts))
                pairs = () if starred else zip(targets, values.elts, strict=False)
                return next((value for target, value in pairs if target is binding), None)
        return None

    def values(self, node: ast.AST) -> list[ast.expr]:
        return [value for binding in self.bindings(node) if (value := self.assigned(binding))]

    def given(self, node: ast.AST) -> list[ast.expr]:
        """The values of a variable, and for a parameter what this file's calls pass."""
        parameters = (binding for binding in self.bindings(node) if isinstance(binding, ast.arg))
        return [*self.values(node), *(value for one in parameters for value in self.passed(one))]

    def uses(self, target: ast.AST) -> list[ast.Name | ast.Attribute]:
        """Where a variable that is assigned here is read."""
        found = (node for node in self.mentions(last_name(target)) if target in self.bindings(node))
        return sorted(found, key=position)

    def passed_by(self, call: ast.Call | None, parameter: ast.arg) -> ast.expr | None:
        """The argument for a parameter, or else its default."""
        signature = self.parent[parameter]
        assert isinstance(signature, ast.arguments)
        positional = [one for one in (*signature.posonlyargs, *signature.args) if one.arg not in SELVES]
        defaults = dict(zip(signature.kwonlyargs, signature.kw_defaults, strict=True))
        defaults.update(zip(reversed(positional), reversed(signature.defaults), strict=False))
        index = positional.index(parameter) if parameter in positional else None
        return (call and argument(call, index, parameter.arg)) or defaults.get(parameter)

    def callers(self, function: ast.AST) -> list[ast.Call]:
        """This file's calls of a function, or for `__init__` those of its class."""
        named = self.scope(function) if getattr(function, "name", "") == "__init__" else function
        return self.calls(named.name) if isinstance(named, Function | ast.ClassDef) else []

    def passed(self, parameter: ast.arg) -> list[ast.expr]:
        """What this file's calls give a parameter."""
        calls = self.callers(self.scope(parameter))
        given = (self.passed_by(call, parameter) for call in calls if not is_unpacked(call))
        return [value for value in given if value]

    def dotted(self, node: ast.AST, depth: int = 3) -> str:
        """`numpy.random.seed` for `np.random.seed`, and "" for what is not reached through an import."""
        if isinstance(node, ast.Attribute):
            base = self.dotted(node.value, depth)
            return _standard(f"{base}.{node.attr}") if base else ""
        if not isinstance(node, ast.Name) or not depth:
            return ""
        meanings = set()
        for binding in self.bindings(node):
            value = self.assigned(binding)
            if not is_constant(value, None):  # The fallback of an optional import.
                meanings.add(self.dotted(value, depth - 1) if value else self._import_of(binding))
        if meanings or self.bindings(node):
            return _standard(meanings.pop()) if len(meanings) == 1 else ""
        stars = (self._import_of(alias)[:-2] for alias in self._declared.get("*", ()))
        package = next((star for star in stars if node.id in _STAR_IMPORTS.get(star, ())), None)
        return f"{package}.{node.id}" if package else _CUSTOMARY.get(node.id, node.id)

    def _import_of(self, binding: ast.AST) -> str:
        return self.imports[binding] if isinstance(binding, ast.alias) else ""


def read_module(file: Path) -> Module:
    """Empty if the file cannot be read."""
    try:
        return Module(Source(file, file.read_bytes()))
    except OSError:
        return Module(Source(file, b""))


def _standard(name: str) -> str:
    while shorter := _SYNONYM.match(name):
        name = _SYNONYMS[shorter[0]] + name[shorter.end() :]
    return name


def position(node: Located) -> tuple[int, int]:
    return node.lineno, node.col_offset


def end_of(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def argument(call: ast.Call, index: int | None, *names: str) -> ast.expr | None:
    if index is not None and index < len(call.args):
        return call.args[index]
    return next((keyword.value for keyword in call.keywords if keyword.arg in names), None)


def is_unpacked(call: ast.Call) -> bool:
    """Whether `*` or `**` may hide an argument."""
    starred = any(isinstance(value, ast.Starred) for value in call.args)
    return starred or any(keyword.arg is None for keyword in call.keywords)


def is_constant(node: ast.AST | None, *values: object) -> bool:
    return isinstance(node, ast.Constant) and node.value in values


def receiver(node: ast.AST) -> ast.expr | None:
    """`x` for `x.method()`."""
    return node.func.value if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None
