"""Plans the launches of a matrix product: which factor goes where, in what tiles, and in how many stages."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from samebits.frameworks.torch.launching import launcher
from samebits.portable.arithmetic import DEPTH
from samebits.portable.cuda import EXACTLY, product_kernels
from samebits.portable.cuda.layouts import INDEX_BITS, axes_of, lies_in_columns
from samebits.portable.primitives.checks import Unsupported
from samebits.portable.primitives.matrices import Matrix, axis, length

Launch = Callable[..., None]
_ENOUGH_PROGRAMS = 128
_CHAIN_BYTES = 256 << 20
_MOST_CHAINS = (1 << 16) - 1
"""The limit of a grid's second dimension."""
_WORTH_A_COPY = 1 << 27
"""Multiply-adds, below which one more launch costs more than it saves."""
_COPY_BYTES = 1 << 30
"""A factor that is broadcast, or made of windows, can be far larger than its memory."""
_DTYPES = {4: tl.float32, 8: tl.float64}


class _Tile(NamedTuple):
    rows: int
    columns: int
    terms: int
    warps: int = 4
    stages: int = 3


def new_bytes(count: int) -> torch.Tensor:
    return torch.empty(count, dtype=torch.uint8, device="cuda")


def _sizes(matrix: Matrix) -> tuple[int, int, int]:
    return length(matrix.batch), length(matrix.rows), length(matrix.columns)


def _dense(batches: int, m: int, n: int) -> Matrix:
    return Matrix(axis([(batches, m * n)]), axis([(m, n)]), axis([(n, 1)]))


def _programs(c: Matrix, tile: _Tile) -> int:
    batches, m, n = _sizes(c)
    return int(batches * triton.cdiv(m, tile.rows) * triton.cdiv(n, tile.columns))


def _tile(c: Matrix, item: int, chains: int) -> _Tile:
    m, n = (max(triton.next_power_of_2(size), 16) for size in _sizes(c)[1:])
    if item == 8:  # A float64 `tl.dot` would go to the tensor cores, whose order is not documented.
        return _Tile(min(m, 32), min(n, 32), 1)
    wide = _Tile(min(m, 64), min(n, 128), 16) if n > 64 else _Tile(min(m, 128), n, 16)
    return wide if _programs(c, wide) * chains >= 2 * _ENOUGH_PROGRAMS else _Tile(min(m, 64), min(n, 64), 16)


def _multiplier(a: Matrix, b: Matrix, c: Matrix, bias: Matrix, item: int, chains: int = 0) -> Launch:
    """Of the whole sums, or of so many single chains. Takes the four addresses and the first term."""
    (batches, m, n), tile = _sizes(c), _tile(c, item, chains or 1)
    return launcher(
        product_kernels.multiply,
        (_programs(c, tile), chains or 1),
        *(batches * m * n * item, m, n, length(a.columns)),
        *map(axes_of, (a, b, c, bias)),
        *map(lies_in_columns, (a, b, c)),
        *(bool(chains), _DTYPES[item], *tile[:3]),
        num_warps=tile.warps,
        num_stages=tile.stages,
        **EXACTLY,
    )


def _adder(terms: Matrix, c: Matrix, bias: Matrix, item: int, tile: _Tile) -> Launch:
    """Takes the three addresses, and the number of terms."""
    batches, m, n = _sizes(c)
    return launcher(
        product_kernels.add_up,
        (_programs(c, tile),),
        *(batches * m * n, m, n),
        *map(axes_of, (terms, c, bias)),
        *map(lies_in_columns, (terms, c)),
        *(_DTYPES[item], *tile[:3]),
        **EXACTLY,
    )


def _chain_by_chain(a: Matrix, b: Matrix, c: Matrix, bias: Matrix, item: int, at_once: int) -> Launch:
    """Each round makes its chains side by side, and adds them to the total so far, which lies before them."""
    batches, m, n = _sizes(c)
    dense, size = _dense(batches, m, n), batches * m * n * item
    chains, adding = triton.cdiv(length(a.columns), DEPTH), _Tile(4, 32, terms=32)
    rounds = [(first, min(at_once, chains - first)) for first in range(0, chains, at_once)]
    multipliers = {count: _multiplier(a, b, dense, Matrix(), item, count) for _, count in rounds}
    carry, finish = _adder(dense, dense, Matrix(), item, adding), _adder(dense, c, bias, item, adding)

    def run(a_at: int, b_at: int, c_at: int, bias_at: int) -> None:
        memory = new_bytes((at_once + 1) * size)
        start = memory.data_ptr()
        for first, count in rounds:
            multipliers[count](a_at, b_at, start + bool(first) * size, 0, first * DEPTH)
            if first + count < chains:
                carry(start, start, 0, bool(first) + count)
            else:
                finish(start, c_at, bias_at, bool(first) + count)

    return run


def _with_b_in_rows(a: Matrix, b: Matrix, c: Matrix, bias: Matrix, item: int) -> Launch:
    """Otherwise the threads of `tl.dot` all ask one bank of shared memory for their terms."""
    batches, k, n = _sizes(c)[0], *_sizes(b)[1:]
    dense = _dense(batches, k, n)
    copy, multiply = _adder(b, dense, Matrix(), item, _Tile(32, 32, 1)), _prepare(a, dense, c, bias, item)

    def run(a_at: int, b_at: int, c_at: int, bias_at: int) -> None:
        memory = new_bytes(batches * k * n * item)
        copy(b_at, memory.data_ptr(), 0, 1)
        multiply(a_at, memory.data_ptr(), c_at, bias_at)

    return run


def _prepare(a: Matrix, b: Matrix, c: Matrix, bias: Matrix, item: int) -> Launch:
    (batches, m, n), k = _sizes(c), length(a.columns)
    is_worth_a_copy = min(m, n) >= 16 and batches * m * n * k >= _WORTH_A_COPY
    if lies_in_columns(b) and is_worth_a_copy and batches * k * n * item <= _COPY_BYTES:
        return _with_b_in_rows(a, b, c, bias, item)
    # A small result of long sums, such as a filter's gradient, would leave most of the GPU idle.
    chains = triton.cdiv(k, DEPTH)
    if _programs(c, _tile(c, item, 1)) < _ENOUGH_PROGRAMS and chains > 4:
        at_once = min(chains, _MOST_CHAINS, _CHAIN_BYTES // (batches * m * n * item))
        return _chain_by_chain(a, b, c, bias, item, at_once)
    multiply = _multiplier(a, b, c, bias, item)
    return lambda *addresses: multiply(*addresses, 0)


def _is_better_transposed(a: Matrix, b: Matrix, c: Matrix) -> bool:
    """B should lie in rows. If neither factor can give that, the smaller one is to be copied."""
    if lies_in_columns(a) == lies_in_columns(b):
        return lies_in_columns(a)
    return lies_in_columns(c) if lies_in_columns(a) else length(c.rows) < length(c.columns)


def prepare(a: Matrix, b: Matrix, c: Matrix, bias: Matrix, item: int) -> Callable[[int, int, int, int], None]:
    if max(*_sizes(c), length(a.columns)) + 2 * DEPTH >> INDEX_BITS:
        raise Unsupported("on a GPU for matrices with two billion rows or columns")
    if not _is_better_transposed(a, b, c):
        return _prepare(a, b, c, bias, item)
    multiply = _prepare(b.transposed(), a.transposed(), c.transposed(), bias.transposed(), item)
    return lambda a_at, b_at, c_at, bias_at: multiply(b_at, a_at, c_at, bias_at)
