"""Arithmetic on shapes and strides."""

from collections.abc import Sequence

Shape = tuple[int, ...]
LAST = (-1,)


def last(count: int) -> Shape:
    return tuple(range(-count, 0))


def sorted_dims(dims: int | Sequence[int] | None, rank: int) -> list[int]:
    """None and the empty list mean all."""
    given = [dims] if isinstance(dims, int) else list(dims or range(rank))
    if any(not -max(rank, 1) <= dim < max(rank, 1) for dim in given):
        raise IndexError(f"Dimension out of range: got {given} for a tensor of {rank} dimensions")
    found = sorted({dim % max(rank, 1) for dim in given})
    if len(found) < len(given):
        raise RuntimeError(f"a dimension appears multiple times in {given}")
    return found if rank else []


def varies(shape: Shape, over: Shape) -> bool:
    return any(shape[dim] != 1 for dim in over if -dim <= len(shape))


def broadcast(shapes: Sequence[Shape]) -> Shape:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and result[dim] not in (1, size):
                raise RuntimeError(
                    f"The size of tensor a ({result[dim]}) must match the size of tensor b ({size}) "
                    f"at non-singleton dimension {dim}"
                )
            result[dim] = result[dim] if size == 1 else size
    return tuple(result)


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """`order` lists the dimensions from the outermost in memory to the innermost."""
    strides, stride = [0] * len(shape), 1
    for dim in reversed(order or range(len(shape))):
        strides[dim], stride = stride, stride * max(shape[dim], 1)
    return tuple(strides)
