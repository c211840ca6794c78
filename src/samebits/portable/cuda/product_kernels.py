"""The kernels of the matrix product. In IEEE precision, `tl.dot` is one chain of fused multiply-adds for each
element."""

import triton
import triton.language as tl

from samebits.portable.arithmetic import DEPTH
from samebits.portable.cuda.layouts import load, offsets, store

_DEPTH = tl.constexpr(DEPTH)


@triton.jit
def _minus_zeros(rows: tl.constexpr, columns: tl.constexpr, dtype: tl.constexpr) -> tl.tensor:
    """Adding these changes nothing, not even the sign of a zero."""
    return tl.full((rows, columns), -(1 << 31), tl.int32).to(tl.float32, bitcast=True).to(dtype)


@triton.jit
def _own_tile(m: tl.tensor, n: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    tile, across, down = tl.program_id(0), tl.cdiv(n, COLUMNS), tl.cdiv(m, ROWS)
    row = tile // across % down * ROWS + tl.arange(0, ROWS)
    return tile // (across * down), row, tile % across * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def _places(
    address: tl.tensor,
    axes: tl.tuple,
    batch: tl.tensor,
    index: tl.tensor,
    count: tl.tensor,
    AXIS: tl.constexpr,
    DTYPE: tl.constexpr,
) -> tl.tensor:
    """Of some rows or columns. Past the edge, the last one is computed again in vain."""
    start = address.to(tl.int64).to(tl.pointer_type(DTYPE)) + offsets(batch, axes[0])
    return start + offsets(tl.minimum(index, count - 1), axes[AXIS])


@triton.jit
def _finish(
    total: tl.tensor,
    c_at: tl.tensor,
    bias_at: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    c_axes: tl.tuple,
    bias_axes: tl.tuple,
    C_IN_COLUMNS: tl.constexpr,
) -> None:
    batch, row, column = _own_tile(m, n, total.shape[0], total.shape[1])
    if bias_at != 0:
        bias = _places(bias_at, bias_axes, batch, row, m, 1, total.dtype)
        total += load(bias, offsets(tl.minimum(column, n - 1), bias_axes[2]), C_IN_COLUMNS)
    c, is_inside = _places(c_at, c_axes, batch, row, m, 1, total.dtype), (row < m)[:, None] & (column < n)
    store(c, offsets(column, c_axes[2]), total, is_inside, C_IN_COLUMNS)


@triton.jit
def _chained(left: tl.tensor, right: tl.tensor, chain: tl.tensor) -> tl.tensor:
    if left.shape[1] == 1:
        chain = tl.fma(left, right, chain)
    else:
        chain = tl.dot(left, right, chain, input_precision="ieee")
    return chain


@triton.jit(do_not_specialize=["a_at", "b_at", "c_at", "bias_at", "start", "c_step", "m", "n", "k"])
def multiply(
    a_at: tl.int64,
    b_at: tl.int64,
    c_at: tl.int64,
    bias_at: tl.int64,
    start: tl.int32,
    c_step: tl.int64,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_axes: tl.tuple,
    b_axes: tl.tuple,
    c_axes: tl.tuple,
    bias_axes: tl.tuple,
    A_IN_COLUMNS: tl.constexpr,
    B_IN_COLUMNS: tl.constexpr,
    C_IN_COLUMNS: tl.constexpr,
    ONE_CHAIN: tl.constexpr,
    DTYPE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TERMS: tl.constexpr,
) -> None:
    """With ONE_CHAIN, the grid's second dimension counts chains from term `start`, each into its own C."""
    batch, row, column = _own_tile(m, n, ROWS, COLUMNS)
    a, b = _places(a_at, a_axes, batch, row, m, 1, DTYPE), _places(b_at, b_axes, batch, column, n, 2, DTYPE)
    start += tl.program_id(1) * _DEPTH
    stop = tl.minimum(k - start, _DEPTH) + start if ONE_CHAIN else k
    total, chain = _minus_zeros(ROWS, COLUMNS, DTYPE), tl.zeros((ROWS, COLUMNS), DTYPE)
    for first in range(start, stop - stop % TERMS, TERMS):
        term = first + tl.arange(0, TERMS)
        left = load(a, offsets(term, a_axes[2]), A_IN_COLUMNS)
        chain = _chained(left, tl.trans(load(b, offsets(term, b_axes[1]), not B_IN_COLUMNS)), chain)
        if not ONE_CHAIN:
            following = tl.cast(first + TERMS, tl.int32)
            if (following % _DEPTH == 0) & (following < stop):
                total, chain = total + chain, tl.zeros_like(chain)
    for last in range(stop - stop % TERMS, stop):
        left, right = tl.load(a + offsets(last, a_axes[2])), tl.load(b + offsets(last, b_axes[1]))
        chain = tl.fma(left[:, None], right[None, :], chain)
    c_at += tl.program_id(1).to(tl.int64) * c_step
    _finish(chain if ONE_CHAIN else total + chain, c_at, bias_at, m, n, c_axes, bias_axes, C_IN_COLUMNS)


@triton.jit(do_not_specialize=["terms_at", "c_at", "bias_at", "count", "step", "m", "n"])
def add_up(
    terms_at: tl.int64,
    c_at: tl.int64,
    bias_at: tl.int64,
    count: tl.int32,
    step: tl.int64,
    m: tl.tensor,
    n: tl.tensor,
    term_axes: tl.tuple,
    c_axes: tl.tuple,
    bias_axes: tl.tuple,
    TERMS_IN_COLUMNS: tl.constexpr,
    C_IN_COLUMNS: tl.constexpr,
    DTYPE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    """C is the running sum of `count` matrices that lie `step` elements apart, and then of the bias."""
    batch, row, column = _own_tile(m, n, ROWS, COLUMNS)
    rows = _places(terms_at, term_axes, batch, row, m, 1, DTYPE)
    columns, total = offsets(tl.minimum(column, n - 1), term_axes[2]), _minus_zeros(ROWS, COLUMNS, DTYPE)
    for number in tl.range(count, loop_unroll_factor=AT_ONCE):
        total += load(rows + number * step.to(tl.int64), columns, TERMS_IN_COLUMNS)
    _finish(total, c_at, bias_at, m, n, c_axes, bias_axes, C_IN_COLUMNS)
