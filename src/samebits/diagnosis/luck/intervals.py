"""Intervals from a handful of runs, and what they say about a gap.

Student's t assumes a bell curve, and metrics are often skewed or take few values. Each interval here is
therefore t's, widened where simulation shows that it would claim too much.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samebits.errors import SamebitsError
from samebits.report.luck import MOST_SEEDS, Contrast, Interval
from samebits.report.result import Verdict

try:
    from scipy import stats  # type: ignore[import-untyped]
except ImportError:
    raise SamebitsError("spread needs SciPy, the extra samebits[spread]: pip install scipy") from None

_LEVEL = 0.95
_PUBLISHED_LEVEL = 0.98
"""A few runs rarely show a long tail. At 95%, skewed metrics gave up to 9% false alarms with five seeds."""
_POWER = 0.8
_SUBSETS = 4095


def deviation(values: Sequence[float]) -> float:
    """Exact, so equal values give 0 and huge ones do not overflow."""
    return statistics.stdev(map(float, values))


def of_mean(values: Sequence[float]) -> Interval:
    mean = float(np.mean(values))
    reach = float(_t(len(values), _LEVEL)) * deviation(values) / math.sqrt(len(values))
    return mean - reach, mean + reach


def paired(a: Sequence[float], b: Sequence[float], margin: float | None) -> tuple[Verdict, Contrast]:
    """B minus A, seed by seed. Without a `margin`, a gap matters if it is one deviation between seeds."""
    gaps = [other - one for one, other in zip(a, b, strict=True)]
    ends = [*of_mean(gaps), *_of_symmetric(gaps)]
    noise = math.hypot(deviation(a), deviation(b)) / math.sqrt(2)
    found = Contrast(
        difference=float(np.mean(gaps)),
        interval=(min(ends), max(ends)),
        level=_LEVEL,
        margin=noise if margin is None else margin,
        seeds=len(gaps),
    )
    runs = np.arange(len(gaps) + 1, MOST_SEEDS + 1)
    errors = deviation(gaps) / np.sqrt(runs)
    return _judged(found, found.interval, margin is not None, runs, errors, errors), found


def published(
    values: Sequence[float], number: float, mean_of: int, margin: float | None
) -> tuple[Verdict, Contrast]:
    """The number minus the mean. It had its own luck: that of `mean_of` runs that vary as these do."""
    noise, gap = deviation(values), number - float(np.mean(values))
    own_luck = noise / math.sqrt(mean_of)
    error = math.hypot(noise / math.sqrt(len(values)), own_luck)
    reach = float(_t(len(values), _PUBLISHED_LEVEL)) * error
    tail = error * float(stats.skew(np.subtract(values, values[0]) / noise, bias=False)) / 2 if noise else 0.0
    found = Contrast(
        difference=gap,
        interval=(gap - reach - max(tail, 0), gap + reach - min(tail, 0)),
        level=_PUBLISHED_LEVEL,
        margin=max(noise, 2 * own_luck) if margin is None else margin,
        seeds=len(values),
    )
    runs = np.arange(len(values) + 1, MOST_SEEDS + 1)
    errors = noise / np.sqrt(runs)
    low, high = of_mean(values)
    from_mean = number - high, number - low
    return _judged(found, from_mean, margin is not None, runs, errors, np.hypot(errors, own_luck)), found


def _judged(
    found: Contrast,
    bounded_by: Interval,
    margin_given: bool,
    runs: NDArray[Any],
    errors: NDArray[Any],
    errors_with_luck: NDArray[Any],
) -> Verdict:
    """If it stays open, notes how many of the `runs`, which have these standard errors, would settle it."""
    is_real = not found.interval[0] <= 0 <= found.interval[1]
    is_small = max(map(abs, bounded_by)) <= found.margin
    if is_small and (margin_given or not is_real):
        return "same"
    if is_real:
        return "differs"
    gap = abs(found.difference) - stats.norm.ppf(_POWER) * errors
    room = found.margin - abs(found.difference) - stats.norm.ppf(_POWER) * errors
    enough = runs[(gap > _t(runs, found.level) * errors_with_luck) | (room > _t(runs, _LEVEL) * errors)]
    found.seeds_needed = int(enough[0]) if enough.size else None
    return "inconclusive"


def _t(runs: Any, level: float) -> Any:
    return stats.t.ppf((1 + level) / 2, runs - 1)


def _of_symmetric(gaps: Sequence[float]) -> list[float]:
    """The ends of Hartigan's interval, or none below six runs.

    If the sides are alike, each gap is as likely as its negative. The means of the subsets of the gaps then
    cut the line into pieces that are equally likely to hold their centre, whatever the metric's distribution.
    """
    size = len(gaps)
    if 2**size - 1 <= _SUBSETS:
        members = np.arange(1, 2**size)[:, None] >> np.arange(size) & 1
    else:
        members = np.random.default_rng(0).integers(0, 2, (_SUBSETS, size))
        members = members[members.any(1)]
    means = np.sort(members @ np.array(gaps) / members.sum(1))
    outside = int((len(means) + 1) * (1 - _LEVEL) / 2)
    return [float(means[outside - 1]), float(means[-outside])] if outside else []
