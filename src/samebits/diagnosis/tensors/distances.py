"""Distances and norms that neither overflow nor lose the low bits of large integers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAFE_SQUARES = 1e-25
"""Above this sum, the squares that underflow in float32 do not matter."""


def relative_error(a: NDArray[Any], b: NDArray[Any]) -> float:
    """The norm of the difference over that of `a`. Elements that are equal and not finite do not count."""
    with np.errstate(all="ignore"):
        return ratio(norm_of(distances(a.ravel(), b.ravel())), finite_norm(a.ravel()))


def distances(x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    """`|y - x|`. It is 0 between two NaN or equal infinities, and infinite between NaN and a number."""
    with np.errstate(all="ignore"):
        return distances_and_largest(x, y)[0]


def distances_and_largest(x: NDArray[Any], y: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """With the largest of them. In float32 where that holds both, and nothing overflows."""
    if _is_long(x) or _is_long(y):
        (head_x, tail_x), (head_y, tail_y) = _split(x), _split(y)
        found = (head_y - head_x) + (tail_y - tail_x)
    else:
        found = np.subtract(y, x, dtype=np.result_type(x, y, np.float32))
    found = np.abs(found, out=None if found.dtype.kind == "c" else found)
    if math.isfinite(largest := float(found.max(initial=0))):
        return found, largest
    wide = np.abs(np.subtract(y, x, dtype=np.result_type(x, y, np.float64)))
    found = np.where(np.isfinite(found), found, np.where(np.isnan(wide), math.inf, wide))
    found[(x == y) | (np.isnan(x) & np.isnan(y))] = 0
    return found, float(found.max())


def _is_long(x: NDArray[Any]) -> bool:
    return x.dtype.kind in "iu" and x.itemsize == 8


def _split(x: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any] | float]:
    """Two floats whose sum is exact: one float64 lacks the lowest 11 bits of a large integer."""
    if not _is_long(x):
        return x.astype(np.result_type(x, np.float64)), 0.0
    tail = x & x.dtype.type(2047)
    return (x - tail).astype(np.float64), tail.astype(np.float64)


def _inexact(x: NDArray[Any]) -> NDArray[Any]:
    return x.astype(np.result_type(x, np.float32), copy=False)


def norm_of(x: NDArray[Any]) -> float:
    # BLAS is the quickest on float32, but on float64 it starts threads that fight ours.
    squares = float(np.dot(x, x) if x.dtype == np.float32 else np.einsum("i,i", x, x.conj()).real)
    if _SAFE_SQUARES < squares < math.inf:
        return math.sqrt(squares)
    sizes = np.abs(x.astype(np.result_type(x, np.float64)))
    peak = float(sizes.max(initial=0))
    return peak * norm_of(sizes / peak) if 0 < peak < math.inf else peak


def finite_norm(x: NDArray[Any]) -> float:
    x = _inexact(x)
    return norm if math.isfinite(norm := norm_of(x)) else norm_of(x[np.isfinite(x)])


def ratio(difference: float, reference: float) -> float:
    return difference / (reference or difference) if 0 < difference < math.inf else difference
