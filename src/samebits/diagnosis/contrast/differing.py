"""What `compare`, `diff` and the library report alike, once they have paired two sides."""

from collections.abc import Iterator
from itertools import islice

from samebits.diagnosis import coverage, observations
from samebits.diagnosis.contrast import sizes
from samebits.diagnosis.contrast.ends import end_results
from samebits.diagnosis.contrast.examination import Examination
from samebits.diagnosis.contrast.numerics import LEAP, VISIBLE
from samebits.diagnosis.contrast.pairing import Pairing
from samebits.diagnosis.hints import SourceLine
from samebits.diagnosis.matching import Difference
from samebits.report.result import Result, inconclusive
from samebits.report.wording import count

_LEAP_IN_A_STEP = 30
_MEANS = {
    "rounding": " It begins as rounding.",
    "reduced-precision": " One of them computes with reduced precision.",
    "defect": " A kernel is wrong.",
    "stream": " They draw other random numbers.",
}


def same(pairing: Pairing, noun: str, reach: str | None = None) -> Result:
    if doubt := observations.why_no_proof(pairing.comparison):
        return inconclusive(doubt)
    shorter = max((pairing.a, pairing.b), key=lambda side: (bool(side.cuts), -observations.steps_of(side)))
    reach = f" {observations.extent(shorter)}" if reach is None else reach
    if pairing.common_rows is not None:
        reach = f" in the first {count(pairing.common_rows, 'row')} of output"
    result = Result(verdict="same", summary=f"Same{reach}: the {noun} match bit for bit.")
    if pairing.common_rows is not None and not shorter.cuts:
        coverage.mark_inconclusive(result, "Only the first rows of the outputs could be compared.")
        result.notes.append("To compare all rows, give both sides the same items and the same batch size.")
    coverage.report_comparison(result, pairing.comparison)
    return _with_extent(result, pairing)


def differs(pairing: Pairing, examination: Examination, noun: str, source_line: SourceLine) -> Result:
    assert pairing.first
    first = observations.first_difference(pairing.first, examination.origin)
    meaning = _MEANS.get(examination.grade or examination.nature, "")
    gaps, pictures = end_results(pairing.comparison)
    result = Result(
        verdict="differs",
        summary=f"The {noun} differ {observations.onset(pairing.first, first)}.{meaning}",
        first_difference=first,
        numerics=examination.numerics(source_line),
        layers=examination.layers(),
        gaps=gaps,
        pictures=pictures,
        printed=coverage.list_examples(pairing.comparison.get_fields("result")),
        by_step=sizes.by_step(pairing.comparison),
    )
    if examination.grade == "rounding" and result.by_step and result.by_step[-1][1] > VISIBLE:
        result.notes.append(
            "The gap grows with training. This run does not show whether rounding alone explains that."
        )
    return _with_extent(result, pairing)


def _with_extent(result: Result, pairing: Pairing) -> Result:
    result.complete = not (pairing.a.cuts or pairing.b.cuts or pairing.common_rows is not None)
    result.steps = observations.steps_of(pairing.a)
    return result


def later_leaps(pairing: Pairing) -> Iterator[Difference]:
    """A step and a result whose gap is far above the earlier ones. Rounding can hide a fault there."""
    assert pairing.first
    before = 0.0
    for later in pairing.comparison.everything:
        if later.outcome.is_change and (gap := sizes.sampled_gap(later)):
            if before and gap > max(_LEAP_IN_A_STEP * before, VISIBLE / LEAP):
                yield later
                break
            before = max(before, gap)
    least = max(VISIBLE, LEAP * (sizes.relative_gap(pairing.first) or 0.0))
    # What is saved or marked after training has drifted with the weights.
    results = (
        d
        for d in pairing.comparison.later
        if not d.field and (d.outcome.kind == "output" or not d.outcome.step)
    )
    yield from islice((later for later in results if (sizes.relative_gap(later) or 0.0) > least), 1)
