"""How a kernel finds the elements of matrices that lie anywhere in memory."""

import math
from itertools import pairwise

import triton
import triton.language as tl

from samebits.portable.primitives.matrices import Axis, Matrix

INDEX_BITS = 31


def _words(axis: Axis) -> tuple[int, ...]:
    """The innermost stride. Then for each further dimension a factor and a shift that divide by the size of
    the one before, which a GPU has no instruction for, and the jump in memory at each of its steps."""
    words = [axis[-1][1] if axis else 0]
    for (size, stride), (_, outer_stride) in pairwise(axis[::-1]):
        shift = INDEX_BITS + (size - 1).bit_length()
        words += -(-(1 << shift) // max(size, 1)), shift, outer_stride - size * stride
    return tuple(words)


def axes_of(matrix: Matrix) -> tuple[tuple[int, ...], ...]:
    return _words(matrix.batch), _words(matrix.rows), _words(matrix.columns)


def _looseness(axis: Axis) -> tuple[float, int]:
    """A convolution's windows overlap, so both their axes have a stride of one. The longer run then wins."""
    size, stride = axis[-1] if axis else (1, 0)
    return abs(stride) or math.inf, -size


def lies_in_columns(matrix: Matrix) -> bool:
    """Whether the next element in memory is rather the one below than the one beside."""
    return _looseness(matrix.rows) < _looseness(matrix.columns)


@triton.jit
def offsets(index: tl.tensor, axis: tl.tuple) -> tl.tensor:
    index = tl.cast(index, tl.int32)
    offset = index.to(tl.int64) * axis[0]
    for word in tl.static_range(1, len(axis), 3):
        wide = index.to(tl.uint32).to(tl.uint64) * tl.cast(axis[word], tl.uint32).to(tl.uint64)
        index = (wide >> tl.cast(axis[word + 1], tl.uint64)).to(tl.int32)
        offset += index.to(tl.int64) * axis[word + 2]
    return offset


@triton.jit
def load(rows: tl.tensor, columns: tl.tensor, IN_COLUMNS: tl.constexpr) -> tl.tensor:
    """Takes each row's address and each column's offset. Neighbouring threads take the last dimension."""
    if IN_COLUMNS:
        tile = tl.trans(tl.load(rows[None, :] + columns[:, None]))
    else:
        tile = tl.load(rows[:, None] + columns[None, :])
    return tile


@triton.jit
def store(
    rows: tl.tensor, columns: tl.tensor, tile: tl.tensor, is_inside: tl.tensor, IN_COLUMNS: tl.constexpr
) -> None:
    if IN_COLUMNS:
        tl.store(rows[None, :] + columns[:, None], tl.trans(tile), tl.trans(is_inside))
    else:
        tl.store(rows[:, None] + columns[None, :], tile, is_inside)
