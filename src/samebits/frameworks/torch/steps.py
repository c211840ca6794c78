"""Tells `assert_repeats` of each optimizer step, and leaves nothing behind."""

import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from torch import nn
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from samebits.frameworks.torch import internals


def watched(record: Callable[..., None]) -> AbstractContextManager[object]:
    names: dict[Optimizer, dict[int, str]] = {}

    @internals.untraced
    def stepped(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if not internals.is_compiling():
            if optimizer not in names:
                names[optimizer] = _names_in_sight()
            weights = enumerate(weight for group in optimizer.param_groups for weight in group["params"])
            named = {
                names[optimizer].get(id(weight), f"parameter {index}"): weight for index, weight in weights
            }
            record("step", f"{type(optimizer).__name__}.step", named)

    return register_optimizer_step_post_hook(stepped)


def _names_in_sight() -> dict[int, str]:
    """By the variables that hold their models. The innermost frame's hold."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    return {
        id(parameter): name
        for frame in reversed(frames)
        for variable, value in [*frame.f_globals.items(), *frame.f_locals.items()]
        if issubclass(type(value), nn.Module)
        for name, parameter in value.named_parameters(variable)
    }
