"""Measures how far apart two tensors are."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samebits.diagnosis.tensors.arrays import Array, bits_of, spacing, widened
from samebits.diagnosis.tensors.chunks import chunks_of, map_chunks
from samebits.diagnosis.tensors.distances import (
    distances,
    distances_and_largest,
    finite_norm,
    norm_of,
    ratio,
)
from samebits.report.result import Gap

_ULP_SAMPLES = 1 << 10


class Tolerance(NamedTuple):
    """Allows `|b - a| <= atol + rtol * |a|`."""

    rtol: float
    atol: float


def distance_norm(a: Array, b: Array) -> float:
    return math.hypot(
        *map_chunks(list(chunks_of(a, b)), lambda x, y: norm_of(distances(widened(x), widened(y))))
    )


class _Tally(NamedTuple):
    """What one chunk adds to a gap."""

    differing: int
    outside: int
    largest: float = 0.0
    difference: float = 0.0
    reference: float = 0.0
    sample: tuple[NDArray[Any], NDArray[Any]] | None = None
    """Some of the elements that differ: as A stores them, and their distances."""


def measure(name: str, a: Array, b: Array, tolerance: Tolerance | None = None) -> Gap | None:
    """None if they have the same dtype, shape and bits."""
    if a.stored.shape != b.stored.shape:
        return Gap(name=name, outside=1, mismatch=f"shape {a.stored.shape} against {b.stored.shape}")
    gap = Gap(name=name, size=a.stored.size)
    if a.dtype != b.dtype:
        gap.mismatch, gap.outside = f"{a.dtype} against {b.dtype}", int(tolerance is None)
        if not (a.is_numeric and b.is_numeric):
            return Gap(name=name, outside=1, mismatch=gap.mismatch)
    chunks = list(chunks_of(a, b))
    samples = max(16, _ULP_SAMPLES // (len(chunks) or 1))
    tallies = map_chunks(chunks, lambda x, y: _tally(x, y, tolerance, samples))
    found = [tally for tally in tallies if tally]
    if not (found or gap.mismatch):
        return None
    gap.differing = sum(tally.differing for tally in found)
    gap.outside = sum(tally.outside for tally in found) or gap.outside
    if a.is_numeric:
        # Put off until now, because equal tensors do not need it.
        equal = [chunk for chunk, tally in zip(chunks, tallies, strict=True) if found and not tally]
        norms = map_chunks(equal, lambda x, _: finite_norm(widened(x)))
        reference = math.hypot(*norms, *(tally.reference for tally in found))
        gap.relative_error = ratio(math.hypot(*(tally.difference for tally in found)), reference)
        gap.largest = max((tally.largest for tally in found), default=0.0)
        gap.ulps = _median_ulps(a.dtype, found) if found and a.is_float else None
    return gap


def _tally(a: Array, b: Array, tolerance: Tolerance | None, samples: int) -> _Tally | None:
    # A long double is padded with arbitrary bytes.
    by_value = a.dtype != b.dtype or a.stored.dtype.char in "gG"
    differs = distances(widened(a), widened(b)) > 0 if by_value else bits_of(a) != bits_of(b)
    differing = int(np.count_nonzero(differs))
    if not (differing and a.is_numeric):
        return _Tally(differing, differing) if differing else None
    x, y = widened(a), widened(b)
    distance, largest = distances_and_largest(x, y)
    outside = differing if tolerance is None else _outside(x, distance, largest, tolerance)
    step = differing // samples | 1  # Odd, so that it does not keep to a few columns.
    picked = differs[::step].nonzero()[0] * step
    picked = picked if picked.size else differs.nonzero()[0][::step]
    sample = a.stored[picked], distance[picked]
    return _Tally(differing, outside, largest, norm_of(distance), finite_norm(x), sample)


def _outside(x: NDArray[Any], distance: NDArray[Any], largest: float, tolerance: Tolerance) -> int:
    if largest <= tolerance.atol and largest < math.inf:
        return 0
    allowed = np.abs(x.astype(np.result_type(x, distance), copy=False))
    allowed *= min(tolerance.rtol, float(np.finfo(allowed.dtype).max))
    allowed += tolerance.atol
    # Where A is not finite, `allowed` is not either.
    outside = distance > allowed if largest < math.inf else (distance > allowed) | np.isinf(distance)
    return int(np.count_nonzero(outside))


def _median_ulps(dtype: str, tallies: list[_Tally]) -> float:
    samples = [(*tally.sample, tally.differing) for tally in tallies if tally.sample]
    stored, distance, differing = zip(*samples, strict=True)
    sizes = [len(part) for part in stored]
    with np.errstate(all="ignore"):
        far = np.concatenate(distance).astype(np.float64)
        ulps = np.where(np.isinf(far) | (far == 0), far, far / spacing(Array(dtype, np.concatenate(stored))))
    # A sampled element stands for as many as differ around it.
    order = np.argsort(ulps)
    weight = np.repeat(np.divide(differing, sizes), sizes)[order].cumsum()
    return float(ulps[order[weight.searchsorted(weight[-1] / 2)]])
