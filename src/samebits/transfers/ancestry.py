"""Follows an uploaded value back through the user's source, where it was a list or a NumPy array.

No mode sees those, so this goes by assignments. It knows libraries' functions by name, and reads the user's.
What it cannot follow is data, which is blamed only if its bytes never change.
"""

import ast
import builtins
import re
from collections.abc import Collection, Iterable
from enum import IntEnum
from typing import NamedTuple

from samebits.lint.module import SELVES, Module, argument, receiver
from samebits.recording.events import Stack
from samebits.syntax import last_name
from samebits.transfers.user_code import UserCode
from samebits.transfers.variables import LOOPS, reaching, statement_of

_COMPUTING = {"numpy", "scipy", "math", "random", "torch", "sklearn", "copy", *dir(builtins)}
_SIZES = {"shape", "size", "ndim", "dim", "numel", "len", "dtype", "device"}
_MOVES = {"to", "cuda", "type", "type_as", "astype"}
_DRAWS = re.compile(
    r"rand(n|int|range|om|om_sample)?|standard_\w+|gauss|uniform|integers|beta|gumbel|laplace"
)
_DRAWS_FROM = {
    *("choice", "choices", "permutation"),
    *("normal", "binomial", "poisson", "exponential", "dirichlet"),
}
"""Their arguments may be data, as in `binomial(1, images)`."""
_READS = re.compile(r"load.*|.*from(file|txt|buffer|string)|.*read.*|open|next|input|memmap|sample")
_BODIES = (*LOOPS, ast.FunctionDef, ast.Lambda)
_DEEPEST, _MOST_HELPERS = 80, 3
_COLLECTS = {"append", "extend", "insert"}


class Level(IntEnum):
    FIXED = 0
    COUNTED = 1
    """It depends on a loop's counter."""
    RANDOM = 2
    SAMPLED = 3
    """A function of the user's drew it, which may be how the data is made."""
    DATA = 4


class Detour(IntEnum):
    """What a value passed through."""

    NONE = 0
    FUNCTION = 1
    OBJECT = 2


class _Way(NamedTuple):
    module: Module
    callers: tuple[tuple[Module, tuple[ast.Call | ast.Subscript, ...]], ...]
    """Innermost first, each with its expressions that may be the call."""
    body: ast.AST | None = None
    """The loop or function whose every pass leads to the upload."""
    detour: Detour = Detour.NONE
    in_step: bool = True
    depth: int = 0
    helpers: int = 0
    """How many of the callers led into a function for what it returns."""


class Ancestry:
    """Of the tensor that the expression at the top of `stack` makes or moves."""

    def __init__(self, code: UserCode, stack: Stack) -> None:
        self._code = code
        self._levels: dict[object, Level] = {}
        self.variables: set[ast.AST] = set()
        """The assignments within the step that it comes from. The parts of one batch share some."""
        self.downloads: dict[Stack, Detour] = {}
        places = tuple((code.module(spot), tuple(code.nodes(spot))) for spot in stack)
        levels = [
            self._visit(self._operand(node, module), _Way(module, places[1:]))
            for module, nodes in places[:1]
            for node in nodes
        ]
        self.level = max(levels, default=Level.DATA)

    @staticmethod
    def _operand(node: ast.Call | ast.Subscript, module: Module) -> ast.AST:
        if isinstance(node, ast.Subscript):  # A device tensor's index, or the value that is set there.
            index = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            parts = [module.assigned(node), *index]
            return ast.Tuple([part for part in parts if part and not isinstance(part, ast.Slice)])
        return (last_name(node) in _MOVES and receiver(node)) or argument(node, 0, "data") or node

    def _all(self, nodes: Iterable[ast.AST | None], way: _Way) -> Level:
        return max([self._visit(node, way) for node in nodes if node], default=Level.FIXED)

    def _visit(self, node: ast.AST, way: _Way) -> Level:
        if way.depth > _DEEPEST:
            return Level.DATA
        key = node, way.detour, way.in_step, way.callers
        if key not in self._levels:
            bodies = (outer for outer in way.module.ancestors(node) if isinstance(outer, _BODIES))
            way = way._replace(body=way.body or next(bodies, None), depth=way.depth + 1)
            self._levels[key] = Level.FIXED  # For a value that depends on itself.
            self._levels[key] = self._level(node, way)
        return self._levels[key]

    def _level(self, node: ast.AST, way: _Way) -> Level:
        if node in self._code.downloads:
            for stack in self._code.downloads[node]:
                self.downloads[stack] = max(way.detour, self.downloads.get(stack, Detour.NONE))
            return Level.DATA
        match node:
            case ast.Attribute() | ast.Call() if last_name(node) in _SIZES:
                return Level.FIXED
            case ast.Subscript(value=value) if last_name(value) in _SIZES:
                return Level.FIXED
            case ast.Name() | ast.Attribute() if way.module.dotted(node).partition(".")[0] in _COMPUTING:
                return Level.FIXED
            case ast.Name():
                return self._variable(node, way)
            case ast.Attribute(value=ast.Name(id="self")):
                return self._variable(node, way)
            case ast.Attribute(value=value):  # A field of a record, or a setting.
                level = self._visit(value, way)
                return Level.FIXED if _is_factor(node, way.module) else level
            case ast.Call():
                return self._call(node, way)
            case ast.Subscript(value=value, slice=index):
                levels = self._visit(value, way), self._visit(index, way)
                return levels[0] if levels[1] is Level.FIXED else Level.DATA
            case ast.ListComp(elt=element) | ast.GeneratorExp(elt=element):
                return self._all([element, *(loop.iter for loop in node.generators)], way)
        return self._all((child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)), way)

    def _call(self, call: ast.Call, way: _Way) -> Level:
        name, owner = last_name(call), receiver(call)
        given = [*call.args, *(word.value for word in call.keywords if word.arg not in ("device", "dtype"))]
        if inner := self._code.callees.get(call):  # For the downloads that it returns.
            home = self._code.module(inner)
            returned = _returned(home, set(map(home.scope, self._code.nodes(inner))))
            self._all(returned, way._replace(module=home, callers=(), body=None))
        if owner and name in _MOVES:
            return self._visit(owner, way)
        drawn = Level.RANDOM if way.in_step else Level.DATA
        is_sized = name in ("normal", "binomial") and argument(call, 2, "size")
        if owner and (is_sized or _DRAWS.fullmatch(name)):
            return drawn
        if way.module.dotted(call.func).partition(".")[0] in _COMPUTING:
            level = max(self._all(given, way), drawn if name in _DRAWS_FROM else Level.FIXED)
            return Level.DATA if _READS.fullmatch(name) else level
        is_own = owner is None or last_name(owner) == "self"
        detour = max(way.detour, Detour.FUNCTION if is_own else Detour.OBJECT)
        result = self._result(call, way)
        # Where the result is known, the arguments are followed only for their downloads.
        passed = self._all(given, way._replace(detour=detour, in_step=way.in_step and result is Level.DATA))
        if owner is None or is_own:
            return result
        return min(
            result, max(passed, self._visit(owner, way), drawn if name in _DRAWS_FROM else Level.FIXED)
        )

    def _result(self, call: ast.Call, way: _Way) -> Level:
        """Of a function of the user's. Several values at once are a batch, or an environment's answer."""
        home, functions = self._code.definitions(call, way.module)
        returned = _returned(home, functions)
        if way.helpers >= _MOST_HELPERS or all(isinstance(one, ast.Tuple | ast.Dict) for one in returned):
            return Level.DATA
        tests = [
            one.test for one in home.nodes(ast.If) + home.nodes(ast.While) if home.scope(one) in functions
        ]
        callers = (way.module, (call,)), *way.callers
        inside = way._replace(module=home, callers=callers, body=None, helpers=way.helpers + 1)
        level = self._all(returned + tests, inside)
        return Level.SAMPLED if level is Level.RANDOM else level

    def _variable(self, use: ast.Name | ast.Attribute, way: _Way) -> Level:
        module, levels = way.module, []
        for write in reaching(use, module):
            in_step = way.in_step and way.body in set(module.ancestors(write))
            levels.append(self._written(write, way._replace(in_step=in_step)))
            if in_step and levels[-1] and not (way.helpers or isinstance(write, ast.arg)):
                self.variables.add(statement_of(write, module))
        if isinstance(use, ast.Attribute) and not levels:
            return Level.FIXED if _is_factor(use, module) else Level.DATA
        return max(levels, default=Level.DATA)

    def _written(self, write: ast.AST, way: _Way) -> Level:
        if isinstance(write, ast.arg):
            return self._passed(write, way)
        if isinstance(write, ast.Call):  # It changes the variable in place.
            detour = way.detour if last_name(write) in _COLLECTS else Detour.OBJECT
            return self._all(write.args, way._replace(detour=detour))
        place = self._visit(write.slice, way) if isinstance(write, ast.Subscript) else Level.FIXED
        return max(place, self._assigned(write, way))

    def _assigned(self, write: ast.AST, way: _Way) -> Level:
        module = way.module
        if value := module.assigned(write):
            return self._visit(value, way)
        match statement_of(write, module):
            case ast.For(iter=source) | ast.comprehension(iter=source):
                return Level.COUNTED if last_name(source) == "range" else self._items(source, way)
            case ast.AugAssign(value=source):
                return max(Level.COUNTED, self._visit(source, way))
            case ast.Assign(value=source):
                return self._visit(source, way)
        return Level.DATA

    def _items(self, source: ast.expr, way: _Way) -> Level:
        level = self._visit(source, way)
        return level if isinstance(source, ast.Tuple | ast.List) else Level.DATA

    def _passed(self, parameter: ast.arg, way: _Way) -> Level:
        if parameter.arg in SELVES or not way.callers:
            return Level.DATA
        module, nodes = way.callers[0]
        given = [way.module.passed_by(call, parameter) for call in nodes if isinstance(call, ast.Call)]
        outside = way._replace(
            module=module, callers=way.callers[1:], body=None, helpers=max(way.helpers - 1, 0)
        )
        return self._all(given, outside) if any(given) else Level.DATA


def _returned(module: Module, functions: Collection[ast.AST]) -> list[ast.expr]:
    return [one.value for one in module.nodes(ast.Return) if one.value and module.scope(one) in functions]


def _is_factor(node: ast.AST, module: Module) -> bool:
    """Such an attribute is taken for a setting, as in `self.sigma * noise`."""
    outer = module.parent.get(node)
    return isinstance(outer, ast.BinOp) and isinstance(outer.op, ast.Mult | ast.Div)
