"""Measures a differing outcome by the values that show a wrong scale: gradients, updates or the outcome."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from samebits.diagnosis.contrast import sizes
from samebits.diagnosis.matching import Difference
from samebits.diagnosis.op_values import sample_gap
from samebits.probe.oplog import GRADIENTS_CALL
from samebits.recording.digest import UNITS, floats
from samebits.recording.events import Outcome
from samebits.recording.reader import Process, Recording
from samebits.report.wording import size

OUTCOME_VALUES = "values"
"""The `subject` of an outcome that is not a step."""
_ROUNDING_LIMIT = 1e-3
_ROUNDING_LIMIT_IN_UNITS = 16
_WEIGHTS_LIMIT_IN_UNITS = 64
_NOISE_FLOOR = 1e-4
_MIN_RATIO_SAMPLES = 3
_RATIO_TOLERANCE = 2e-3
_MIN_RATIO_SHARE = 0.9


class Magnitude(NamedTuple):
    subject: str
    """What was measured, as a plural noun phrase."""
    relative_error: float
    rounding_limit: float
    """The largest `relative_error` that counts as rounding in the outcome's dtype."""
    ratio: float | None = None
    """Side B's values over side A's, if that is a constant other than 1."""

    @property
    def is_rounding_sized(self) -> bool:
        return self.ratio is None and self.relative_error <= self.rounding_limit

    def describe(self) -> str:
        if self.ratio is not None:
            return f"The {self.subject} are {self.ratio:#.3g} times as large on side B."
        return f"The {self.subject} differ by a relative error of {size(self.relative_error)}."


def measure_magnitude(recordings: tuple[Recording, Recording], difference: Difference) -> Magnitude | None:
    """Returns None if the recordings hold no comparable floating-point values."""
    a, b = difference.a, difference.b
    if not (a and b):
        return None
    units = [UNITS.get(part.dtype, 0.0) for part in (*a.parts, *b.parts)]
    limit = max(_ROUNDING_LIMIT, _ROUNDING_LIMIT_IN_UNITS * max(units, default=0.0))
    if not a.is_change:
        if (error := sizes.relative_gap(difference)) is None:
            return None
        ratio = _find_ratio(_pair_values(a.sample, b.sample), limit) if error > limit else None
        return Magnitude(OUTCOME_VALUES, error, limit, ratio)
    processes = recordings[0].processes[difference.role], recordings[1].processes[difference.role_in_b]
    if not a.step and (pairs := _pair_values(*map(_get_first_gradients, processes))):
        # A gradient that is pure rounding noise, as that of a bias before a norm is, is negligibly small.
        floor = _NOISE_FLOOR * max(abs(x) for x, _ in pairs)
        if error := sample_gap([x for x, _ in pairs], [y for _, y in pairs]):
            ratio = _find_ratio([pair for pair in pairs if max(map(abs, pair)) > floor], limit)
            return Magnitude("sampled gradients of step 0", error, limit, ratio)
    updates = _pair_values(_get_update(processes[0], a), _get_update(processes[1], b))
    if error := _get_median_error(updates):
        return Magnitude(f"sampled updates of step {a.step}", error, limit, _find_ratio(updates, limit))
    # A wrong update is small against the weights, so their limit is tighter.
    weights_limit = _WEIGHTS_LIMIT_IN_UNITS * (max(units, default=0.0) or UNITS["float32"])
    if error := _get_median_error(_pair_values(a.sample, b.sample)):
        return Magnitude(f"sampled weights of step {a.step}", error, weights_limit)
    error = sizes.relative_gap(difference)
    return Magnitude(f"weights of step {a.step}", error, weights_limit) if error else None


def _get_median_error(pairs: list[tuple[float, float]]) -> float:
    """Of the values that differ. Adam turns a gradient of pure noise into a full step: an outlier."""
    errors = [abs(y - x) / max(abs(x), abs(y)) for x, y in pairs if x != y]
    return statistics.median_low(errors) if errors else 0.0


def _pair_values(a: Sequence[float], b: Sequence[float]) -> list[tuple[float, float]]:
    pairs: Iterable[tuple[float, float]] = zip(a, b, strict=True) if len(a) == len(b) else ()
    return [(x, y) for x, y in pairs if (x or y) and math.isfinite(x) and math.isfinite(y)]


def _find_ratio(pairs: list[tuple[float, float]], rounding_limit: float) -> float | None:
    ratios = [y / x if x else math.inf for x, y in pairs]
    if len(ratios) < _MIN_RATIO_SAMPLES:
        return None
    median, tolerance = statistics.median_low(ratios), max(_RATIO_TOLERANCE, rounding_limit)
    agreeing_count = sum(math.isclose(ratio, median, rel_tol=tolerance) for ratio in ratios)
    is_constant = math.isfinite(median) and agreeing_count >= _MIN_RATIO_SHARE * len(ratios)
    return median if is_constant and abs(median - 1) > 2 * tolerance else None


def _get_first_gradients(process: Process) -> list[float]:
    parts = next((call.inputs for call in process.calls if call.name == GRADIENTS_CALL), [])
    return [value for part in parts for value in floats(part.sample, part.dtype)]


def _get_update(process: Process, outcome: Outcome) -> list[float]:
    """Subtracts the same optimizer's previous sample from that of `outcome`."""
    layout = [(part.name, part.shape) for part in outcome.parts]
    for previous in reversed(process.outcomes):
        if (previous.kind, previous.name, previous.site) == (outcome.kind, outcome.name, outcome.site) and (
            previous.step < outcome.step
            and len(previous.sample) == len(outcome.sample)
            and [(part.name, part.shape) for part in previous.parts] == layout
        ):
            return [after - before for before, after in zip(previous.sample, outcome.sample, strict=True)]
    return []
