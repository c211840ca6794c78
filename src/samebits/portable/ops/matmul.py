"""The matrix products. `linear`, `matmul` and `einsum` end in these."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from samebits.portable.arithmetic.values import Value, fma
from samebits.portable.internals import device_of
from samebits.portable.ops.elementwise import mul
from samebits.portable.primitives import devices
from samebits.portable.primitives.apply import apply
from samebits.portable.primitives.checks import require, require_one_dtype
from samebits.portable.primitives.matrices import Matrix, Product, axis, plan_product
from samebits.portable.primitives.plans import PLANS
from samebits.portable.primitives.shapes import Shape, dense_strides
from samebits.portable.registry import HALVES, composite, kernel, widened

Layout = tuple[Shape, Shape, torch.dtype, int]


def _matrix(shape: Shape, strides: Shape) -> Matrix:
    dims = list(zip(shape, strides, strict=True))
    return Matrix(axis(dims[:-2]), axis(dims[-2:-1]), axis(dims[-1:]))


def _layout(tensor: Tensor) -> Layout:
    return tensor.shape, tensor.stride(), tensor.dtype, device_of(tensor)


@lru_cache(PLANS)
def _plan(
    a: Layout, b: Layout, bias: Layout | None, out: Layout | None
) -> tuple[Callable[[], Tensor], Product]:
    """What allocates the result, which is contiguous unless it is `out`, and what computes it."""
    dtype, device = a[2:]
    for other in filter(None, (b, bias, out)):
        require(other[2] is dtype, f"expected tensors of the same dtype, but got {dtype} and {other[2]}")
        if other[3] != device:
            raise devices.mixed(device, other[3])
    if a[0][-1] != b[0][-2] or a[0][:-2] != b[0][:-2]:
        shapes = " and ".join("x".join(map(str, layout[0])) for layout in (a, b))
        raise RuntimeError(f"mat1 and mat2 shapes cannot be multiplied ({shapes})")
    shape = (*a[0][:-1], b[0][-1])
    if (out and out[0] != shape) or (bias and bias[0] != shape[-1:]):
        raise RuntimeError(f"a product of shape {list(shape)} does not fit its bias or its output")
    c = shape, out[1] if out else dense_strides(shape)
    row = Matrix(columns=axis([(shape[-1], bias[1][0] if bias else 0)]))
    multiply = plan_product(_matrix(*a[:2]), _matrix(*b[:2]), _matrix(*c), row, dtype.itemsize, device)
    return devices.allocator(*c, dtype, device), multiply


def product(a: Tensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """Of float32 or float64 batches of one shape. The bias has one dimension."""
    row = None if bias is None else _layout(bias)
    allocate, multiply = _plan(_layout(a), _layout(b), row, None if out is None else _layout(out))
    out = allocate() if out is None else out
    multiply(a, b, out, bias)
    return out


def product_stepwise(a: Tensor, b: Tensor, bias: Tensor | None, out: Tensor) -> Callable[[int], None]:
    """Returns a function that sets `out[index]` to `a[index] @ b + bias`."""
    lefts, results, row = a.unbind(), out.unbind(), None if bias is None else _layout(bias)
    _, multiply = _plan(_layout(lefts[0]), _layout(b), row, _layout(results[0]))
    return lambda index: multiply(lefts[index], b, results[index], bias)


def _require_ranks(*ranked: tuple[Tensor, int]) -> None:
    for tensor, rank in ranked:
        if tensor.ndim != rank:
            raise RuntimeError(f"expected a tensor of {rank} dimensions, but got one of {tensor.ndim}")


@kernel()
@widened
def mm(a: Tensor, b: Tensor) -> Tensor:
    _require_ranks((a, 2), (b, 2))
    return product(a, b)


@kernel()
@widened
def bmm(a: Tensor, b: Tensor) -> Tensor:
    _require_ranks((a, 3), (b, 3))
    return product(a, b)


@kernel()
@widened
def mv(a: Tensor, x: Tensor) -> Tensor:
    _require_ranks((a, 2), (x, 1))
    return product(a, x[:, None])[:, 0]


def _blend(products: Value, addend: Value, alpha: Value, beta: Value) -> Value:
    return fma(addend, beta, products * alpha)


def _added(addend: Tensor, products: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    """With a beta of zero, even a NaN in the addend is ignored."""
    require_one_dtype(products, addend)
    if beta == 0:
        apply(mul, products, alpha, out=[products])
    else:
        apply(_blend, products, addend, alpha, beta, out=[products])
    return products


@kernel()
@widened
def addmm(addend: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    _require_ranks((a, 2), (b, 2))
    if beta == 1 and alpha == 1 and addend.shape == b.shape[1:]:
        return product(a, b, addend)
    return _added(addend, product(a, b), beta, alpha)


@kernel()
@widened
def baddbmm(addend: Tensor, a: Tensor, b: Tensor, **factors: float) -> Tensor:
    return _added(addend, bmm(a, b), **factors)


@kernel()
@widened
def addbmm(addend: Tensor, a: Tensor, b: Tensor, **factors: float) -> Tensor:
    return _added(addend, bmm(a, b).sum(0), **factors)


@kernel()
@widened
def addmv(addend: Tensor, a: Tensor, x: Tensor, **factors: float) -> Tensor:
    return _added(addend, mv(a, x), **factors)


@kernel()
@widened
def addr(addend: Tensor, a: Tensor, b: Tensor, **factors: float) -> Tensor:
    _require_ranks((a, 1), (b, 1))
    return _added(addend, apply(mul, a[:, None], b), **factors)


@composite()
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    """Unless the input and the bias are contiguous, PyTorch may add that after a rounding to 16 bits."""
    if x.dtype not in HALVES or bias is None or (x.is_contiguous() and bias.is_contiguous()):
        return NotImplemented
    return torch.nn.functional.linear(x.contiguous(), weight, bias.contiguous())


@composite()
def tensordot(a: Tensor, b: Tensor, *dims: list[int]) -> Any:
    """For a single number, PyTorch chooses by the strides between a dot product and a sum."""
    if (a.is_contiguous() and b.is_contiguous()) or not a.numel() == b.numel() == math.prod(
        map(a.size, dims[0])
    ):
        return NotImplemented
    return torch.ops.aten.tensordot.default(a.contiguous(), b.contiguous(), *dims)
