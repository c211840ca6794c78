"""How large a difference is in the outcomes."""

import statistics
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from samebits.diagnosis.alignment import without_wrappers
from samebits.diagnosis.matching import Comparison, Difference
from samebits.diagnosis.op_values import sample_gap
from samebits.diagnosis.tensors.arrays import Array, from_bytes
from samebits.diagnosis.tensors.distances import relative_error
from samebits.diagnosis.tensors.gaps import Tolerance, measure
from samebits.probe.digesting import MAX_PARTS
from samebits.recording.events import Outcome, Part


class Tensors(NamedTuple):
    name: str
    a: Array
    b: Array
    whole: bool


def _paired_parts(a: Outcome, b: Outcome) -> list[tuple[Part, Part]]:
    named = [{without_wrappers(part.name): part for part in outcome.parts} for outcome in (a, b)]
    if named[0].keys() == named[1].keys() and len(named[0]) == len(a.parts):
        return [(part, named[1][name]) for name, part in named[0].items()]
    return list(zip(a.parts, b.parts, strict=True)) if len(a.parts) == len(b.parts) else []


def tensors_of(difference: Difference) -> Iterator[Tensors]:
    """Whole where both recordings kept them so, and otherwise their samples."""
    for one, other in _paired_parts(difference.a, difference.b) if difference.a and difference.b else ():
        if one.whole is not None and other.whole is not None:
            x, y = (
                from_bytes(one.whole, one.dtype, one.shape),
                from_bytes(other.whole, other.dtype, other.shape),
            )
        else:
            x, y = from_bytes(one.sample, one.dtype), from_bytes(other.sample, other.dtype)
        if x and y and one.shape == other.shape and x.stored.shape == y.stored.shape:
            yield Tensors(one.name, x, y, one.whole is not None and other.whole is not None)


def relative_gap(difference: Difference) -> float | None:
    """Over all the outcome's floating-point tensors together, as far as they were kept."""
    found = [tensors for tensors in tensors_of(difference) if tensors.a.is_float]
    if found:
        a, b = [t.a.numbers().ravel() for t in found], [t.b.numbers().ravel() for t in found]
        return relative_error(np.concatenate(a), np.concatenate(b))
    return sampled_gap(difference)


def before_and_after(before: Difference, after: Difference | None) -> Iterator[tuple[float, float]]:
    """The error in one outcome of two experiments: overall, and then that of the median tensor.

    A weight whose gradient is pure noise, such as a bias before a norm, can dominate the first in both.
    """
    old, new = relative_gap(before), relative_gap(after) if after else 0.0
    if old and new is not None:
        yield old, new
        olds, news = _by_tensor(before), _by_tensor(after) if after else {}
        if olds and news:
            yield statistics.median(olds.values()), statistics.median(news.get(name, 0.0) for name in olds)


def _by_tensor(difference: Difference) -> dict[str, float]:
    errors = {t.name: relative_error(t.a.numbers(), t.b.numbers()) for t in tensors_of(difference)}
    return {name: error for name, error in errors.items() if error}


def sampled_gap(difference: Difference) -> float | None:
    a, b = difference.a, difference.b
    alike = a and b and all(one.shape == other.shape for one, other in _paired_parts(a, b))
    return sample_gap(a.sample, b.sample) if a and b and alike and a.sample and b.sample else None


def by_step(comparison: Comparison) -> list[tuple[int, float]]:
    """From the same few weights at each step, in the process that differs first."""
    role = comparison.first and comparison.first.role
    errors = {outcome.step: 0.0 for outcome in comparison.matched if outcome.is_change}
    for difference in comparison.everything:
        is_step = difference.role == role and difference.outcome.is_change
        if is_step and (gap := sampled_gap(difference)) is not None:
            errors[difference.outcome.step] = gap
    return sorted(errors.items()) if any(errors.values()) else []


def is_within(difference: Difference, tolerance: Tolerance) -> bool | None:
    """None if the values that were kept are, and there are others."""
    a, b = difference.a, difference.b
    if not (a and b):
        return False
    if not (a.parts and b.parts):
        x, y = (
            Array("float64", np.array(outcome.sample[: min(len(a.sample), len(b.sample))]))
            for outcome in (a, b)
        )
        return False if (gap := measure("", x, y, tolerance)) and gap.outside else None
    differing = [one.name for one, other in _paired_parts(a, b) if one.digest != other.digest]
    measured = [tensors for tensors in tensors_of(difference) if tensors.name in differing]
    if not differing or len(measured) < len(differing):  # Other names, shapes or text.
        return False
    if any((gap := measure("", t.a, t.b, tolerance)) and gap.outside for t in measured):
        return False
    return (len(a.parts) < MAX_PARTS and all(tensors.whole for tensors in measured)) or None
