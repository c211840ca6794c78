"""Distances between points, and cross products."""

import math
from typing import Any

import torch
from torch import Tensor

from samebits.portable.primitives.checks import require, require_one_dtype
from samebits.portable.registry import composite, kernel, widened


@composite()
@widened
def cdist(a: Tensor, b: Tensor, order: float = 2, mode: int | None = None) -> Any:
    """PyTorch takes a matrix product only for many points. In float64 that is accurate for any number."""
    are_matrices = min(a.ndim, b.ndim) > 1 and a.shape[-1] == b.shape[-1]
    require(are_matrices and order >= 0, "cdist needs matrices of one width, and p >= 0")
    if order == 2 and mode != 2 and a.dtype is torch.float32:
        a, b = a.double(), b.double()
        squares = a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :]
        is_infinite = squares == math.inf
        gaps = (squares - 2 * (a @ b.mT)).masked_fill(is_infinite, math.inf)
        is_noise = (gaps <= squares * 1e-14) & ~is_infinite
        return gaps.masked_fill(is_noise, 1).sqrt().masked_fill(is_noise, 0).float()
    return torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], order, -1)


@composite()
def pdist(x: Tensor, order: float = 2) -> Tensor:
    require(x.ndim == 2 and order >= 0, "pdist needs a matrix, and p >= 0")
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    distances: Tensor = torch.linalg.vector_norm(x[first] - x[second], order, -1)
    return distances


@kernel()
@widened
def linalg_cross(a: Tensor, b: Tensor, *, dim: int = -1) -> Tensor:
    require_one_dtype(a, b)
    require(a.ndim == b.ndim and a.size(dim) == b.size(dim) == 3, f"linalg.cross needs length 3 along {dim}")
    wide_a, wide_b = a.double(), b.double()
    return (wide_a * wide_b.roll(-1, dim) - wide_a.roll(-1, dim) * wide_b).roll(-1, dim).to(a.dtype)
