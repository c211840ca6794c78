"""Ops that pick by size. Of equal values the earliest comes first, and an extreme of zero is plus zero."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.portable.internals import natively
from samebits.portable.primitives.checks import require
from samebits.portable.registry import kernel

aten = torch.ops.aten
Picked = tuple[Tensor, Tensor]


@kernel(integers=True)
def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Any:
    return natively(aten.sort.stable, x, stable=True, dim=dim, descending=descending)


@kernel(integers=True)
def topk(x: Tensor, count: int, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> Any:
    if not x.ndim or not 0 < count <= x.size(dim):
        return NotImplemented
    values, indices = natively(aten.topk.default, x, min(count + 1, x.size(dim)), dim, largest, True)
    first, second = (values.narrow(dim, start, values.size(dim) - 1) for start in (0, 1))
    if not (first > second if largest else first < second).all():  # Without ties there is only one answer.
        values, indices = _best_with_ties(x, values.narrow(dim, count - 1, 1), count, dim, largest)
    return tuple(found.narrow(dim, 0, count).contiguous() for found in (values, indices))


def _best_with_ties(x: Tensor, last: Tensor, count: int, dim: int, largest: bool) -> Any:
    """Sorts only what is better than the last of the best, and the earliest of its equals."""
    if x.isnan().any():
        return sort(x, dim, largest)
    is_better, is_equal = x > last if largest else x < last, x == last
    is_taken = is_better | (is_equal & (is_equal.cumsum(dim) <= count - is_better.sum(dim, keepdim=True)))
    lines = is_taken.movedim(dim, -1)
    places = lines.nonzero()[:, -1].view(*lines.shape[:-1], count).movedim(-1, dim)
    values, order = sort(x.gather(dim, places), dim, largest)
    return values, places.gather(dim, order)


def _ranked(x: Tensor, dim: int, keepdim: bool, rank: Any) -> Picked:
    """`rank` finds the place to pick from the sorted values."""
    values, indices = sort(torch.atleast_1d(x), dim)
    require(values.size(dim) > 0, f"Expected reduction dim {dim} to have non-zero size")
    place = rank(values)
    picked = values.gather(dim, place), indices.gather(dim, place)
    return picked if keepdim and x.ndim else (picked[0].squeeze(dim), picked[1].squeeze(dim))


@kernel(integers=True)
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Picked:
    require(1 <= k <= torch.atleast_1d(x).size(dim), f"kthvalue(): k is out of range for dimension {dim}")
    return _ranked(x, dim, keepdim, lambda values: torch.full_like(values.narrow(dim, 0, 1).long(), k - 1))


def _median(skips_nan: bool, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return _median(skips_nan, x.flatten(), 0)[0] if x.numel() else NotImplemented

    def middle(values: Tensor) -> Tensor:
        numbers = (values == values).sum(dim, keepdim=True)
        place = (numbers - 1).clamp(min=0) // 2
        return place if skips_nan else place.where(numbers == values.size(dim), numbers)

    return _ranked(x, dim, keepdim, middle)


kernel("median", integers=True)(partial(_median, False))
kernel("nanmedian", integers=True)(partial(_median, True))


@kernel(integers=True)
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """The smallest of the commonest values, at its last place, as in PyTorch."""

    def end_of_longest_run(values: Tensor) -> Tensor:
        line = values.movedim(dim, -1)
        places = torch.arange(line.shape[-1], device=x.device)
        starts = places.where(line != line.roll(1, -1), 0).cummax(-1).values
        return (places - starts).argmax(-1, keepdim=True).movedim(-1, dim)

    return _ranked(x, dim, keepdim, end_of_longest_run)


def _extreme(operator: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Which zero a vector instruction keeps depends on the CPU. Adding zero makes it plus zero."""
    found = natively(operator, x, *args, **kwargs)
    return tuple(part.add_(0) for part in found) if isinstance(found, tuple) else found.add_(0)


def _overall(operator: Any, x: Tensor, *along: Any) -> Any:
    return NotImplemented if along else _extreme(operator, x)


for _name in ("amax", "amin", "aminmax"):
    kernel(_name)(partial(_extreme, getattr(aten, _name).default))
for _name in ("max", "min"):
    kernel(_name)(partial(_overall, getattr(aten, _name).default))
