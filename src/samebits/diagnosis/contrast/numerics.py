"""Tells other inputs and other random numbers from other arithmetic, and grades the arithmetic.

An op is graded by its error against float64 on its own inputs, never by how far apart the sides are after it:
a healthy op can magnify what it is given without limit. `docs/numerics.md` describes the rules.
"""

import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

import numpy as np

from samebits.diagnosis.contrast.magnitude import OUTCOME_VALUES, Magnitude
from samebits.diagnosis.op_values import is_same_size, overlaps
from samebits.diagnosis.origin import Stretch, has_equal_inputs
from samebits.recording.digest import UNITS
from samebits.recording.events import Audit, Grade, Place
from samebits.recording.reader import Executed

Nature = Literal["arithmetic", "stream", "data", "unclear"]

VISIBLE = 1e-3
"""A relative gap that shows in printed results."""
LEAP = 100
"""A gap that grows by this factor at once has a cause of its own."""
# They round nothing, and have one right answer.
_EXACT = re.compile(r"(?i)arg_?(max|min)|eq|ne|[lg][te]|nonzero|searchsorted|bucketize|any|all|index_select")
_NOTICEABLY = 1.2
_CLEARLY = 10
_UNEXPLAINED_LEAP = 1000
_SAMPLED_ROUNDING = 1e-4
_TIPPED = 0.05
"""A ReLU that rounding tips moves the gradients by less, except in a layer too small for it to happen."""
_MOST_OF_THE_HARM = 0.25


@dataclass(frozen=True)
class Judgement:
    nature: Nature
    stretch: Stretch
    place: Place
    grade: Grade | None = None
    """Only arithmetic has one, and only a kernel that is wrong against float64 is a defect."""
    side: int | None = None
    """The one that is further from float64, or computes in the narrower dtype."""
    audit: Audit | None = None

    @property
    def errors(self) -> tuple[float | None, float | None]:
        return own_error(self.stretch.ops[0]), own_error(self.stretch.ops[1])


def judge(stretches: list[Stretch], final_gap: float | None) -> Judgement | None:
    """`final_gap` is the outcome's, if that is to be held against the gaps after the ops."""
    if not stretches:
        return None
    checked = all(op.op.detail for op in stretches[0])
    return (
        _most_harmful(list(_graded(stretches, "defect")))
        or next(_leaps(stretches, checked), None)
        # In a narrower dtype every op loses about as much, and the first is where that was decided.
        or next(_narrowed(stretches), None)
        or _most_harmful(list(_graded(stretches, "reduced-precision")))
        or _leap_at_the_end(stretches, final_gap)
        or (_rounding(stretches) if checked else _from_samples(stretches))
    )


def verify_rounding(
    judgement: Judgement, stretches: list[Stretch], magnitude: Magnitude | None, is_partial: bool
) -> Judgement:
    """Withdraws the class `rounding` if the ops' errors do not account for the outcome's `magnitude`.

    With `is_partial`, some ops have different shapes or were not recorded, so only the outcome is evidence.
    Otherwise healthy ops may amplify rounding, but not into a constant ratio or into other gradients.
    """
    if judgement.grade != "rounding":
        return judgement
    if magnitude is None:
        is_refuted = is_partial
    elif is_partial:
        is_refuted = not magnitude.is_rounding_sized
    else:
        is_step = magnitude.subject != OUTCOME_VALUES
        is_large = is_step and magnitude.relative_error > max(_TIPPED, magnitude.rounding_limit)
        is_refuted = magnitude.ratio is not None or is_large
    if not is_refuted:
        return judgement
    limit = magnitude.rounding_limit if magnitude else VISIBLE
    stretch = next((stretch for stretch in stretches if (stretch.gap or 0.0) > limit), stretches[0])
    return Judgement("unclear", stretch, stretch.place)


def _audit_of(op: Executed) -> Audit | None:
    return op.op.detail.audit if op.op.detail else None


def audits_of(ops: list[Executed]) -> list[Audit]:
    return [audit for op in ops if (audit := _audit_of(op))]


def own_error(ops: list[Executed]) -> float | None:
    return max((audit.error for audit in audits_of(ops)), default=None)


def _gain_of(stretch: Stretch) -> float:
    return max([1.0, *(audit.gain for audit in audits_of(list(stretch)))])


def _unit(ops: list[Executed]) -> float:
    """Of the narrowest floating-point dtype among them, or 0."""
    dtypes = [op.place.dtype for op in ops] + [audit.dtype for audit in audits_of(ops)]
    return max((UNITS.get(dtype, 0.0) for dtype in dtypes), default=0.0)


def _graded(stretches: list[Stretch], grade: Grade) -> Iterator[Judgement]:
    for stretch in stretches:
        worst = [max((audit.excess for audit in audits_of(ops)), default=0.0) for ops in stretch.ops]
        side = int(worst[1] > worst[0])
        for op in stretch.ops[side]:
            audit = _audit_of(op)
            if audit is None or audit.grade != grade:
                continue
            # A fault that both sides share does not make them differ. Cut operands do: they round otherwise.
            if grade != "defect" or worst[side] > _CLEARLY * worst[1 - side] or _parts_them(audit, stretch):
                yield Judgement("arithmetic", stretch, op.place, grade, side, audit)


def _parts_them(fault: Audit, stretch: Stretch) -> bool:
    """Whether both sides are clearly wrong, each in a way of its own."""
    explained = max(fault.error / 4, _CLEARLY * _gain_of(stretch) * (stretch.inherited or 0.0))
    return fault.excess > _CLEARLY * fault.bound and (stretch.gap or 0.0) > explained


def _narrowed(stretches: list[Stretch]) -> Iterator[Judgement]:
    """Where one side computes in a narrower dtype than the other."""
    for stretch in stretches:
        units = [_unit(ops) for ops in stretch.ops]
        if all(units) and units[0] != units[1]:
            side = int(units[1] > units[0])
            op = [op for op in stretch.ops[side] if _unit([op]) == units[side]][-1]
            yield Judgement("arithmetic", stretch, op.place, "reduced-precision", side, _audit_of(op))


def _most_harmful(found: list[Judgement]) -> Judgement | None:
    """The earliest of those that are about as bad as the worst, since the later ones build on it."""
    harms = [judgement.audit.excess if judgement.audit else 0.0 for judgement in found]
    enough = _MOST_OF_THE_HARM * max(harms, default=0.0)
    return next((judgement for judgement, harm in zip(found, harms, strict=True) if harm >= enough), None)


def introduces(stretch: Stretch) -> bool:
    """Whether more of the gap after it is its own doing than its inputs'."""
    if not stretch.inherited:
        return True
    own = max(own_error(ops) or 0.0 for ops in stretch.ops)
    return bool(stretch.gap and stretch.gap > 2 * stretch.inherited and own > stretch.gap / 4)


def _rounding(stretches: list[Stretch]) -> Judgement:
    found = []
    for stretch in stretches:
        audits = [max(audits_of(ops), key=lambda audit: audit.error, default=None) for ops in stretch.ops]
        errors = [audit.error if audit else 0.0 for audit in audits]
        side = int(errors[1] > errors[0])
        if stretch is stretches[0] or (stretch.gap and stretch.inherited != 0 and introduces(stretch)):
            further = side if all(audits) and errors[side] > _NOTICEABLY * errors[1 - side] else None
            found.append(Judgement("arithmetic", stretch, stretch.place, "rounding", further, audits[side]))
    return _most_harmful(found) or found[0]


def _leaps(stretches: list[Stretch], checked: bool) -> Iterator[Judgement]:
    """Where the gap grows by more than arithmetic can account for."""
    noise = 0.0
    for stretch in stretches:
        unit = _unit(list(stretch)) or UNITS["float32"]
        noise = max(noise, unit, *(own_error(ops) or 0.0 for ops in stretch.ops))
        if found := _leap(stretch, (stretch.gap or 0.0) / noise, checked, is_first=stretch is stretches[0]):
            yield found
        noise = max(noise, stretch.gap or 0.0)


def _leap(stretch: Stretch, growth: float, checked: bool, is_first: bool) -> Judgement | None:
    pair, is_visible = stretch.pair, (stretch.gap or 0.0) > VISIBLE
    for op in stretch:
        if op.place.random:
            # Rounding in its probabilities can tip a draw. With equal inputs, only the stream can.
            is_discrete = op.place.dtype not in UNITS or "bernoulli" in op.place.op
            if is_discrete and pair and op in pair:
                if stretch.inherited is None and is_same_size(*pair):
                    return Judgement("stream", stretch, op.place)
            elif is_visible and growth > LEAP and (pair is None or is_same_size(*pair) or is_first):
                return Judgement("stream", stretch, op.place)
    if not (checked and pair) or (stretch.place.backward and not is_first):
        return None
    one, other = pair
    is_same_op = len(list(stretch)) == 2 and one.place.op == other.place.op
    if is_same_op and has_equal_inputs(one, other) and _EXACT.fullmatch(one.place.op):
        return Judgement("arithmetic", stretch, one.place)
    growth /= _gain_of(stretch)
    if is_same_op and not _has_same_arguments(one, other):
        is_data = growth > LEAP / 4 and is_same_size(*pair)
        return Judgement("data", stretch, stretch.place) if is_data else None
    if growth <= _UNEXPLAINED_LEAP:
        return None
    if not is_same_op:
        return Judgement("data" if one.place.op == other.place.op else "unclear", stretch, stretch.place)
    return _unexplained(stretch, one, other, is_first)


def _unexplained(stretch: Stretch, one: Executed, other: Executed, is_first: bool) -> Judgement | None:
    """The same op with the same arguments leaps, and float64 shows no fault on either side."""
    assert one.op.detail and other.op.detail
    is_equal = has_equal_inputs(one, other)
    is_visible = (stretch.gap or 0.0) > VISIBLE and is_same_size(one, other)
    if is_visible and (is_equal or (one.place.dtype in UNITS and _share_far_apart(one, other) > 1 / 4)):
        if not is_equal and one.op.detail.views != other.op.detail.views:
            return Judgement("data", stretch, one.place)
        return Judgement("arithmetic" if is_equal else "unclear", stretch, one.place)
    return Judgement("arithmetic" if is_equal else "data", stretch, one.place) if is_first else None


def _leap_at_the_end(stretches: list[Stretch], final_gap: float | None) -> Judgement | None:
    """In ops that only one side runs, in a view, or outside the framework."""
    last, gaps = stretches[-1], [stretch.gap for stretch in stretches if stretch.gap is not None]
    explained = max(VISIBLE, LEAP * max(_unit(list(last)), *gaps, 0.0))
    is_unexplained = not gaps if final_gap is None else final_gap > explained
    return Judgement("unclear", last, last.place) if is_unexplained else None


def _has_same_arguments(one: Executed, other: Executed) -> bool:
    """As far as they did not come from a recorded op."""
    a, b = one.op.detail, other.op.detail
    assert a and b
    tensors = zip(a.foreign, b.foreign, strict=False)
    return a.scalars == b.scalars and all(x == y for x, y in tensors) and one.place.op != "lift_fresh"


def _share_far_apart(one: Executed, other: Executed) -> float:
    """Rounding tips a few elements over a threshold. A wrong kernel moves many."""
    with np.errstate(all="ignore"):
        shares = (np.mean(np.abs(y - x) > VISIBLE * np.abs(x)) for x, y in overlaps(one, other)[:1] if x.size)
        return float(max(shares, default=0.0))


def _from_samples(stretches: list[Stretch]) -> Judgement:
    forward = list(takewhile(lambda stretch: not stretch.place.backward, stretches)) or stretches[:3]
    limit = max(_SAMPLED_ROUNDING, 16 * max(_unit(list(stretch)) for stretch in forward))
    if lasting := _first_lasting(forward, limit):
        place = lasting[0].place
        return Judgement("data" if place.op == "lift_fresh" else "unclear", lasting[0], place)
    # One or two gradients may be pure noise. And once rounding has tipped a ReLU, the gap grows freely.
    lasting = _first_lasting([stretch for stretch in stretches if stretch.place.backward], limit)
    if len(lasting) > 2 and _typical_gap(lasting) > max(_TIPPED, _CLEARLY * limit):
        return Judgement("unclear", lasting[0], lasting[0].place)
    return Judgement("arithmetic", stretches[0], stretches[0].place, "rounding")


def _first_lasting(stretches: list[Stretch], limit: float) -> list[Stretch]:
    """Four values can be far apart by chance, so a gap counts only if it lasts through the next ops."""
    windows = (stretches[index : index + 9] for index, one in enumerate(stretches) if (one.gap or 0) > limit)
    return next((window for window in windows if _typical_gap(window) > limit), [])


def _typical_gap(stretches: list[Stretch]) -> float:
    return statistics.median_low(stretch.gap or 0.0 for stretch in stretches)
