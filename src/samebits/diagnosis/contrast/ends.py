"""The gaps and pictures that a report shows of what the two sides end with."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from samebits.diagnosis.contrast.sizes import Tensors, sampled_gap, tensors_of
from samebits.diagnosis.matching import Comparison, Difference
from samebits.diagnosis.observations import name_of
from samebits.diagnosis.tensors.arrays import Array
from samebits.diagnosis.tensors.gaps import measure
from samebits.diagnosis.tensors.pictures import compare_pictures
from samebits.report.result import Gap, Picture

_MAX_GAPS = 200
_MAX_PICTURES = 3
_A_CHECKPOINT = 4


def end_results(comparison: Comparison) -> tuple[list[Gap], list[Picture]]:
    """Of the first difference, and of what each line gave last."""
    series: defaultdict[Hashable, list[Difference]] = defaultdict(list)
    for difference in comparison.everything:
        outcome = difference.outcome
        if difference.a and difference.b and outcome.kind != "final":
            key = "weights" if outcome.is_change else (outcome.kind, outcome.name, outcome.site)
            if series[key] and (outcome.kind != "output" or series[key][0].outcome.step != outcome.step):
                series[key].clear()
            series[key].append(difference)
    gaps, pictures = [], []
    if finals := [difference for difference in comparison.everything if difference.outcome.kind == "final"]:
        gaps += _of_weights("final weights", finals)
    for differences in list(series.values())[:_MAX_GAPS]:
        outcome = differences[0].outcome
        if outcome.kind == "saved" and len(outcome.parts) > _A_CHECKPOINT:
            gaps += _of_weights(name_of(outcome), differences)
        elif not outcome.is_change:
            for gap, picture in _of_values(differences):
                gaps.append(gap)
                pictures += [picture] if picture else []
        elif not finals:
            gaps += _of_weights(f"weights after step {outcome.step}", differences)
    if (first := comparison.first) and first.outcome.is_change and (finals or first not in series["weights"]):
        gaps += _of_weights(f"weights after step {first.outcome.step}", [first])
    gaps.sort(key=lambda gap: -(gap.relative_error or 0))
    return gaps[:_MAX_GAPS], pictures[:_MAX_PICTURES]


def _of_weights(name: str, differences: list[Difference]) -> list[Gap]:
    found = [t for difference in differences for t in tensors_of(difference) if t.a.is_float]
    found = [t for t in found if (t.a.dtype, t.b.dtype) == (found[0].a.dtype, found[0].b.dtype)]
    if not found:
        error = sampled_gap(differences[0])
        return [Gap(name=f"{name}, sampled", relative_error=error)] if error else []
    flat = [t._replace(a=_flat(t.a), b=_flat(t.b)) for t in found]
    return [gap] if (gap := _measure(_stacked(name, flat))) else []


def _flat(array: Array) -> Array:
    return Array(array.dtype, array.stored.ravel())


def _of_values(differences: list[Difference]) -> Iterator[tuple[Gap, Picture | None]]:
    """The calls of a series count as one large batch."""
    outcome, calls = differences[0].outcome, defaultdict(list)
    for difference in differences:
        for tensors in tensors_of(difference):
            calls[tensors.name].append(tensors)
    if not calls and (error := sampled_gap(differences[0])):
        yield Gap(name=f"{name_of(outcome)}, sampled", relative_error=error), None
    for part, found in list(calls.items())[:_MAX_GAPS]:
        first = found[0]
        found = [t for t in found if _layout(t) == _layout(first)] if first.a.stored.ndim else [first]
        tensors = _stacked(f"{name_of(outcome)} [{part}]" if len(calls) > 1 else name_of(outcome), found)
        if gap := _measure(tensors):
            seen = compare_pictures(gap.name, tensors.a, tensors.b) if tensors.whole else None
            if seen:
                gap.psnr = seen[0]
            elif tensors.whole and outcome.kind == "output":
                gap.predictions = _changed_predictions(tensors.a, tensors.b)
            yield gap, seen[1] if seen else None


def _layout(tensors: Tensors) -> Hashable:
    return tensors.whole, tensors.a.dtype, tensors.b.dtype, tensors.a.stored.ndim, tensors.a.stored.shape[1:]


def _stacked(name: str, found: list[Tensors]) -> Tensors:
    def stack(arrays: list[Array]) -> Array:
        return Array(arrays[0].dtype, np.concatenate([x.stored for x in arrays])) if arrays[1:] else arrays[0]

    a, b = stack([t.a for t in found]), stack([t.b for t in found])
    return Tensors(name, a, b, all(t.whole for t in found))


def _measure(tensors: Tensors) -> Gap | None:
    gap = measure(tensors.name, tensors.a, tensors.b)
    if gap and not tensors.whole:
        return Gap(
            name=f"{gap.name}, sampled",
            relative_error=gap.relative_error,
            ulps=gap.ulps,
            mismatch=gap.mismatch,
        )
    return gap


def _changed_predictions(a: Array, b: Array) -> tuple[int, int] | None:
    shape = a.stored.shape
    if not (a.is_float and len(shape) in (2, 3) and shape[-1] > 1):
        return None
    return int((a.numbers().argmax(-1) != b.numbers().argmax(-1)).sum()), math.prod(shape[:-1])
