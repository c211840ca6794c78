"""Sums and running sums, whose order depends on the lengths of the summed dimensions alone."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from samebits.portable.arithmetic import CHUNK
from samebits.portable.arithmetic.values import Formula, Value, total
from samebits.portable.primitives.apply import apply, new
from samebits.portable.primitives.shapes import LAST, broadcast, last, sorted_dims


def unchanged(*values: Value) -> tuple[Value, ...]:
    return values


@cache
def _totalled(terms: Formula) -> Formula:
    def totals(*operands: Value) -> tuple[Value, ...]:
        return tuple(map(total, _several(terms(*operands))))

    return totals


def sums(terms: Formula, dims: Sequence[int], *operands: Any, dtype: torch.dtype = torch.float64) -> Any:
    """Sums each result of `terms` over ascending `dims`, which stay with size 1.

    Adjacent dimensions count as one. Of several such runs the last is summed first.
    """
    shape = operands[0].shape
    if len(operands) > 1:
        shape = broadcast([o.shape for o in operands if isinstance(o, Tensor)])
    start = stop = dims[-1] + 1 if dims else 0
    while start - 1 in dims:
        start -= 1
    earlier = dims[: len(dims) - (stop - start)]
    own = torch.float64 if earlier else dtype
    if math.prod(shape[start:stop]) <= CHUNK:
        found = apply(_totalled(terms), *operands, over=last(len(shape))[start:stop], dtype=own)
    else:
        rows = [_as_rows(o, shape, start, stop) if isinstance(o, Tensor) else o for o in operands]
        kept = (*shape[:start], *(1,) * (stop - start), *shape[stop:])
        found = tuple(tensor.view(kept) for tensor in _in_chunks(terms, rows, own))
        found = found[0] if len(found) == 1 else found
    return sums(unchanged, earlier, *_several(found), dtype=dtype) if earlier else found


def _several(found: Any) -> tuple[Any, ...]:
    return found if isinstance(found, tuple) else (found,)


def _as_rows(tensor: Tensor, shape: Sequence[int], start: int, stop: int) -> Tensor:
    """With the dimensions from `start` to `stop` as one, at the end."""
    own = (1,) * (len(shape) - tensor.ndim) + tensor.shape
    row = shape[start:stop] if math.prod(own[start:stop]) > 1 else own[start:stop]
    return tensor.expand(*own[:start], *row, *own[stop:]).flatten(start, stop - 1).movedim(start, -1)


def _in_chunks(terms: Formula, rows: Sequence[Any], dtype: torch.dtype) -> tuple[Tensor, ...]:
    length = max(row.shape[-1] for row in rows if isinstance(row, Tensor))

    def totals(start: int, stop: int, size: int) -> tuple[Tensor, ...]:
        def chunks(row: Tensor) -> Tensor:
            return row[..., None] if row.shape[-1] == 1 else row[..., start:stop].unflatten(-1, (-1, size))

        operands = (chunks(row) if isinstance(row, Tensor) else row for row in rows)
        return _several(apply(_totalled(terms), *operands, over=LAST, dtype=torch.float64))

    whole = length - length % CHUNK
    parts = totals(0, whole, CHUNK)
    if whole < length:
        rests = totals(whole, length, length - whole)
        parts = tuple(torch.cat(pair, -2) for pair in zip(parts, rests, strict=True))
    return _several(sums(unchanged, [parts[0].ndim - 2], *parts, dtype=dtype))


def scan(combine: Formula, tensor: Tensor, dim: int) -> Tensor:
    """In float64, by doubling: in round r, element i takes in element i - 2**r."""
    running: Tensor = apply(unchanged, tensor, out=[new(tensor, tensor.shape, torch.float64)])
    length = running.size(dim) if running.ndim else len(sorted_dims(dim, 0))
    spare, distance = torch.empty_like(running), 1
    while distance < length:
        rest = length - distance
        spare.narrow(dim, 0, distance).copy_(running.narrow(dim, 0, distance))
        earlier, later = running.narrow(dim, 0, rest), running.narrow(dim, distance, rest)
        apply(combine, earlier, later, out=[spare.narrow(dim, distance, rest)])
        running, spare, distance = spare, running, 2 * distance
    return running
