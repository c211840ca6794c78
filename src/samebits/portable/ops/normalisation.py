"""Layer, group, batch, RMS and weight normalisation. Instance norm is PyTorch's use of batch norm."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.portable.arithmetic.basics import at_least
from samebits.portable.arithmetic.values import F64, Value, fma, sqrt, total
from samebits.portable.ops.elementwise import lerp, mul
from samebits.portable.primitives.apply import apply, new
from samebits.portable.primitives.checks import require
from samebits.portable.primitives.shapes import last
from samebits.portable.primitives.sums import sums
from samebits.portable.registry import composite, kernel, widened

Optional = Tensor | None


def _stats_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _affine(x: Value, mean: Value, rstd: Value, weight: Value | None, bias: Value | None) -> Value:
    scale = rstd if weight is None else rstd * weight
    return (x - mean) * scale if bias is None else fma(x - mean, scale, bias)


def _row_stats(x: Value, count: Value, eps: Value) -> tuple[Value, Value]:
    mean = total(x) / count
    deviation = x - mean
    return mean.to(x.type), (1 / sqrt(total(deviation * deviation) / count + eps)).to(x.type)


def _gradient_terms(gradient: Value, x: Value, mean: Value, rstd: Value) -> tuple[Value, Value]:
    """Those of the weight's gradient, and of the bias's."""
    return gradient * ((x - mean) * rstd), gradient


def _input_gradient(
    gradient: Value, x: Value, mean: Value, rstd: Value, along: Value, average: Value
) -> Value:
    """`along` and `average` are the means of `_gradient_terms` over all that shares the statistics."""
    return fma((mean - x) * rstd, along, gradient - average) * rstd


def _layer_norm(
    x: Value, weight: Value | None, bias: Value | None, count: Value, eps: Value
) -> tuple[Value, ...]:
    mean, rstd = _row_stats(x, count, eps)
    return _affine(x, mean, rstd, weight, bias), mean, rstd


def _layer_norm_gradient(
    gradient: Value, x: Value, mean: Value, rstd: Value, weight: Value | None, count: Value
) -> Value:
    gradient = gradient if weight is None else gradient * weight
    means = [(total(term) / count).to(x.type) for term in _gradient_terms(gradient, x, mean, rstd)]
    return _input_gradient(gradient, x, mean, rstd, *means)


def _require_trailing(x: Tensor, shape: Sequence[int], *parameters: Optional) -> None:
    for found in (x.shape[-len(shape) :], *(p.shape for p in parameters if p is not None)):
        if not shape or list(found) != list(shape):
            raise RuntimeError(f"Given normalized_shape={list(shape)}, got a tensor ending in {list(found)}")


@kernel()
def native_layer_norm(x: Tensor, shape: Sequence[int], weight: Optional, bias: Optional, eps: float) -> Any:
    _require_trailing(x, shape, weight, bias)
    dtypes, row = (x.dtype, _stats_dtype(x), _stats_dtype(x)), last(len(shape))
    return apply(_layer_norm, x.contiguous(), weight, bias, math.prod(shape), eps, over=row, dtype=dtypes)


@kernel()
def native_layer_norm_backward(
    gradient: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    rstd: Tensor,
    weight: Optional,
    bias: Optional,
    wanted: Sequence[bool],
) -> tuple[Optional, ...]:
    of_input, of_parameters = None, [None, None]
    if wanted[0]:
        count, row = math.prod(shape), last(len(shape))
        of_input = apply(
            _layer_norm_gradient, gradient, x, mean, rstd, weight, count, over=row, dtype=x.dtype
        )
    if (parameter := bias if weight is None else weight) is not None and any(wanted[1:]):
        leading = range(x.ndim - len(shape))
        totals = sums(_gradient_terms, leading, gradient, x, mean, rstd, dtype=parameter.dtype)
        of_parameters = [found.view(shape) for found in totals]
    return _masked((of_input, *of_parameters), wanted)


def _masked(gradients: Sequence[Optional], wanted: Sequence[bool]) -> tuple[Optional, ...]:
    return tuple(found if is_wanted else None for found, is_wanted in zip(gradients, wanted, strict=True))


def _viewed(tensor: Optional, *shape: int) -> Any:
    return None if tensor is None else tensor.reshape(shape)


@kernel()
def native_group_norm(
    x: Tensor, weight: Optional, bias: Optional, batch: int, channels: int, area: int, groups: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    require(channels % groups == 0, f"{channels} channels cannot be divided into {groups} groups")
    size, has_channels_last = channels // groups, x.ndim > 3 and x.movedim(1, -1).is_contiguous()
    x = x if has_channels_last else x.contiguous()  # The result lies as PyTorch's would.
    grouped = x.reshape(batch, groups, size, area)
    mean, rstd = apply(_row_stats, grouped, size * area, eps, over=last(2), dtype=_stats_dtype(x))
    parameters = (_viewed(parameter, groups, size, 1) for parameter in (weight, bias))
    y = apply(_affine, grouped, mean, rstd, *parameters, dtype=x.dtype)
    return y.reshape(x.shape), mean.reshape(batch, groups), rstd.reshape(batch, groups)


def _weighted_means(along: Value, plain: Value, weight: Value, count: Value) -> tuple[Value, Value]:
    return total(along * weight) / count, total(plain * weight) / count


def _group_norm_gradient(gradient: Value, weight: Value, *others: Value) -> Value:
    return _input_gradient(gradient * weight, *others)


@kernel()
def native_group_norm_backward(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Optional,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Optional, ...]:
    size = channels // groups
    gradient, grouped = (tensor.reshape(batch, groups, size, area) for tensor in (gradient, x))
    mean, rstd = (tensor.reshape(batch, groups, 1, 1) for tensor in (mean, rstd))
    scale = 1 if weight is None else weight.reshape(groups, size, 1)
    by_channel = sums(_gradient_terms, [3], gradient, grouped, mean, rstd)
    means = apply(_weighted_means, *by_channel, scale, size * area, over=last(2), dtype=_stats_dtype(x))
    of_input = apply(_group_norm_gradient, gradient, scale, grouped, mean, rstd, *means, dtype=x.dtype)
    dtype = x.dtype if weight is None else weight.dtype
    of_parameters = (totals.sum(0).view(channels).to(dtype) for totals in by_channel)
    return _masked((of_input.reshape(x.shape), *of_parameters), wanted)


def _deviations(x: Value, origin: Value) -> tuple[Value, Value]:
    """From the channel's first value, so that one pass in float64 loses nothing to cancellation."""
    deviation = x.to(F64) - origin
    return deviation, deviation * deviation


def _batch_stats(
    deviations: Value, squares: Value, origin: Value, count: Value, eps: Value
) -> tuple[Value, ...]:
    """The mean, the reciprocal of the standard deviation, and the unbiased variance."""
    offset = deviations / count
    scatter = at_least(fma(-offset, deviations, squares), 0)
    return origin + offset, 1 / sqrt(scatter / count + eps), scatter / (count - 1)


def _reciprocal_deviation(variance: Value, eps: Value) -> Value:
    return (1 / sqrt(variance.to(F64) + eps)).to(variance.type)


def _channels(x: Tensor) -> tuple[list[int], tuple[int, ...]]:
    """The dimensions that a channel's statistics cover, and their shape."""
    return [0, *range(2, x.ndim)], (x.shape[1], *[1] * (x.ndim - 2))


def _running_stats(x: Tensor, mean: Optional, variance: Optional, eps: float) -> tuple[Tensor, Tensor]:
    require(mean is not None and variance is not None, "evaluation needs running_mean and running_var")
    shape = _channels(x)[1]
    rstd = apply(_reciprocal_deviation, _viewed(variance, *shape), eps, dtype=_stats_dtype(x))
    return _viewed(mean, *shape), rstd


@kernel()
def native_batch_norm(
    x: Tensor,
    weight: Optional,
    bias: Optional,
    running_mean: Optional,
    running_var: Optional,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    # The layouts that PyTorch keeps.
    x = x if x.ndim > 3 and x.movedim(1, -1).is_contiguous() else x.contiguous()
    (dims, shape), dtype = _channels(x), _stats_dtype(x)
    if training:
        require(x.numel() > 0, "input tensor must have at least one element")
        origin = x.as_strided(shape, x.stride()[1:])
        totals = [found[0] for found in sums(_deviations, dims, x, origin)]
        mean, rstd, variance = apply(_batch_stats, *totals, origin, x.numel() // shape[0], eps, dtype=dtype)
        saved = mean.view(-1), rstd.view(-1)
        for running, latest in ((running_mean, saved[0]), (running_var, variance.view(-1))):
            if running is not None:
                apply(lerp, running, latest, momentum, out=[running])
    else:
        mean, rstd = _running_stats(x, running_mean, running_var, eps)
        saved = new(x, (0,), dtype), new(x, (0,), dtype)
    y = apply(_affine, x, mean, rstd, _viewed(weight, *shape), _viewed(bias, *shape), dtype=x.dtype)
    return y, *saved


@kernel()
def _native_batch_norm_legit(x: Tensor, weight: Optional, bias: Optional, *others: Any) -> Any:
    with_stats: Any = (None, None, *others)[-5:]
    return native_batch_norm(x, weight, bias, *with_stats)


def _batch_norm_gradient(
    gradient: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    along: Value,
    plain: Value,
    weight: Value,
    count: Value,
) -> Value:
    return _input_gradient(gradient, x, mean, rstd, along / count, plain / count) * weight


@kernel()
def native_batch_norm_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Optional,
    running_mean: Optional,
    running_var: Optional,
    mean: Optional,
    rstd: Optional,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> tuple[Optional, ...]:
    dims, shape = _channels(x)
    stats = (
        (_viewed(mean, *shape), _viewed(rstd, *shape))
        if training
        else _running_stats(x, running_mean, running_var, eps)
    )
    scale = 1 if weight is None else weight.reshape(shape)
    totals = sums(_gradient_terms, dims, gradient, x, *stats, dtype=_stats_dtype(x))
    of_input = None
    if wanted[0] and training:
        count = x.numel() // shape[0]
        of_input = apply(_batch_norm_gradient, gradient, x, *stats, *totals, scale, count, dtype=x.dtype)
    elif wanted[0]:
        of_input = apply(mul, gradient, apply(mul, stats[1], scale), dtype=x.dtype)
    dtype = x.dtype if weight is None else weight.dtype
    return _masked((of_input, *(found.view(-1).to(dtype) for found in totals)), wanted)


@composite()
@widened
def rms_norm(x: Tensor, shape: Sequence[int], weight: Optional = None, eps: float | None = None) -> Tensor:
    _require_trailing(x, shape, weight)
    squares = x.square().mean(last(len(shape)), keepdim=True)
    y = x * (squares + (torch.finfo(x.dtype).eps if eps is None else eps)).rsqrt()
    return (y if weight is None else y * weight).contiguous()


@composite()
@widened
def _weight_norm(direction: Tensor, size: Tensor, dim: int = 0) -> Tensor:
    return direction * (size / torch.norm_except_dim(direction, 2, dim))
