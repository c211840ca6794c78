"""The inner loops of the matrix product, in vectors of 64 bytes.

A matrix is an address and two tables of offsets, one for its rows and one for its columns, so that the
windows of a convolution are a matrix without being copied.
"""

from functools import cache, partial
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types

from samebits.portable.cpu.compiling import compiled
from samebits.portable.cpu.vectors import FLOATS, WORD, WORDS, Code, Vectors, inlined

VECTOR_BYTES = 64
_AHEAD = 512
"""Bytes. Packing reads more streams at once than a CPU follows by itself."""
_MULTIPLY = types.void(types.int64, WORDS, types.int64, WORDS, *[types.int64] * 4)
_MOVE = types.void(types.int64, WORDS, types.int64, WORDS, *[types.int64] * 3)
# Bound for each variant.
_tile: Any = None
_move_run: Any = None
_move_square: Any = None
_TILE_ROWS = _TILE_BYTES = _ITEM = _LANES = 0


class _Tiles(Vectors):
    def __init__(self, item: int, builder: ir.IRBuilder) -> None:
        super().__init__(builder, VECTOR_BYTES // item)
        self.element = FLOATS[8 * item]

    def entry(self, table: Code, index: Code) -> Code:
        return self.builder.load(self.builder.gep(table, [index]))

    def move(self, outward: bool, matrix: Code, dense: Code, count: Code) -> None:
        if not outward:
            self.prefetch(matrix, _AHEAD)
        source, target = (dense, matrix) if outward else (matrix, dense)
        self.whole_or_part(
            count, lambda some: self.store(target, self.load(source, self.element, some), some)
        )


def _emit_tile(
    item: int, rows: int, vectors: int, is_lanewise: bool, builder: ir.IRBuilder, *args: Code
) -> None:
    """One chain of fused multiply-adds in each of rows x vectors registers, which is then added to `sums`."""
    a, row_offsets, first_row, depth_offsets, depth, panel, sums, is_first = args
    code, width = _Tiles(item, builder), WORD(vectors * VECTOR_BYTES)
    starts = [builder.add(a, code.entry(row_offsets, builder.add(first_row, WORD(i)))) for i in range(rows)]
    zero = code.of(code.element)(None)
    chains = [[cgutils.alloca_once_value(builder, zero) for _ in range(vectors)] for _ in range(rows)]
    with cgutils.for_range(builder, depth) as k:
        line, offset = code.offset(panel, k.index, width), code.entry(depth_offsets, k.index)
        right = [code.load(builder.add(line, WORD(j * VECTOR_BYTES)), code.element) for j in range(vectors)]
        for start, row in zip(starts, chains, strict=True):
            place = builder.add(start, offset)
            left = (
                code.load(place, code.element) if is_lanewise else code.splat(code.read(place, code.element))
            )
            for vector, chain in zip(right, row, strict=True):
                builder.store(code.math("fma", left, vector, builder.load(chain)), chain)
    with builder.if_else(builder.icmp_signed("!=", is_first, WORD(0))) as branches:
        for adds, branch in enumerate(branches):
            with branch:
                for n, chain in enumerate(chain for row in chains for chain in row):
                    place, value = builder.add(sums, WORD(n * VECTOR_BYTES)), builder.load(chain)
                    code.store(place, builder.fadd(code.load(place, code.element), value) if adds else value)


def _multiply(
    a: int, row_offsets: Any, rows: int, depth_offsets: Any, depth: int, panel: int, sums: int, is_first: int
) -> None:
    for row in range(0, rows, _TILE_ROWS):
        _tile((a, row_offsets, row, depth_offsets, depth, panel, sums + row * _TILE_BYTES, is_first))


@cache
def multiplier(item: int, rows: int, vectors: int, is_lanewise: bool) -> int:
    """Multiplies rows of a matrix, in whole tiles, by a dense panel that is `vectors` wide.

    Lanewise, each column of the panel has a matrix of its own, and these are interleaved in memory.
    """
    tile = inlined(partial(_emit_tile, item, rows, vectors, is_lanewise))
    bound = {"_tile": tile, "_TILE_ROWS": rows, "_TILE_BYTES": vectors * VECTOR_BYTES}
    return compiled(_multiply, _MULTIPLY, f"{item} {rows} {vectors} {is_lanewise}", **bound)


def _emit_run(
    item: int, outward: bool, builder: ir.IRBuilder, matrix: Code, dense: Code, count: Code
) -> None:
    _Tiles(item, builder).move(outward, matrix, dense, count)


def _emit_square(item: int, outward: bool, builder: ir.IRBuilder, *args: Code) -> None:
    """Up to a vector of adjacent rows, by as many columns. The dense side has room for a whole square."""
    matrix, column_offsets, first, last, rows, dense, width = args
    code = _Tiles(item, builder)
    lanes = [WORD(lane) for lane in range(code.lanes)]
    # Past the last column, that one is moved again.
    columns = [
        builder.add(matrix, code.entry(column_offsets, code.math("smin", builder.add(first, n), last)))
        for n in lanes
    ]
    lines = [code.offset(dense, lane, width) for lane in lanes]

    def move(count: Code | None) -> None:
        if outward:
            found = code.transposed([code.load(line, code.element) for line in lines])
            for column, vector in reversed(list(zip(columns, found, strict=True))):
                code.store(column, vector, count)
        else:
            for column in columns:
                code.prefetch(column, _AHEAD)
            found = code.transposed([code.load(column, code.element, count) for column in columns])
            for line, vector in zip(lines, found, strict=True):
                code.store(line, vector)

    code.whole_or_part(rows, move)


@numba.njit(inline="always")
def _adjacent(offsets: Any, first: int, count: int, lanes: int, item: int) -> int:
    """How many lie side by side from `first` on, up to one vector."""
    run = 1
    while run < lanes and first + run < count and offsets[first + run] == offsets[first] + run * item:
        run += 1
    return run


def _move_by_rows(
    matrix: int, row_offsets: Any, rows: int, offsets: Any, columns: int, dense: int, width: int
) -> None:
    first = 0
    while first < columns:
        run = _adjacent(offsets, first, columns, _LANES, _ITEM)
        start = matrix + offsets[first]
        for row in range(rows):
            _move_run((start + row_offsets[row], dense + row * width + first * _ITEM, run))
        first += run


def _move_by_columns(
    matrix: int, offsets: Any, rows: int, column_offsets: Any, columns: int, dense: int, width: int
) -> None:
    for column in range(0, columns, _LANES):
        first = 0
        while first < rows:
            run = _adjacent(offsets, first, rows, _LANES, _ITEM)
            square = dense + first * width + column * _ITEM
            _move_square((matrix + offsets[first], column_offsets, column, columns - 1, run, square, width))
            first += run


@cache
def mover(item: int, outward: bool, transposing: bool) -> int:
    """Copies between part of a matrix and a dense block. Transposing suits one whose rows are adjacent."""
    return compiled(
        _move_by_columns if transposing else _move_by_rows,
        _MOVE,
        f"{item} {outward}",
        _move_run=inlined(partial(_emit_run, item, outward)),
        _move_square=inlined(partial(_emit_square, item, outward)),
        _ITEM=item,
        _LANES=VECTOR_BYTES // item,
    )
