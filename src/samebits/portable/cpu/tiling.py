"""Chooses how to cut up a matrix product. Costs are estimates, in multiply-adds of one vector."""

from typing import NamedTuple

from samebits.portable.cpu import threads
from samebits.portable.cpu.compiling import target
from samebits.portable.cpu.tiles import VECTOR_BYTES
from samebits.portable.primitives.matrices import Axis, Matrix, length

_BLOCK_BYTES = 256 << 10
_PARALLEL_COST = 25_000


class Way(NamedTuple):
    cost: float
    """For one matrix of the batch, and one term."""
    vectors: int
    """In the width of a tile."""
    is_swapped: bool
    """Whether it computes the transpose, which has the same bits."""
    is_lanewise: bool
    """Whether the batch takes the place of a single column."""
    matrices: tuple[Matrix, Matrix, Matrix, Matrix]


def _has_wide_registers() -> bool:
    return "+avx512f" in target()[2]


def _run_length(axis: Axis, lanes: int) -> int:
    return max(min(axis[-1][0], lanes), 1) if axis and axis[-1][1] == 1 else 1


def moving(matrix: Matrix, lanes: int) -> tuple[float, bool]:
    """The cost of moving one vector to or from a dense block, and whether that is by transposing."""
    along_rows = 4 * min(lanes, length(matrix.columns)) / _run_length(matrix.columns, lanes)
    return min((along_rows, False), (10 * lanes / _run_length(matrix.rows, lanes), True))


def best_way(a: Matrix, b: Matrix, c: Matrix, bias: Matrix, item: int) -> Way:
    lanes = VECTOR_BYTES // item

    def way(vectors: int, penalty: float, is_swapped: bool, is_lanewise: bool, *matrices: Matrix) -> Way:
        a, b, c, bias = matrices
        rows, depth = length(a.rows), max(length(a.columns), 1)
        each = rows * penalty + moving(b, lanes)[0] + moving(c, lanes)[0] * rows / depth
        cost = -(-length(c.columns) // (vectors * lanes)) * vectors * each
        return Way(cost, vectors, is_swapped, is_lanewise, (a, b, c, bias))

    if not c.columns and a.is_interleaved:
        widened = (Matrix((), matrix.rows, matrix.batch) for matrix in (b, c, bias))
        return way(1, 2, False, True, a._replace(batch=()), *widened)
    # Narrower tiles load more for each multiply-add.
    penalties = {4: 1.0, 2: 1.1, 1: 1.6} if _has_wide_registers() else {1: 1.0}
    orders = (a, b, c, bias), tuple(matrix.transposed() for matrix in (b, a, c, bias))
    return min(
        way(*tile, bool(swaps), False, *order)
        for swaps, order in enumerate(orders)
        for tile in penalties.items()
    )


def is_worth_threads(way: Way) -> bool:
    a, _, c, _ = way.matrices
    return length(c.batch) * length(a.columns) * way.cost >= _PARALLEL_COST


def blocks(way: Way, item: int) -> tuple[int, int, int]:
    """A tile's rows, and a task's rows and columns: all threads end together, and little is packed twice."""
    c, width, workers = way.matrices[2], way.vectors * VECTOR_BYTES, threads.available()
    tiles = -(-length(c.rows) // (8 if way.vectors < 4 and _has_wide_registers() else 6))
    tile_rows, panels = -(-length(c.rows) // tiles), -(-length(c.columns) * item // width)
    # With few rows, reading B is all the work, and it had best be read in the order in which it lies.
    is_streamed = tiles <= 2 and moving(way.matrices[1], VECTOR_BYTES // item)[1]
    most = tiles if is_streamed else _BLOCK_BYTES // (tile_rows * width)

    def cost(block: tuple[int, int]) -> float:
        down, across = block
        tasks = length(c.batch) * -(-tiles // down) * -(-panels // across)
        return -(-tasks // workers) * (down * tile_rows * (across + 0.1) + 12 * across)

    rounds = (-(-tiles // (limit * workers)) for limit in (-(-most // 4), most))
    heights = {-(-tiles // parts) for parts in (1, 2, 4, workers, *(count * workers for count in rounds))}
    shapes = [(down, -(-panels // parts)) for down in heights if down <= most for parts in (1, 2, workers)]
    down, across = min(((down, min(across, most // down)) for down, across in shapes), key=cost)
    return tile_rows, down * tile_rows, across * width // item
