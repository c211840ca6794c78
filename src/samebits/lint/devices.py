"""What the argument of `.to()` is, and which numbers are whole. A rewrite rests on these."""

import ast
import re
from collections.abc import Callable

from samebits.lint.module import Module, is_constant
from samebits.syntax import last_name

Seen = frozenset[ast.AST]

_DEVICE_NAME = re.compile(r"(?:\w*_)?device", re.IGNORECASE)
_DEVICE_TYPES = {"torch.device", "device", "Device", "str", "int", "None", "Optional", "Union"}
_DTYPE_NAME = re.compile(r".*(?:type|precision).*|bool|int|float", re.IGNORECASE)
_WHOLE_RESULTS = {"size", "numel", "dim", "current_device", "get_rank"}
_WHOLE_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod)


def is_device(module: Module, node: ast.expr, seen: Seen = frozenset()) -> bool:
    """What is called `device` counts, unless this file gives it a value that may be something else."""
    match node:
        case ast.Constant(value=str() | None) | ast.JoinedStr():
            return True
        case ast.IfExp(body=one, orelse=other) | ast.BoolOp(values=[one, other]):
            return is_device(module, one, seen) and is_device(module, other, seen)
        case ast.Call(func=callee) if _DEVICE_NAME.fullmatch(last_name(node)):
            # `to_device(x)` gives a tensor.
            return module.dotted(callee) == "torch.device" or not node.args
        case ast.Subscript(slice=ast.Constant(value="device")):
            return True
        case ast.Name() | ast.Attribute():
            named = bool(_DEVICE_NAME.fullmatch(last_name(node)))
            return _always(module, node, is_device, _DEVICE_TYPES, named, seen)
    return is_whole(module, node, seen)


def is_whole(module: Module, node: ast.expr, seen: Seen = frozenset()) -> bool:
    match node:
        case ast.Constant(value=value):
            return type(value) is int
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return is_whole(module, operand, seen)
        case ast.BinOp(left=left, right=right) if isinstance(node.op, _WHOLE_OPERATORS):
            return is_whole(module, left, seen) and is_whole(module, right, seen)
        case ast.Call(func=callee):
            return last_name(node) in _WHOLE_RESULTS or module.dotted(callee) in ("len", "int")
        case ast.Subscript(value=value):
            return last_name(value) in ("shape", "size")
        case ast.Name() | ast.Attribute():
            return _always(module, node, is_whole, {"int"}, False, seen)
    return False


def _always(
    module: Module,
    variable: ast.expr,
    holds: Callable[[Module, ast.expr, Seen], bool],
    types: set[str],
    presumed: bool,
    seen: Seen,
) -> bool:
    """Whether each value that this file gives a variable passes. `presumed` stands for the unseen ones."""

    def passes(binding: ast.AST) -> bool:
        values = [module.assigned(binding)]
        annotation = getattr(module.parent[binding], "annotation", None)
        if isinstance(binding, ast.arg):
            given, annotation = [module.passed_by(None, binding), *module.passed(binding)], binding.annotation
            values = [value for value in given if not _says_nothing(module, value)]
        elif values[0]:
            return holds(module, values[0], seen | {binding})
        elif not (annotation or isinstance(binding, ast.alias)):
            return False
        declared = set(re.findall(r"[\w.]+", ast.unparse(annotation))) <= types if annotation else presumed
        return declared and all(holds(module, value, seen | {binding}) for value in values if value)

    bindings = module.bindings(variable)
    return all(binding in seen or passes(binding) for binding in bindings) if bindings else presumed


def _says_nothing(module: Module, passed: ast.expr | None) -> bool:
    """A caller's own parameter is no evidence against the callee's name or type."""
    return isinstance(passed, ast.Name) and not module.values(passed) and not _DTYPE_NAME.fullmatch(passed.id)


def stays_on_host(module: Module, target: ast.expr) -> bool:
    """Whether `.to(target)` is a cast, or names the CPU."""

    def visibly(node: ast.expr) -> bool:
        if isinstance(node, ast.IfExp):
            return visibly(node.body) and visibly(node.orelse)
        if isinstance(node, ast.Call):
            return last_name(node) == "device" and any(is_constant(one, "cpu") for one in node.args)
        is_dtype = _DTYPE_NAME.fullmatch(last_name(node)) or module.dotted(node).startswith("torch.")
        return bool(is_dtype) or is_constant(node, "cpu")

    values = module.values(target)
    # A variable that says "cpu" is there to be changed.
    casts = (visibly(value) and not is_device(module, value) for value in values)
    return visibly(target) or (bool(values) and all(casts))
