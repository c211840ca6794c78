"""Tensors that are made on the host only to be moved."""

import ast
import re
from collections.abc import Iterator

from samebits.lint.devices import is_device, is_whole, stays_on_host
from samebits.lint.flow import reads
from samebits.lint.folding import folding
from samebits.lint.module import Function, Hit, Module, argument, is_unpacked, receiver
from samebits.syntax import last_name

FACTORY_THEN_MOVE = "factory-then-move"

_EXACT = {"zeros", "ones", "full", "eye", "arange"}
"""These give the same bits on each device."""
_FILLED = _EXACT | {"empty", "linspace", "logspace", "hann_window", "hamming_window", "tril_indices"}
_RANDOM = {"rand", "randn", "randint", "randperm"}
_FROM_DATA = {"tensor", "as_tensor", "Tensor", "FloatTensor", "LongTensor", "IntTensor", "BoolTensor"}
_PLAIN_KEYWORDS = {"size", "fill_value", "n", "m", "start", "end", "step", "dtype"}
_ON_PURPOSE = ("device", "generator", "out", "pin_memory")
_STEPS = {
    *("float", "double", "half", "bfloat16", "long", "int", "bool", "byte", "to", "contiguous", "fill_"),
    *("view", "reshape", "unsqueeze", "squeeze", "expand", "expand_as", "repeat", "t", "tril", "triu"),
    *("type", "Variable"),
}
"""Methods and functions that may stand between a factory and its move."""
_WHOLE_DTYPES = {f"torch.{name}" for name in ("long", "int", "int64", "int32")}
_RUNS_ONCE = re.compile(r"__init__|main|set_?up\w*|test_(?!step)\w+")
_PURE_CALLS = {"device", "next", "parameters", "is_available", "current_device", "int", "str"}


def factory_then_move(module: Module) -> Iterator[Hit]:
    for move, factory, name in _moves(module, _FILLED):
        device = _safe(module, move, factory)
        edit = folding(module.source, move, factory, device) if device else None
        advice = f"pass device= to torch.{name}"
        if name in ("linspace", "logspace") or (name == "arange" and not _counts_exactly(module, factory)):
            advice += ", which can round fractions otherwise"
        elif argument(factory, None, "requires_grad"):
            advice += ", which also makes the result a leaf"
        yield Hit(move, f"torch.{name} fills a tensor on the host, which is then copied.", advice, edit)


def random_then_move(module: Module) -> Iterator[Hit]:
    for move, _, name in _moves(module, _RANDOM):
        advice = f"pass device= to torch.{name}, which gives other numbers for the same seed"
        yield Hit(move, f"torch.{name} draws on the host, and the result is then copied.", advice)


def constant_then_move(module: Module) -> Iterator[Hit]:
    for move, factory, name in _moves(module, _FROM_DATA):
        data = argument(factory, 0, "data")
        if not data or (name[0].isupper() and is_whole(module, data)):  # `Tensor(3)` takes a size.
            continue
        if _runs_often(module, move) and _is_literal(module, data):
            advice = "build it once, as with self.register_buffer(name, tensor, persistent=False)"
            yield Hit(move, f"torch.{name} builds and uploads these constants each time it runs.", advice)


def _runs_often(module: Module, node: ast.AST) -> bool:
    in_a_loop = any(isinstance(outer, ast.For | ast.While) for outer in module.ancestors(node))
    scope = module.scope(node)
    return in_a_loop or (isinstance(scope, Function) and not _RUNS_ONCE.fullmatch(scope.name))


def _moves(module: Module, factories: set[str]) -> Iterator[tuple[ast.Call, ast.Call, str]]:
    elsewhere = module.calls("torch.set_default_device", "torch.set_default_tensor_type")
    if elsewhere or factories.isdisjoint(module.called):
        return
    for move in module.calls("to", "cuda"):
        factory = _origin(module, receiver(move))
        if not factory or not _is_move(module, move) or argument(factory, None, *_ON_PURPOSE):
            continue
        package, _, name = module.dotted(factory.func).rpartition(".")
        if package == "torch" and name in factories and not _under_a_device(module, move):
            yield move, factory, name


def _is_move(module: Module, call: ast.Call) -> bool:
    target = argument(call, 0, "device")
    return last_name(call) == "cuda" or (target is not None and not stays_on_host(module, target))


def _origin(module: Module, node: ast.expr | None) -> ast.Call | None:
    """The call at the start of a chain such as `(2 * ones(n)).tril().float()`."""
    match node:
        case ast.Call() if last_name(node) in _STEPS:
            if module.dotted(node.func).startswith("torch."):
                return _origin(module, argument(node, 0))
            has_moved = last_name(node) == "to" and _is_move(module, node)
            return None if has_moved else _origin(module, receiver(node))
        case ast.Call():
            return node
        case ast.Name():
            targets = (one for one in module.bindings(node) if isinstance(one, ast.Name))
            earlier = (one for one in targets if one.lineno < node.lineno)
            made = (module.assigned(one) for one in earlier if reads(module, one) == [node])
            return _origin(module, next(made, None))
        case ast.BinOp(left=inner, right=ast.Constant()) | ast.BinOp(left=ast.Constant(), right=inner):
            return _origin(module, inner)
        case ast.UnaryOp(operand=inner) | ast.Subscript(value=inner):
            return _origin(module, inner)
    return None


def _under_a_device(module: Module, node: ast.AST) -> bool:
    items = (item for outer in module.ancestors(node) if isinstance(outer, ast.With) for item in outer.items)
    return any(module.dotted(getattr(item.context_expr, "func", item)) == "torch.device" for item in items)


def _is_literal(module: Module, node: ast.expr, depth: int = 2) -> bool:
    match node:
        case ast.Constant():
            return True
        case ast.List(elts=parts) | ast.Tuple(elts=parts):
            return bool(parts) and all(_is_literal(module, part, depth) for part in parts)
        case ast.UnaryOp(operand=operand):
            return _is_literal(module, operand, depth)
        case ast.BinOp(left=ast.List() as repeated, op=ast.Mult()):
            return _is_literal(module, repeated, depth)
        case ast.BinOp(left=left, right=right):
            return _is_literal(module, left, depth) and _is_literal(module, right, depth)
        case ast.Name() | ast.Attribute() if depth and len(bindings := module.bindings(node)) == 1:
            value = module.assigned(bindings[0])
            return value is not None and _is_literal(module, value, depth - 1)
    return False


def _safe(module: Module, move: ast.Call, factory: ast.Call) -> str | None:
    """The code for `device=`, if passing it to the factory gives exactly what the move does."""
    name = module.dotted(factory.func).removeprefix("torch.")
    if (
        receiver(move) is not factory
        or not (factory.args or factory.keywords)
        or name not in _EXACT
        or not {keyword.arg for keyword in factory.keywords} <= _PLAIN_KEYWORDS
        or (name == "arange" and not _counts_exactly(module, factory))
        or any(isinstance(outer, ast.JoinedStr) for outer in module.ancestors(move))
        or not module.source.is_editable
    ):
        return None
    target = argument(move, 0, "device")
    if len(move.args) + len(move.keywords) != (target is not None):
        return None
    if target is None:
        return '"cuda"'
    if last_name(move) == "cuda":  # A variable may be None, which means another device to a factory.
        index = ast.unparse(target)
        return f'"cuda:{index}"' if index.isdecimal() else None
    # The target will be evaluated before the factory runs, and no longer after it.
    calls = (node for node in ast.walk(target) if isinstance(node, ast.Call | ast.NamedExpr | ast.Await))
    pure = all(last_name(call) in _PURE_CALLS for call in calls)
    return module.source.segment(target) if pure and (move.keywords or is_device(module, target)) else None


def _counts_exactly(module: Module, arange: ast.Call) -> bool:
    """With a whole start and step, the values are whole whatever the end is."""
    bounds = [*arange.args, *(keyword.value for keyword in arange.keywords if keyword.arg != "dtype")]
    end = argument(arange, None, "end") or next(reversed(arange.args[:2]), None)
    dtype = argument(arange, None, "dtype")
    if dtype:
        return module.dotted(dtype) in _WHOLE_DTYPES
    if end is None or is_unpacked(arange):
        return False
    parts = (part for value in (end, *module.values(end)) for part in ast.walk(value))
    fractional = any(isinstance(part, ast.Div) or type(getattr(part, "value", 0)) is float for part in parts)
    return not fractional and all(is_whole(module, bound) for bound in bounds if bound is not end)
