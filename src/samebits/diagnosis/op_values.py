"""Compares what two ops returned, with as many of their values as the recordings kept."""

import math
from typing import Any

from numpy.typing import NDArray

from samebits.diagnosis.tensors.arrays import from_bytes
from samebits.diagnosis.tensors.distances import relative_error
from samebits.recording.digest import EXCERPT_VALUES, excerpt, floats
from samebits.recording.events import Values
from samebits.recording.reader import Executed

Overlap = tuple[NDArray[Any], NDArray[Any]]


def overlap(a: Values, b: Values) -> Overlap | None:
    """The elements that both have. Of a smaller batch or a shorter sequence, those are the first."""
    one, other = from_bytes(a.data, a.dtype, a.shape), from_bytes(b.data, b.dtype, b.shape)
    if one is None or other is None:
        return None
    x, y = one.numbers(), other.numbers()
    if math.prod(a.shape) == math.prod(b.shape):
        if x.size != y.size:
            x, y = (_excerpt(side) if side.size > min(x.size, y.size) else side for side in (x, y))
        return (x.ravel(), y.ravel()) if x.size == y.size else None
    if x.shape == a.shape and y.shape == b.shape and x.ndim == y.ndim:
        common = tuple(map(slice, map(min, x.shape, y.shape)))
        return x[common], y[common]
    head = min(x.size, y.size, EXCERPT_VALUES)
    return x.ravel()[:head], y.ravel()[:head]


def _excerpt(whole: NDArray[Any]) -> NDArray[Any]:
    picked = from_bytes(excerpt(memoryview(whole.tobytes()), whole.itemsize), whole.dtype.name)
    assert picked
    return picked.stored


def overlaps(a: Executed, b: Executed) -> list[Overlap]:
    """For each output. Two different ops have only their first in common."""
    if not (a.op.detail and b.op.detail):
        return []
    outputs = list(zip(a.op.detail.outputs, b.op.detail.outputs, strict=False))
    return [found for pair in outputs[: None if a.place.op == b.place.op else 1] if (found := overlap(*pair))]


def is_same_size(a: Executed, b: Executed) -> bool:
    return a.place.shape == b.place.shape or math.prod(a.place.shape) == math.prod(b.place.shape)


def gap_between(a: Executed, b: Executed) -> float:
    """The relative error of the first output that differs. From samples it is rough, and may be 0."""
    if a.op.digest == b.op.digest:
        return 0.0
    if found := overlaps(a, b):
        return next(filter(None, (relative_error(*pair) for pair in found)), 0.0)
    x, y = floats(a.op.sample, a.place.dtype), floats(b.op.sample, b.place.dtype)
    if not (x and y):
        return float(is_same_size(a, b) and a.op.sample != b.op.sample)
    return sample_gap(x, y) if is_same_size(a, b) else sample_gap(x[:1], y[:1])


def sample_gap(a: list[float], b: list[float]) -> float:
    """Like `relative_error`, and far quicker on a handful of values."""
    distance = math.hypot(*(y - x for x, y in zip(a, b, strict=False) if x != y and (x == x or y == y)))
    size = math.hypot(*filter(math.isfinite, a))
    return (distance and distance / (size or distance)) if math.isfinite(distance) else math.inf
