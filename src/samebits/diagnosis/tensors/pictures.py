"""Recognises tensors that are images, and shows how two differ.

The shape alone does not tell: logits look like a grey image, and so do hidden states. What tells is that
neighbours are alike in both directions. Noise passes only in a layout and a range that little else has.
"""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samebits.diagnosis.tensors.arrays import Array
from samebits.diagnosis.tensors.distances import distances
from samebits.diagnosis.tensors.gaps import distance_norm
from samebits.report.result import Picture

_SIDE = 384
_SHORTEST_SIDE = 16
_WIDEST_ASPECT = 8
_ROUGHEST = 0.7
"""The distance between neighbours over that from the mean: 1 or more in noise, under 0.5 in a photograph."""
_RANGES = (0.0, 1.0), (-1.0, 1.0), (0.0, 255.0)
_INTEGER_RANGES = {"uint8": (0.0, 255.0), "uint16": (0.0, 65535.0)}


def compare_pictures(name: str, a: Array, b: Array) -> tuple[float, Picture] | None:
    """The PSNR in dB, and the pair that differs most. None if the tensors do not look like images."""
    if a.stored.shape != b.stored.shape or not all(s.is_float or s.dtype in _INTEGER_RANGES for s in (a, b)):
        return None
    one, other = _as_batch(a), _as_batch(b)
    if not (one and other and any(_looks_like_images(side, a.stored.ndim) for side in (one, other))):
        return None
    norms = [distance_norm(one.part(index), other.part(index)) for index in range(len(one.stored))]
    worst = int(np.argmax(norms))
    label = f"{name}[{worst}]" if len(norms) > 1 else name
    return _decibels(math.hypot(*norms), one), draw(label, one.part(worst), other.part(worst))


def psnr(a: Array, b: Array) -> float:
    return _decibels(distance_norm(a, b), a)


def draw(name: str, a: Array, b: Array) -> Picture:
    """Of two HWC images. Large ones are shrunk, in such a way that a single differing pixel still shows."""
    height, width, _ = a.stored.shape
    step = math.ceil(max(height, width) / _SIDE)
    stripes = (np.s_[top : top + step] for top in range(0, height, step))
    columns = [distances(a.part(rows).numbers(), b.part(rows).numbers()).max((0, 2)) for rows in stripes]
    difference = np.maximum.reduceat(columns, range(0, width, step), axis=1)[..., None]
    low, high = _range(a)
    largest = float(difference[np.isfinite(difference)].max(initial=0)) or high - low
    shown_a, shown_b = (_png(side.part(np.s_[::step, ::step]).numbers(), low, high) for side in (a, b))
    return Picture(name, shown_a, shown_b, _png(difference, 0, largest), (high - low) / largest)


def _as_batch(array: Array) -> Array | None:
    """As NHWC."""
    stored = array.stored
    if stored.ndim == 2:
        stored = stored[..., None]
    if stored.ndim == 3:
        stored = stored[None]
    if stored.ndim != 4 or not stored.size:
        return None
    for batch in stored, stored.transpose(0, 2, 3, 1):
        shorter, longer = sorted(batch.shape[1:3])
        if batch.shape[3] in (1, 3, 4) and shorter >= max(_SHORTEST_SIDE, longer / _WIDEST_ASPECT):
            return Array(array.dtype, batch)
    return None


def _looks_like_images(batch: Array, dimensions: int) -> bool:
    _, height, width, channels = batch.stored.shape
    top, left = max(0, height - _SIDE) // 2, max(0, width - _SIDE) // 2
    middle = batch.part(np.s_[:4, top : top + _SIDE, left : left + _SIDE]).numbers()
    with np.errstate(all="ignore"):
        pixels = np.where(np.isfinite(middle), middle, 0).astype(np.float64)
        spread = np.abs(pixels - pixels.mean((1, 2), keepdims=True)).mean()
        if all(np.abs(np.diff(pixels, axis=axis)).mean() < _ROUGHEST * spread for axis in (1, 2)):
            return True
    low, high = _range(batch)
    # Filters have this layout too, but stay near zero.
    if (low, high) not in (*_RANGES, *_INTEGER_RANGES.values()) or np.abs(pixels).max() < high / 4:
        return False
    return channels in (1, 3) if dimensions == 4 else channels == 3 and low == 0


def _range(images: Array) -> tuple[float, float]:
    """The values of black and white."""
    if images.dtype in _INTEGER_RANGES:
        return _INTEGER_RANGES[images.dtype]
    thinned = images.part(tuple(np.s_[:: math.ceil(size / 128)] for size in images.stored.shape)).numbers()
    finite = thinned[np.isfinite(thinned)]
    least, most = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    for low, high in _RANGES:
        slack = (high - low) / 20  # A decoder's output overshoots before it is clamped.
        if low - slack <= least and most <= high + slack and (high == 1 or most > high / 8):
            return low, high
    return least, most if most > least else least + abs(least)


def _decibels(norm: float, reference: Array) -> float:
    low, high = _range(reference)
    full_scale = (high - low) * math.sqrt(reference.stored.size)
    return 20 * math.log10(max(1.0, full_scale / norm)) if norm else math.inf


def _png(pixels: NDArray[Any], low: float, high: float) -> bytes:
    from PIL import Image

    with np.errstate(all="ignore"):
        scaled = np.nan_to_num((pixels.astype(np.float64) - low) / (high - low)).clip(0, 1)
    levels = np.rint(scaled * 255).astype(np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels).save(encoded, "PNG")
    return encoded.getvalue()
