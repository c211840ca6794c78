"""Ops whose gradients differ between versions of PyTorch. Here they have one form in all."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from samebits.portable.arithmetic.exponential import LOG10_E
from samebits.portable.internals import can_apply_functions
from samebits.portable.ops.losses import MEAN, reduce_losses
from samebits.portable.registry import composite, in_place, is_inexact

_ROOT_TWO_PI = 2.5066282746310002


def _is_differentiated(*values: object) -> bool:
    return torch.is_grad_enabled() and any(isinstance(v, Tensor) and v.requires_grad for v in values)


@composite("clamp", "clamp_min")
def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Any:
    """At a bound, the gradient goes to `x`."""
    if not _is_differentiated(x, low, high) or (low is None and high is None):
        return NotImplemented
    for bound, is_beyond in ((low, torch.lt), (high, torch.gt)):
        if bound is not None:
            x = torch.where(is_beyond(x, bound) | (bound != bound), bound, x)
    return x


@composite()
def clamp_max(x: Tensor, high: Any) -> Any:
    return _clamp(x, None, high)


composite("clamp_", "clamp_min_")(partial(in_place, _clamp))
composite("clamp_max_")(partial(in_place, clamp_max))


def _ignoring_nan(wins: Callable[..., Tensor], a: Tensor, b: Tensor) -> Any:
    return torch.where(wins(a, b) | b.isnan(), a, b) if _is_differentiated(a, b) else NotImplemented


composite("fmax")(partial(_ignoring_nan, torch.ge))
composite("fmin")(partial(_ignoring_nan, torch.le))


@composite()
def kl_div(x: Tensor, target: Tensor, reduction: int = MEAN, *, log_target: bool = False) -> Tensor:
    losses = target.exp() * (target - x) if log_target else target.xlogy(target) - target * x
    return reduce_losses(losses, reduction)


@composite()
def poisson_nll_loss(
    x: Tensor, target: Tensor, is_log: bool, is_full: bool, eps: float, reduction: int
) -> Tensor:
    losses = x.exp() - target * x if is_log else x - target * (x + eps).log()
    if is_full:
        counts = target.where(target > 1, 1)
        stirling = counts * counts.log() - counts + (2 * math.pi * counts).log() / 2
        losses = losses + stirling.where(target > 1, 0)
    return reduce_losses(losses, reduction)


class _LogitEntropy(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, reduction: int, *tensors: Tensor) -> Any:
        context.reduction = reduction
        context.save_for_backward(*tensors)
        return torch.ops.aten.binary_cross_entropy_with_logits.default(*tensors, reduction)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        x, target, weight, positive_weight = context.saved_tensors

        def of_x() -> Any:
            if positive_weight is None:
                return x.sigmoid() - target
            positive = positive_weight * target
            return (positive + 1 - target) * x.sigmoid() - positive

        def of_target() -> Any:
            return -x if positive_weight is None else logsigmoid(-x) - logsigmoid(x) * positive_weight

        def chained(slope: Tensor) -> Tensor:
            weighted = slope * gradient if weight is None else slope * gradient * weight
            return weighted / x.numel() if context.reduction == MEAN else weighted

        slopes = zip((of_x, of_target), context.needs_input_grad[1:], strict=False)
        return None, *(chained(slope()) if is_needed else None for slope, is_needed in slopes), None, None


@composite()
def binary_cross_entropy_with_logits(
    x: Tensor, target: Tensor, weight: Any = None, positive_weight: Any = None, reduction: int = MEAN
) -> Any:
    if _is_differentiated(weight, positive_weight) or not (
        _is_differentiated(x, target) and can_apply_functions()
    ):
        return NotImplemented
    function: Callable[..., Any] = _LogitEntropy.apply
    return function(reduction, x, target, weight, positive_weight)


@composite()
def trace(x: Tensor) -> Any:
    return x.diagonal().sum() if x.ndim == 2 and is_inexact(x) else NotImplemented


@composite()
def ldexp(x: Tensor, exponent: Tensor) -> Any:
    dtype = torch.result_type(x, exponent)
    if dtype.is_complex:
        return NotImplemented
    dtype = dtype if is_inexact(dtype) else torch.get_default_dtype()
    return (x.double() * exponent.double().exp2()).to(dtype)


# As functions of the argument and the result.
_SLOPES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "log10": lambda x, y: LOG10_E / x,
    "erfinv": lambda x, y: y.square().exp() * (_ROOT_TWO_PI / math.sqrt(8)),
    "special_ndtri": lambda x, y: (y.square() / 2).exp() * _ROOT_TWO_PI,
    "special_log_ndtr": lambda x, y: (-x.square() / 2 - y).exp() / _ROOT_TWO_PI,
}


class _WithSlope(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, name: str, x: Tensor) -> Any:
        y = getattr(torch.ops.aten, name).default(x)
        context.slope = _SLOPES[name]
        context.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return None, gradient * context.slope(*context.saved_tensors)


def _with_slope(name: str, x: Tensor) -> Any:
    function: Callable[..., Any] = _WithSlope.apply
    return function(name, x) if _is_differentiated(x) and can_apply_functions() else NotImplemented


for _name in _SLOPES:
    composite(_name)(partial(_with_slope, _name))
