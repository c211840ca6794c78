"""Says in words what the runs of one or two sides show."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from samebits.diagnosis.luck import intervals
from samebits.recording.manifest import side_by_side
from samebits.report.luck import Contrast, Sample, Spread
from samebits.report.result import Verdict
from samebits.report.wording import count

_FEWEST_TO_COMPARE = 3
"""Two gaps from a coarse metric are too often equal by chance."""
_UNSEEDED = (
    "Either the metric is too coarse, or the seed does not reach it: a generator that the script builds with "
    "a fixed seed, such as default_rng(42), stays as it is."
)


class Published(NamedTuple):
    value: float
    mean_of: int = 1
    is_percent: bool = False


def judge(samples: Sequence[Sample], against: Published | None, margin: float | None) -> Spread:
    result = Spread(verdict="inconclusive", summary="", samples=list(samples))
    for side, sample in zip("AB", samples, strict=False):
        values = list(sample.values.values())
        if len(values) > 1:
            sample.mean, sample.deviation = statistics.mean(values), intervals.deviation(values)
            sample.interval = intervals.of_mean(values)
        if sample.deviation == 0:
            whose = f" of side {side}" * (len(samples) > 1)
            result.notes.append(f"All {len(values)} runs{whose} gave exactly {values[0]:g}. {_UNSEEDED}")
    seeds = sorted(set.intersection(*(set(sample.values) for sample in samples)))
    columns = [[sample.values[seed] for seed in seeds] for sample in samples]
    compares = bool(against) or len(samples) > 1
    if len(samples) > 1:
        _set_side_by_side(result, *samples)
    if len(seeds) < (fewest := _FEWEST_TO_COMPARE if compares else 2):
        where = " on both sides" * (len(samples) > 1)
        result.summary = (
            f"Inconclusive. {count(len(seeds), 'seed')} gave a value{where}, and it takes {fewest}."
        )
    elif all(len(set(column)) == 1 for column in columns):
        result.summary = "Inconclusive. Every seed gives the same value, so luck was not measured."
    elif against:
        _judge_published(result, columns[0], against, margin)
    elif compares:
        _judge_pairs(result, columns[0], columns[1], margin)
    else:
        result.verdict, shown = "same", result.shown
        result.summary = (
            f"The seed alone moves {samples[0].metric} from {shown(min(columns[0]))} to "
            f"{shown(max(columns[0]))}, over {len(seeds)} seeds."
        )
    _own_up_to_losses(result)
    return result


def _set_side_by_side(result: Spread, a: Sample, b: Sample) -> None:
    result.sides = a.label, b.label
    if a.environment and b.environment:
        result.environments = side_by_side(a.environment.sections(), b.environment.sections())
    if a.metric != b.metric:
        result.notes.append(
            f"Side A calls it {a.metric}, and side B {b.metric}. Make sure they are one metric."
        )
    if lone := {run.seed for run in a.runs} ^ {run.seed for run in b.runs}:
        result.notes.append(f"The difference leaves out {count(len(lone), 'seed')} that only one side ran.")


def _judge_pairs(result: Spread, a: list[float], b: list[float], margin: float | None) -> None:
    result.verdict, result.contrast = verdict, found = intervals.paired(a, b, margin)
    _word(result, verdict, found, "side B", "side A", margin is not None)
    if a == b:
        result.summary = f"No gap: the sides give exactly the same value for each of {len(a)} seeds."


def _judge_published(result: Spread, values: list[float], against: Published, margin: float | None) -> None:
    number, are_fractions = against.value, all(0 <= value <= 1 for value in values)
    if are_fractions and against.is_percent:
        number /= 100
        result.notes.append(f"The runs give fractions, so {against.value:g}% is read as {number:g}.")
    elif are_fractions and 1 < number <= 100:
        result.notes.append(
            f"The runs all lie between 0 and 1. For a percentage, give --against {number:g}%."
        )
    result.against, result.against_runs = number, against.mean_of
    result.verdict, result.contrast = verdict, found = intervals.published(
        values, number, against.mean_of, margin
    )
    _word(result, verdict, found, f"{number:g}", "the mean of your runs", margin is not None)
    if against.mean_of == 1:
        result.notes.append(
            f"{number:g} is taken for one run, with luck of its own. If it is a mean of N, give "
            "--against-runs N. The best of several runs lies further out by luck than this allows for."
        )


def _word(
    result: Spread, verdict: Verdict, found: Contrast, one: str, other: str, margin_given: bool
) -> None:
    shown, gap = result.shown, abs(found.difference)
    lies = f"{one} is {shown(gap)} {'above' if found.difference >= 0 else 'below'} {other}"
    if verdict == "differs":
        result.summary = f"The gap is real: {lies}, which luck does not explain."
        if gap < found.margin and not margin_given:
            result.notes.append("It is smaller than what another seed does, and shows only seed by seed.")
    elif verdict == "same":
        scale = "your margin" if margin_given else "what the seed alone does"
        result.summary = f"No gap that matters: {lies}, which is within {scale} ({shown(found.margin)})."
    else:
        result.summary = f"Still open: {lies}. That may be luck, or a real gap."


def _own_up_to_losses(result: Spread) -> None:
    runs = [run for sample in result.samples for run in sample.runs]
    lost = sum(run.value is None for run in runs)
    result.complete = not lost
    if lost:
        result.summary += f" This leaves out {lost} of {len(runs)} runs, which gave no value."
        result.notes.append("Runs that fail are often the bad ones, so the others may flatter their side.")
        if result.verdict == "same":
            result.verdict, result.summary = "inconclusive", f"Inconclusive. {result.summary}"
