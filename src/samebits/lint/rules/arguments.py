"""Calls whose default for a missing argument is rarely what was meant."""

import ast
import re
from collections.abc import Iterator

from samebits.lint.flow import origins
from samebits.lint.module import Hit, Module, argument, is_constant, is_unpacked, receiver
from samebits.syntax import last_name

_HOST_STATE = re.compile(r"(?<![a-z])(rng|scheduler|scaler)(?![a-z])", re.IGNORECASE)
_DATASET = re.compile(r"(?<![a-z])(data(set)?|vocab|features)(?![a-z])", re.IGNORECASE)
_WEIGHTS = re.compile(r"model|net|state|weights(?!_only)|ckpt|checkpoint|\.pth", re.IGNORECASE)
_ALWAYS_ON, _ALWAYS_OFF = "also drops after model.eval()", "drops nothing, even in training"
_DROPOUTS = {
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d"), _ALWAYS_ON),
    **dict.fromkeys(("alpha_dropout", "feature_alpha_dropout"), _ALWAYS_OFF),
}


def load_without_map_location(module: Module) -> Iterator[Hit]:
    for call in _lacking(module, "torch.load", 1, "map_location"):
        if _holds_no_device_tensor(module, call):
            continue
        message = "torch.load puts tensors on the device they were saved from, and fails where there is none."
        yield Hit(call, message, 'pass map_location="cpu", or the device to use')


def _holds_no_device_tensor(module: Module, load: ast.Call) -> bool:
    """Or only those of this very run, which come through a buffer."""
    path, user = argument(load, 0, "f") or load, module.parent[load]
    in_memory = any(last_name(value) == "BytesIO" for value in (path, *module.values(path)))
    state_of = last_name(receiver(user) or path) if last_name(user) == "load_state_dict" else ""
    is_dataset = _DATASET.search(ast.unparse(path)) and not _WEIGHTS.search(
        ast.unparse(module.statement(load))
    )
    return in_memory or bool(is_dataset or _HOST_STATE.search(f"{state_of} {ast.unparse(path)}"))


def dropout_without_training(module: Module) -> Iterator[Hit]:
    for name, effect in _DROPOUTS.items():
        for call in _lacking(module, f"torch.nn.functional.{name}", 2, "training"):
            if effect == _ALWAYS_OFF or not _follows_mode(module, call):
                yield Hit(call, f"Without training=, {name} {effect}.", "pass training=self.training")


def _lacking(module: Module, function: str, index: int, parameter: str) -> Iterator[ast.Call]:
    return (
        one for one in module.calls(function) if not argument(one, index, parameter) and not is_unpacked(one)
    )


def _follows_mode(module: Module, dropout: ast.Call) -> bool:
    """Whether the mode decides on the call or on its rate."""
    rate, scope, around = argument(dropout, 1, "p"), module.scope(dropout), set(module.ancestors(dropout))
    deciding = [rate] if rate else []
    for branch in module.nodes(ast.If) + module.nodes(ast.IfExp):
        returns = isinstance(branch, ast.If) and isinstance(branch.body[-1], ast.Return)
        if branch in around or (returns and module.scope(branch) is scope and branch.lineno < dropout.lineno):
            deciding.append(branch.test)
    names = (last_name(part) for value in deciding for part in origins(module, value, depth=1))
    return is_constant(rate, 0) or any("train" in name for name in names)
