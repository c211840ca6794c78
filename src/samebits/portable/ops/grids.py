"""`grid_sample`: each result is a weighted sum of the pixels around its position."""

import itertools
import math
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from samebits.portable.ops.resampling import CUBIC, LINEAR, neighbours
from samebits.portable.primitives.checks import require
from samebits.portable.registry import composite, widened

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _brought_inside(position: Tensor, size: int, padding: int, aligns_corners: bool) -> Tensor:
    if padding == _REFLECTION and size > 1:
        low, span = (0, size - 1) if aligns_corners else (-0.5, size)
        position = span - ((position - low) % (2 * span) - span).abs() + low
    return position if padding == _ZEROS else torch.nn.functional.hardtanh(position, 0, size - 1)


def _taps(
    coordinate: Tensor, size: int, mode: int, padding: int, aligns_corners: bool
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Along one dimension: indices and weights, which are zero outside, and what lies inside."""
    position = (coordinate + 1) / 2 * (size - 1) if aligns_corners else ((coordinate + 1) * size - 1) / 2
    position = position if mode == _BICUBIC else _brought_inside(position, size, padding, aligns_corners)
    base = (position.round() if mode == _NEAREST else position.floor()).detach()
    fraction, taps = position - base, []
    around = [(0, fraction * 0 + 1)] if mode == _NEAREST else neighbours(CUBIC if mode else LINEAR, fraction)
    for offset, weight in around:
        index = base + offset
        index = _brought_inside(index, size, padding, aligns_corners) if mode == _BICUBIC else index
        is_inside = (index >= 0) & (index < size)
        taps.append((index.where(is_inside, 0).long(), weight.where(is_inside, 0), is_inside))
    return taps


@composite("grid_sampler")
@widened
def _sample_grid(x: Tensor, grid: Tensor, *options: Any) -> Any:
    sizes = x.shape[2:]
    fits = grid.ndim == x.ndim and grid.shape[-1] == len(sizes) and len(grid) == len(x)
    require(fits, f"a grid of shape {list(grid.shape)} does not fit an input of {list(x.shape)}")
    # Positions in float32 would cost the result several bits.
    coordinates = grid.flatten(1, -2).double().unbind(-1)[::-1]
    pixels, terms = x.flatten(2), []
    for corner in itertools.product(*(_taps(*dim, *options) for dim in zip(coordinates, sizes, strict=True))):
        indices, weights, are_inside = zip(*corner, strict=True)
        index = reduce(torch.add, (along * math.prod(sizes[n + 1 :]) for n, along in enumerate(indices)))
        picked = pixels.gather(2, index[:, None].expand(-1, x.shape[1], -1))
        # A weight of zero does not cancel a NaN or an infinity.
        picked = picked.where(reduce(torch.logical_and, are_inside)[:, None] | picked.isfinite(), 0)
        terms.append(picked * reduce(torch.mul, weights).to(x.dtype)[:, None])
    return sum(terms[1:], terms[0]).view(*x.shape[:2], *grid.shape[1:-1])
