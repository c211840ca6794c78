"""Grades an op's error against its result in float64.

The op is run once more on inputs that were moved by a rounding error. How far that moves the result is its
sensitivity, which stands in for the condition number of any op without a formula for each.
"""

import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samebits.probe.float64.bounds import Floats, bounds_for, floor_of, is_only_scaled, is_too_narrow
from samebits.recording.events import Audit

Wide = NDArray[np.float64]
Reference = Callable[[Callable[[Wide], Wide]], Sequence[NDArray[Any] | None]]
"""Runs the op in float64, with the given function applied to each floating-point input first."""

_MAX_ELEMENTS = 1 << 28
_EVERY_CALL_SECONDS = 20
_TRIALS = 4


class Graded(NamedTuple):
    audit: Audit
    output: int
    """The one that is worst."""
    expected: Wide


class Grader:
    def __init__(self) -> None:
        self._noise = np.random.default_rng(0)
        self._seconds = 0.0
        self._seen: set[Hashable] = set()

    def wants(self, name: str, sizes: Sequence[int]) -> bool:
        """After a while, only ops of a new name or size are worth the time."""
        key = name, *sizes
        is_new = key not in self._seen
        self._seen.add(key)
        return sum(sizes) <= _MAX_ELEMENTS and (is_new or self._seconds < _EVERY_CALL_SECONDS)

    def grade(
        self,
        name: str,
        pointwise: bool,
        inputs: Sequence[Floats],
        outputs: Sequence[Floats | None],
        reference: Reference,
    ) -> Graded | None:
        """None if there is nothing to compare. Outputs that are not floating-point are given as None."""
        if not inputs:
            return None
        with self._timed(), np.errstate(all="ignore"):
            floor = floor_of(name, inputs)
            errors = {
                index: _Error(output, exact, floor)
                for index, (output, exact) in enumerate(
                    zip(outputs, reference(lambda wide: wide), strict=False)
                )
                if output and exact is not None and output.values.shape == exact.shape and exact.size
            }
            if not errors:
                return None
            results = [error.result for error in errors.values()]
            narrowest = max((*inputs, *results), key=lambda tensor: tensor.unit)
            bounds = bounds_for(name, pointwise, narrowest.unit, inputs, results)
            for _ in range(_TRIALS):  # One trial can move a small result very little by luck.
                moved = reference(lambda wide: self._nudged(wide, 2 * narrowest.unit))
                for index, error in errors.items():
                    error.add_trial(moved[index], 2 * narrowest.unit)
                index, worst = max(errors.items(), key=lambda entry: entry[1].excess)
                if (grade := bounds.grade(worst.excess, worst.result)) == "rounding":
                    break
            if grade == "reduced-precision" and is_only_scaled(worst.result, worst.exact, bounds):
                grade = "defect"
            elif grade == "defect" and is_too_narrow(name, narrowest.dtype, worst.result):
                grade = "reduced-precision"
            gain = max(error.gain for error in errors.values())
            return Graded(
                Audit(grade, narrowest.dtype, worst.relative, worst.excess, bounds.worst, gain),
                index,
                worst.exact,
            )

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self._seconds += time.perf_counter() - began

    def _nudged(self, wide: Wide, by: float) -> Wide:
        upward = self._noise.integers(2, size=wide.shape, dtype=bool)
        return np.asarray(wide * np.where(upward, 1 + by, 1 - by))


def _norms(values: NDArray[Any]) -> tuple[float, float]:
    """The root mean square, and the largest element, which shows a fault in only a few."""
    flat = values.ravel()
    return math.sqrt(np.einsum("i,i", flat, flat) / flat.size), float(max(-flat.min(), flat.max()))


class _Error:
    """Of one output."""

    def __init__(self, result: Floats, exact: Wide, floor: float) -> None:
        difference = result.values - exact
        self._error = _norms(difference)
        if not math.isfinite(self._error[0]):  # What is beyond the dtype's range cannot be asked of it.
            fits = np.abs(exact) < result.limits.max
            self._error = _norms(np.where(fits, np.where(np.isnan(difference), math.inf, difference), 0))
            exact = np.where(fits, exact, 0)
        self.result, self.exact, self._size = result, exact, _norms(exact)
        self._floor = floor + float(result.limits.tiny) / result.unit
        self._sensitivity = 0.0, 0.0

    def add_trial(self, moved: Any, by: float) -> None:
        rms, largest = _norms(change := moved - self.exact)
        if not math.isfinite(rms):
            rms, largest = _norms(np.nan_to_num(change, posinf=0, neginf=0))
        self._sensitivity = max(self._sensitivity[0], rms / by), max(self._sensitivity[1], largest / by)

    @property
    def excess(self) -> float:
        parts = zip(self._error, self._size, self._sensitivity, strict=True)
        return max(error / (size + sensitivity + self._floor) for error, size, sensitivity in parts)

    @property
    def relative(self) -> float:
        return self._error[0] / (self._size[0] or 1)

    @property
    def gain(self) -> float:
        return self._sensitivity[0] / self._size[0] if self._size[0] else math.inf
