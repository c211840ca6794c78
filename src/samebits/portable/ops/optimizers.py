"""An optimizer has up to three ways to take a step, which round differently. Here they become one."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.portable.arithmetic.basics import maximum
from samebits.portable.arithmetic.values import Value, fma, sqrt, where
from samebits.portable.ops.elementwise import addcdiv, addcmul, lerp
from samebits.portable.primitives.apply import apply
from samebits.portable.primitives.checks import Unsupported
from samebits.portable.registry import kernel

Tensors = Sequence[Tensor]


def _decayed(gradient: Value, parameter: Value, decay: Value) -> Value:
    return where(decay == 0, gradient, fma(parameter, decay, gradient))


def _adam(
    parameter: Value,
    gradient: Value,
    average: Value,
    square: Value,
    peak: Value | None,
    direction: Value,
    shrink: Value,
    decay: Value,
    first_rate: Value,
    beta2: Value,
    second_rate: Value,
    correction: Value,
    eps: Value,
    step_size: Value,
) -> tuple[Value, ...]:
    """The operations of PyTorch's plain Adam, in their order."""
    gradient = _decayed(gradient * direction, parameter, decay)
    average = lerp(average, gradient, first_rate)
    square = addcmul(square * beta2, gradient, gradient, second_rate)
    states = (average, square) if peak is None else (average, square, maximum(peak, square))
    return addcdiv(parameter * shrink, average, sqrt(states[-1]) / correction + eps, -step_size), *states


def _whole_power(base: float, exponent: int) -> float:
    """By squaring, since `**` is the C library's."""
    result = 1.0
    for bit in f"{exponent:b}":
        result = result * result * base if bit == "1" else result * result
    return result


def _step_adam(
    is_decoupled: bool,
    *lists: Tensors,
    lr: float,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    **scaling: Tensor | None,
) -> None:
    if any(tensor is not None for tensor in scaling.values()):
        raise Unsupported("with a gradient scale")
    parameters, gradients, averages, squares, peaks, steps = lists
    lr = float(lr)
    decay = (1 - lr * weight_decay, 0) if is_decoupled else (1, weight_decay)
    rates = -1 if maximize else 1, *decay, 1 - beta1, beta2, 1 - beta2
    corrections: dict[int, tuple[float, ...]] = {}
    for n, parameter in enumerate(parameters):
        if (step := int(steps[n].item())) not in corrections:
            first, second = 1 - _whole_power(beta1, step), 1 - _whole_power(beta2, step)
            corrections[step] = math.sqrt(second), eps, lr / first
        states: Any = (averages[n], squares[n], peaks[n] if amsgrad else None)
        written = parameter, *states[: 2 + amsgrad]
        apply(_adam, parameter, gradients[n], *states, *rates, *corrections[step], out=written)


kernel("_fused_adam_", integers=True)(partial(_step_adam, False))
kernel("_fused_adamw_", integers=True)(partial(_step_adam, True))


def _sgd(
    parameter: Value,
    gradient: Value,
    velocity: Value | None,
    direction: Value,
    decay: Value,
    momentum: Value,
    share: Value,
    looks_ahead: Value,
    lr: Value,
) -> tuple[Value, ...]:
    gradient = _decayed(gradient * direction, parameter, decay)
    if velocity is None:
        return (fma(gradient, -lr, parameter),)
    velocity = fma(gradient, share, velocity * momentum)
    return fma(where(looks_ahead != 0, fma(velocity, momentum, gradient), velocity), -lr, parameter), velocity


@kernel(integers=True)
def _fused_sgd_(
    parameters: Tensors,
    gradients: Tensors,
    velocities: Tensors,
    *,
    weight_decay: float,
    momentum: float,
    lr: float,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    **scaling: Tensor | None,
) -> None:
    if is_first_step or any(tensor is not None for tensor in scaling.values()):
        raise Unsupported("for a first step, or with a gradient scale")
    rates = -1 if maximize else 1, weight_decay, momentum, 1 - dampening, nesterov, float(lr)
    for n, parameter in enumerate(parameters):
        written = (parameter, velocities[n]) if momentum else (parameter,)
        apply(_sgd, parameter, gradients[n], velocities[n] if momentum else None, *rates, out=written)


def _adam_in_one_pass(*lists: Any, **options: Any) -> bool:
    if options["has_complex"]:
        return False
    for step in lists[5]:
        step.fill_(step.item() + 1)
    numbers = {name: float(options[name]) for name in ("lr", "beta1", "beta2", "weight_decay", "eps")}
    fused: Any = torch._fused_adamw_ if options["decoupled_weight_decay"] else torch._fused_adam_
    fused(*lists, **numbers, amsgrad=options["amsgrad"], maximize=options["maximize"])
    return True


def _sgd_in_one_pass(
    parameters: Any, gradients: Any, velocities: Any, *, has_sparse_grad: bool, **options: Any
) -> bool:
    velocities = velocities if options["momentum"] else []
    if has_sparse_grad or any(v is None for v in velocities) or any(map(torch.is_complex, parameters)):
        return False
    torch._fused_sgd_(parameters, gradients, velocities, is_first_step=False, **options)
    return True


_IN_ONE_PASS: dict[str, Callable[..., bool]] = {"adam": _adam_in_one_pass, "sgd": _sgd_in_one_pass}
"""Each says whether it could take the step."""


def in_one_way(name: str, plain: Callable[..., None]) -> Callable[..., None]:
    """Stands in for all ways of the optimizer whose way for single tensors is `plain`."""
    in_one_pass = _IN_ONE_PASS.get(name)

    def step(parameters: list[Tensor], gradients: list[Tensor], *states: Any, **options: Any) -> None:
        # GradScaler leaves it to a fused optimizer to unscale, and to skip a step.
        scaling = {name: options.pop(name) for name in ("grad_scale", "found_inf") if name in options}
        if not parameters or scaling.get("found_inf"):
            return
        if scaling.get("grad_scale") is not None:
            torch._foreach_mul_(gradients, scaling["grad_scale"].double().reciprocal().float())
        is_differentiated = torch.is_grad_enabled()
        if in_one_pass and not is_differentiated and in_one_pass(parameters, gradients, *states, **options):
            torch.autograd.graph.increment_version(parameters)
        else:
            plain(parameters, gradients, *states, **options, **dict.fromkeys(scaling))

    return step
