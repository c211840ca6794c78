"""Sums, products, moments and norms over dimensions, and their running forms."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.portable.arithmetic.basics import is_nan
from samebits.portable.arithmetic.exponential import exp, log, logaddexp, power
from samebits.portable.arithmetic.values import F64, Formula, Value, sqrt, where
from samebits.portable.ops.elementwise import divide, mul
from samebits.portable.primitives.apply import apply
from samebits.portable.primitives.checks import require
from samebits.portable.primitives.shapes import sorted_dims
from samebits.portable.primitives.sums import scan, sums, unchanged
from samebits.portable.registry import is_inexact, kernel

Dims = int | Sequence[int] | None
DType = torch.dtype | None


def _shaped(result: Tensor, dims: Sequence[int], keepdim: bool) -> Tensor:
    kept = result if keepdim or not dims else result.squeeze(tuple(dims))
    return kept.contiguous()


def _count(x: Tensor, dims: Sequence[int]) -> int:
    return math.prod(x.shape[dim] for dim in dims)


def _summing(
    terms: Formula, x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None
) -> Any:
    x, dims = x.to(dtype) if dtype else x, sorted_dims(dim, x.ndim)
    return _shaped(sums(terms, dims, x, dtype=x.dtype), dims, keepdim) if is_inexact(x) else NotImplemented


kernel("sum")(partial(_summing, unchanged))
kernel("nansum")(partial(_summing, lambda x: where(is_nan(x), 0, x)))


@kernel()
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None) -> Tensor:
    x, dims = x.to(dtype) if dtype else x, sorted_dims(dim, x.ndim)
    return _shaped(apply(divide, sums(unchanged, dims, x), _count(x, dims), dtype=x.dtype), dims, keepdim)


def wide_product(a: Value, b: Value) -> Value:
    """Exact for float32."""
    return a.to(F64) * b.to(F64)


@kernel("dot", "vdot")
def dot(a: Tensor, b: Tensor) -> Any:
    if a.ndim != 1 or a.shape != b.shape or a.dtype is not b.dtype:
        return NotImplemented  # PyTorch says what is wrong.
    return sums(wide_product, [0], a, b, dtype=a.dtype)[0]


def _squared_deviation(x: Value, mean: Value) -> Value:
    return (x - mean) * (x - mean)


def _root_of_quotient(a: Value, b: Value) -> Value:
    return sqrt(a / b)


def _moments(
    finish: Formula, x: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    dims = sorted_dims(dim, x.ndim)
    count = _count(x, dims)
    average = apply(divide, sums(unchanged, dims, x), count)
    # With a dimension, the mean's float64 decides the arithmetic.
    squares = sums(_squared_deviation, dims, *torch.atleast_1d(x, average)).view(average.shape)
    spread = apply(finish, squares, max(0, count - (1 if correction is None else correction)), dtype=x.dtype)
    return _shaped(spread, dims, keepdim), _shaped(average.to(x.dtype), dims, keepdim)


def _spread(finish: Formula, *args: Any, **kwargs: Any) -> Tensor:
    return _moments(finish, *args, **kwargs)[0]


for _name, _finish in (("var", divide), ("std", _root_of_quotient)):
    kernel(_name)(partial(_spread, _finish))
    kernel(f"{_name}_mean")(partial(_moments, _finish))

_POWER_TERMS: dict[float, Formula] = {
    0: lambda x, order: (x != 0).to(x.type),
    1: lambda x, order: abs(x),
    2: lambda x, order: wide_product(x, x),
}
_ROOTS: dict[float, Formula] = {0: lambda x, order: x, 1: lambda x, order: x, 2: lambda x, order: sqrt(x)}


def _any_power(x: Value, order: Value) -> Value:
    return power(abs(x).to(F64), order)


def _any_root(x: Value, order: Value) -> Value:
    return power(x, 1 / order)


@kernel("linalg_vector_norm", "norm")
def norm(
    x: Tensor, order: float | None = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None
) -> Any:
    require(is_inexact(x), f"a norm needs floats, but got {x.dtype}")
    order, dims = 2 if order is None else order, sorted_dims(dim, x.ndim)
    if math.isinf(order):
        sizes = x.to(torch.promote_types(x.dtype, dtype or x.dtype)).abs()
        return (sizes.amax if order > 0 else sizes.amin)(dims, keepdim)
    powers = sums(_POWER_TERMS.get(order, _any_power), dims, x, order)
    return _shaped(apply(_ROOTS.get(order, _any_root), powers, order, dtype=dtype or x.dtype), dims, keepdim)


@kernel()
def linalg__powsum(
    x: Tensor, order: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType = None
) -> Any:
    dims = sorted_dims(dim, x.ndim)
    powers = sums(_POWER_TERMS.get(order, _any_power), dims, x, order, dtype=dtype or x.dtype)
    return _shaped(powers, dims, keepdim)


def _capped(x: Value, size: Value, limit: Value) -> Value:
    return where(size > limit, x * (limit / (size + 1e-7)), x)


@kernel()
def renorm(x: Tensor, order: float, dim: int, limit: float) -> Any:
    require(x.ndim > 1 and order > 0 and limit >= 0, "renorm needs 2 dimensions, p > 0 and maxnorm >= 0")
    others = [other for other in range(x.ndim) if other != sorted_dims(dim, x.ndim)[0]]
    return apply(_capped, x.contiguous(), norm(x, order, others, True), limit)


def _finite(x: Value) -> Value:
    return where(abs(x) == math.inf, 0, x)


def _shifted_exp(x: Value, peak: Value) -> Value:
    return exp(x - _finite(peak))


def _shifted_log(x: Value, peak: Value) -> Value:
    return log(x) + _finite(peak)


@kernel(integers=True)
def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    x, dims = x if is_inexact(x) else x.to(torch.get_default_dtype()), sorted_dims(dim, x.ndim)
    peak = x.real.amax(dims, True) if x.numel() else x.sum(dims, True)
    return _shaped(apply(_shifted_log, sums(_shifted_exp, dims, x, peak), peak, dtype=x.dtype), dims, keepdim)


def _running(combine: Formula, x: Tensor, dim: int, *, dtype: DType = None) -> Any:
    x = x.to(dtype) if dtype else x
    return scan(combine, x, dim).to(x.dtype) if is_inexact(x) else NotImplemented


kernel("cumsum")(partial(_running, lambda a, b: a + b))
kernel("cumprod")(partial(_running, mul))
kernel("logcumsumexp", "_logcumsumexp")(partial(_running, logaddexp))


@kernel()
def prod(x: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType = None) -> Any:
    """The last of the running products."""
    x, dims = x.to(dtype) if dtype else x, sorted_dims(dim, x.ndim)
    if not (is_inexact(x) and x.numel() and dims):
        return NotImplemented
    if dim is None:
        return scan(mul, x.flatten(), 0)[-1].to(x.dtype, copy=True)
    return _shaped(scan(mul, x, dim).narrow(dim, -1, 1).to(x.dtype, copy=True), dims, keepdim)
