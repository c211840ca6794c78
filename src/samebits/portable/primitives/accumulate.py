"""Sums by index: behind scatters, embeddings' gradients, pooling, padding and interpolation."""

import math

import torch
from torch import Tensor

from samebits.portable.primitives import devices
from samebits.portable.primitives.checks import Unsupported, require_indices


def accumulate(
    target: Tensor,
    dim: int,
    places: Tensor,
    source: Tensor,
    origins: Tensor | None = None,
    weights: Tensor | None = None,
) -> Tensor:
    """Along `dim`, adds `weights[e] * source[origins[e]]` to `target[places[e]]`, one e after the other.

    Each term is one fused multiply-add in the target's dtype. The target is contiguous, and is returned.
    Origins default to e, and weights to one. `places` is one list, or one for each index before `dim`.
    """
    if target.dtype not in (torch.float32, torch.float64):
        raise Unsupported(f"on {target.dtype}")
    before, after, entries = target.shape[:dim], target.shape[dim + 1 :], places.shape[-1]
    expected = (*before, entries if origins is None else source.shape[dim], *after)
    if source.shape != expected or places.shape[:-1] not in ((), before):
        raise RuntimeError(f"expected a source of shape {list(expected)}, but got {list(source.shape)}")
    outer, inner = math.prod(before), math.prod(after)
    if outer * inner * entries:
        require_indices(places, target.shape[dim])
        if origins is not None:
            require_indices(origins, source.shape[dim])
        device = devices.shared_device(target, source, places, origins, weights)
        given = (source, target.dtype), (places, torch.int64), (origins, torch.int64), (weights, target.dtype)
        source, places, *optional = (None if t is None else t.to(dtype).contiguous() for t, dtype in given)  # type: ignore[assignment]
        run = devices.on(device, devices.kernels(device, "accumulation").accumulate)
        run(target.view(outer, -1, inner), source.view(outer, -1, inner), places.view(-1, entries), *optional)
    return target
