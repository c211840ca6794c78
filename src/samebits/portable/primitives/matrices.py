"""Batches of matrices that lie anywhere in a tensor, and their product."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from torch import Tensor

from samebits.portable.primitives import devices
from samebits.portable.primitives.devices import CPU
from samebits.portable.primitives.plans import PLANS
from samebits.portable.primitives.shapes import Shape

Axis = tuple[tuple[int, int], ...]
"""Up to four dimensions that count as one: each one's size and stride, from the outermost in."""
Product = Callable[[Tensor, Tensor, Tensor, Tensor | None], None]


def axis(dims: Iterable[tuple[int, int]]) -> Axis:
    merged: list[tuple[int, int]] = []
    for size, stride in dims:
        if size != 1:
            continues = merged and merged[-1][1] == size * stride
            merged.append((merged.pop()[0] * size if continues else size, stride))
    return tuple(merged)


def length(axis: Axis) -> int:
    return math.prod(size for size, _ in axis)


class Matrix(NamedTuple):
    batch: Axis = ()
    rows: Axis = ()
    columns: Axis = ()
    start: int = 0
    is_interleaved: bool = False
    """Whether the batch is innermost in memory, with 64 bytes to spare after its end."""

    def transposed(self) -> "Matrix":
        return self._replace(rows=self.columns, columns=self.rows)


def plan_product(a: Matrix, b: Matrix, c: Matrix, bias: Matrix, item: int, device: int) -> Product:
    """C = A B + bias, for float32 or float64 tensors of these layouts. The bias is a row.

    Each element is a running sum of chains of DEPTH fused multiply-adds from zero, and the bias comes last.
    So it depends on no other row or column, and zeros at the end of both factors change nothing.
    """
    if not length(c.batch) * length(c.rows) * length(c.columns):
        return lambda *tensors: None
    multiply = devices.on(device, devices.kernels(device, "products").prepare(a, b, c, bias, item))
    a_start, b_start, c_start = a.start * item, b.start * item, c.start * item

    def product(a: Tensor, b: Tensor, c: Tensor, bias: Tensor | None) -> None:
        bias_at = 0 if bias is None else bias.data_ptr()
        multiply(a.data_ptr() + a_start, b.data_ptr() + b_start, c.data_ptr() + c_start, bias_at)

    return product


@lru_cache(PLANS)
def _plan_copy(shape: Shape, source: Shape, target: Shape, item: int) -> Callable[[int, int, int, int], None]:
    dims = (list(zip(shape, strides, strict=True)) for strides in (source, target))
    from_, to = (Matrix((), axis([first, *space]), axis([channels])) for first, channels, *space in dims)
    copy: Callable[..., None] = devices.kernels(CPU, "products").prepare_copy(from_, to, item)
    return copy


def copy_images(source: Tensor, target: Tensor) -> Tensor:
    """On a CPU. Faster than `copy_` where only one of them has its channels last."""
    if source.numel():
        copy = _plan_copy(source.shape, source.stride(), target.stride(), source.itemsize)
        copy(0, source.data_ptr(), target.data_ptr(), 0)
    return target
