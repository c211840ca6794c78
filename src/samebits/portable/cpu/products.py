"""The matrix product's outer loops.

A task is one block of the result. For each DEPTH terms it packs the right matrix into dense panels and
multiplies the left by each, into a dense block of sums that it writes out at the end.
"""

import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from samebits.portable.arithmetic import DEPTH
from samebits.portable.cpu import tiles, tiling
from samebits.portable.cpu.compiling import compiled
from samebits.portable.cpu.threads import HEADER_WORDS, Kernel
from samebits.portable.cpu.tiles import VECTOR_BYTES
from samebits.portable.cpu.vectors import FLOATS_AT, JOB, call, claim, words_after, words_at
from samebits.portable.primitives.matrices import Axis, Matrix, length

_AXIS_DIMS = 4
_AXIS_WORDS = 1 + 2 * _AXIS_DIMS
# A job's axes. Before them come those of the batch, for A, B, C and the bias.
_A_ROWS, _A_DEPTH, _B_DEPTH, _B_COLUMNS, _C_ROWS, _C_COLUMNS, _BIAS = range(4, 11)
_SLACK = 16
"""Rows past the end of a block that whole tiles and squares may touch."""
_addresses = struct.Struct("4q").pack
_floats_at: Any = None  # Bound for each dtype.
_ITEM = 0
Run = Callable[[int, int, int, int], None]
"""Takes the addresses of A, B, C and the bias."""


@numba.njit(error_model="numpy")
def _offsets(table: Any, axes: Any, number: int, start: int, count: int) -> None:
    """An axis is its number of dimensions, and then each one's size and stride, the innermost first."""
    axis, done = words_after((axes, number * _AXIS_WORDS)), 0
    while done < count:
        rest, position = divmod(start + done, axis[1])
        offset = position * axis[2]
        for dim in range(1, axis[0]):
            rest, index = divmod(rest, axis[1 + 2 * dim])
            offset += index * axis[2 + 2 * dim]
        run, stride = min(count - done, axis[1] - position), axis[2]
        for n in range(run):
            table[done + n] = offset + n * stride
        done += run


@numba.njit(error_model="numpy")
def _add_bias(sums: Any, rows: int, width: int, line: Any, is_by_row: int) -> None:
    for row in range(rows):
        if is_by_row:
            bias = line[row]
            for column in range(width):
                sums[row * width + column] += bias
        else:
            for column in range(width):
                sums[row * width + column] += line[column]


def _product(job: Any) -> None:
    """Its words are the addresses of A, B, C and the bias, and then those that `_prepare` lists."""
    words = words_after((job, HEADER_WORDS))
    has_bias, multiply, pack, unpack = words[3], words[4], words[5], words[6]
    batches, m, n, k, row_block, column_block = words[7], words[8], words[9], words[10], words[11], words[12]
    panel_columns, is_bias_by_row, a_step, axes = words[13], words[14], words[15], words_after((words, 16))
    width, block_rows = panel_columns * _ITEM, row_block + _SLACK
    span = max(block_rows, column_block, DEPTH)
    dense_bytes = (DEPTH + _SLACK) * width + block_rows * column_block * _ITEM
    # Seven lines of `span` words, for tables of offsets and the bias; then the panel, and the block of sums.
    scratch = np.empty(7 * span + (dense_bytes + 2 * VECTOR_BYTES) // 8, np.int64)
    row_table = words_at((scratch.ctypes.data,))
    a_depth, b_depth = words_after((row_table, span)), words_after((row_table, 2 * span))
    column_table, bias_table = words_after((row_table, 3 * span)), words_after((row_table, 4 * span))
    starts, bias = words_after((row_table, 5 * span)), np.int64(scratch.ctypes.data) + 48 * span
    panel = (bias + 8 * span + VECTOR_BYTES) // VECTOR_BYTES * VECTOR_BYTES
    block = panel + (DEPTH + _SLACK) * width
    # Stale subnormals in lanes that no column fills would be slow.
    for index in range(min(k, DEPTH) * panel_columns if n < panel_columns else 0):
        _floats_at((panel,))[index] = 0
    row_blocks, column_blocks = (m + row_block - 1) // row_block, (n + column_block - 1) // column_block

    task = claim((job,))
    while task < batches * row_blocks * column_blocks:
        batch, rest = divmod(task, row_blocks * column_blocks)
        row, column = rest // column_blocks * row_block, rest % column_blocks * column_block
        rows, columns = min(row_block, m - row), min(column_block, n - column)
        for operand in range(4):
            _offsets(words_after((starts, operand)), axes, operand, batch, 1)
            starts[operand] += words[operand]
        _offsets(row_table, axes, _A_ROWS, row, rows)
        for index in range(rows, rows + _SLACK):
            row_table[index] = row_table[0]
        _offsets(column_table, axes, _B_COLUMNS, column, columns)
        for done in range(0, max(k, 1), DEPTH):
            depth = min(DEPTH, k - done)
            _offsets(a_depth, axes, _A_DEPTH, done, depth)
            _offsets(b_depth, axes, _B_DEPTH, done, depth)
            for first in range(0, columns, panel_columns):
                count, sums = min(panel_columns, columns - first), block + first * block_rows * _ITEM
                a, offsets = starts[0] + (column + first) * a_step, words_after((column_table, first))
                if multiply:
                    call((pack, starts[1], b_depth, depth, offsets, count, panel, width))
                    call((multiply, a, row_table, rows, a_depth, depth, panel, sums, np.int64(done == 0)))
                else:
                    call((pack, starts[1], row_table, rows, offsets, count, sums, width))

        _offsets(row_table, axes, _C_ROWS, row, rows)
        _offsets(column_table, axes, _C_COLUMNS, column, columns)
        if has_bias:
            count = rows if is_bias_by_row else columns
            _offsets(bias_table, axes, _BIAS, row if is_bias_by_row else column, count)
            for index in range(rows if is_bias_by_row else column_block):
                _floats_at((bias,))[index] = _floats_at((starts[3] + bias_table[min(index, count - 1)],))[0]
        for first in range(0, columns, panel_columns):
            count, sums = min(panel_columns, columns - first), block + first * block_rows * _ITEM
            if has_bias:
                line = _floats_at((bias + (0 if is_bias_by_row else first * _ITEM),))
                _add_bias(_floats_at((sums,)), rows, panel_columns, line, is_bias_by_row)
            call((unpack, starts[2], row_table, rows, words_after((column_table, first)), count, sums, width))
        task = claim((job,))


@cache
def _kernel(item: int) -> Kernel:
    return Kernel(compiled(_product, JOB, str(item), _floats_at=FLOATS_AT[item], _ITEM=item))


def _words(axis: Axis, item: int) -> list[int]:
    dims = [word for size, stride in axis[::-1] or [(1, 0)] for word in (size, stride * item)]
    return [len(dims) // 2, *dims, *[0] * (2 * _AXIS_DIMS - len(dims))]


def _prepare(way: tiling.Way, item: int, multiplies: bool) -> Run:
    (a, b, c, bias), lanes = way.matrices, VECTOR_BYTES // item
    tile_rows, row_block, column_block = tiling.blocks(way, item)
    axes = [matrix.batch for matrix in way.matrices]
    axes += [axis for matrix in (a, b, c) for axis in (matrix.rows, matrix.columns)]
    words = [
        multiplies and tiles.multiplier(item, tile_rows, way.vectors, way.is_lanewise),
        tiles.mover(item, False, tiling.moving(b, lanes)[1]),
        tiles.mover(item, True, tiling.moving(c, lanes)[1]),
        *map(length, (c.batch, c.rows, c.columns, a.columns)),
        *(row_block, column_block, way.vectors * lanes, bool(bias.rows), item * way.is_lanewise),
        *(word for axis in (*axes, bias.rows or bias.columns) for word in _words(axis, item)),
    ]
    layout, run = struct.pack(f"{len(words)}q", *words), _kernel(item).run
    in_parallel = tiling.is_worth_threads(way)
    if way.is_swapped:
        return lambda a, b, c, bias: run(_addresses(b, a, c, bias) + layout, in_parallel)
    return lambda *addresses: run(_addresses(*addresses) + layout, in_parallel)


def prepare(a: Matrix, b: Matrix, c: Matrix, bias: Matrix, item: int) -> Run:
    """The result is not empty."""
    return _prepare(tiling.best_way(a, b, c, bias, item), item, True)


def prepare_copy(source: Matrix, target: Matrix, item: int) -> Run:
    """The product's way in and way out, with nothing between. The source takes the place of B."""
    matrices = Matrix(rows=source.rows), source, target, Matrix()
    cost = 20 * length(target.rows) * length(target.columns) * item / VECTOR_BYTES
    return _prepare(tiling.Way(cost, 1, False, False, matrices), item, False)
