"""`samebits drift`: moves the weights by one ulp, and follows that run's distance from the plain one.

Two runs that have parted round differently at every step, so even a steady model lets them wander apart,
by about the square root of the number of steps. Only growth far beyond that is the model's doing.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from samebits.diagnosis import observations
from samebits.diagnosis.coverage import investigate_fully
from samebits.diagnosis.experiments import Limits, in_lab
from samebits.diagnosis.luck.metric import scalar_of
from samebits.diagnosis.sides.settle import settle
from samebits.diagnosis.sides.setup import Setup, Side
from samebits.diagnosis.tensors.distances import distances, ratio, relative_error
from samebits.launch.lab import Lab
from samebits.recording.events import Outcome
from samebits.recording.reader import Recording
from samebits.report.luck import Course, Drift
from samebits.report.result import Result, inconclusive
from samebits.report.wording import count, size

_AMPLIFIED = 10
"""Over the wandering that rounding alone causes."""
_PARTED = 0.1
"""Always too much, also where an ulp is as large as bfloat16's."""
_STEADIER = 10
_FEWEST_STEPS = 20
_MARKS = 4


def drift(lab: Lab, sides: Sequence[Side], limits: Limits) -> Result:
    result = in_lab(
        lab, lambda: investigate_fully(lab, limits, partial(_drift, lab, sides), shortens_epochs=False)
    )
    if len(sides) > 1:
        result.sides = sides[0].label, sides[1].label
    return result


def _drift(lab: Lab, sides: Sequence[Side], limits: Limits) -> Result:
    result = Drift(verdict="same", summary="", complete=True, courses=[])
    names = ["Side A", "Side B"] if len(sides) > 1 else ["The command"]
    for name, side in zip(names, sides, strict=True):
        if obstacle := _follow(lab, side, name, limits, result):
            return obstacle
    result.steps = min(len(course.typical) for course in result.courses)
    for name, course in zip(names, result.courses, strict=True):
        # Distances grow with time, so sides are judged over the same steps.
        course.peak = max(course.typical[: result.steps])
        course.amplifies_from = _onset(course.typical[: result.steps], course.ulp)
        if len(course.typical) > result.steps:
            result.notes.append(f"{name} goes on longer, and is judged by its first {result.steps} steps.")
        if course.amplifies_from is None and _onset(course.overall[: result.steps], course.ulp) is not None:
            result.notes.append(
                f"{name} has a few weights that do drift, to {size(max(course.overall))} overall. Adam does "
                "that to one whose gradient is pure noise, such as a bias before a norm."
            )
    if any(course.amplifies_from is not None for course in result.courses):
        result.verdict = "differs"
    elif result.steps < _FEWEST_STEPS:
        return inconclusive(f"{count(result.steps, 'step')} cannot show growth. It takes {_FEWEST_STEPS}.")
    result.summary = _of_both(result) if len(sides) > 1 else _of_one(result.courses[0], result.steps)
    result.notes = list(dict.fromkeys(result.notes))
    return result


def _follow(lab: Lab, side: Side, name: str, limits: Limits, result: Drift) -> Result | None:
    """Adds the side's course to the result, or returns the result to give in its place."""
    lab.command = list(side.command)  # Each side starts from the user's files, and is cut by its own pace.
    settled = settle(lab, limits, {name: Setup.of(side.settings)})
    if isinstance(settled, Result):
        return settled
    bench, (setup,), notes = settled
    plain = bench.reference
    if doubt := observations.why_no_proof(bench.pair_trials(plain, plain).comparison):
        return inconclusive(f"{name}: {doubt}")
    if not (steps := _steps(plain.recording)):
        return inconclusive(f"{name} trains no weights, so there are no steps to follow.")
    nudged = bench.run(replace(setup, nudged=True), f"{name[0].lower()}{name[1:]}, one ulp off")
    if unusable := observations.why_unusable(nudged, lab.timeout, f"{name}, with its weights one ulp off,"):
        return unusable
    course = _course(steps, nudged_steps := _steps(nudged.recording))
    if course is None:
        return inconclusive(f"{name} has no weights that both change in training and can be moved by an ulp.")
    marks = _marks(plain.recording), _marks(nudged.recording)
    course.marks = {key: (marks[0][key], marks[1][key]) for key in [*marks[0]][-_MARKS:] if key in marks[1]}
    if len(steps) != len(nudged_steps):
        notes.append(f"{name} makes {len(nudged_steps)} steps when one ulp off, and else {len(steps)}.")
    result.courses.append(course)
    result.complete &= not plain.recording.cuts
    result.notes += [*observations.never_reached(plain), *notes, *nudged.recording.notices]
    return None


def _steps(recording: Recording) -> list[Outcome]:
    """Those of the process that makes the most."""
    kind = "step" if any(outcome.kind == "step" for outcome in recording.outcomes) else "update"
    lanes = ([o for o in process.outcomes if o.kind == kind] for process in recording.processes.values())
    return max(lanes, key=len, default=[])


def _course(plain: Sequence[Outcome], nudged: Sequence[Outcome]) -> Course | None:
    """From the sampled weights that training changes: frozen ones would make any model look steady."""
    by_optimizer: defaultdict[Hashable, list[int]] = defaultdict(list)
    for index, (one, other) in enumerate(zip(plain, nudged, strict=False)):
        if len(one.sample) != len(other.sample):
            break
        by_optimizer[one.name, one.site, len(one.sample)].append(index)
    measured: dict[int, tuple[float, float]] = {}
    travelled = 0.0
    for indices in by_optimizer.values():
        a, b = (np.array([run[index].sample for index in indices]) for run in (plain, nudged))
        if (moving := (a != a[0]).any(0) & np.isfinite(a).all(0)).any():
            a, b = a[:, moving], b[:, moving]
            # The median, since a few weights can drift on their own without changing any output.
            gaps, sizes = np.median(distances(a, b), axis=1), np.median(np.abs(a), axis=1)
            for index, gap, scale, x, y in zip(indices, gaps, sizes, a, b, strict=True):
                measured[index] = ratio(float(gap), float(scale)), relative_error(x, y)
            travelled = max(travelled, relative_error(a[0], a[-1]))
    ulp = relative_error(np.array(plain[0].sample), np.array(nudged[0].sample)) if measured else 0.0
    if not 0 < ulp < math.inf:
        return None
    rows = [(ulp, ulp)]
    for index in range(sum(map(len, by_optimizer.values()))):
        rows.append(measured.get(index, rows[-1]))
    typical, overall = map(list, zip(*rows[1:], strict=True))
    return Course(ulp=ulp, travelled=travelled, typical=typical, overall=overall)


def _marks(recording: Recording) -> dict[str, float]:
    marks = (o for o in recording.outcomes if o.kind == "mark" and len(o.parts) == 1)
    return {mark.name: value for mark in marks if isinstance(value := scalar_of(mark.parts[0]), float)}


def _wandering(ulp: float, steps: int) -> float:
    return ulp * math.sqrt(max(steps, _FEWEST_STEPS))


def _onset(by_step: Sequence[float], ulp: float) -> int | None:
    limits = (min(_AMPLIFIED * _wandering(ulp, step), _PARTED) for step in range(len(by_step)))
    return next((step for step, limit in enumerate(limits) if by_step[step] > limit), None)


def _of_one(course: Course, steps: int) -> str:
    peak = f"{size(course.peak)} over {count(steps, 'step')}"
    if course.amplifies_from is None:
        return f"The model damps rounding noise: one ulp ({size(course.ulp)}) stays within {peak}."
    return f"The model amplifies rounding noise: one ulp ({size(course.ulp)}) grows to {peak}."


def _of_both(result: Drift) -> str:
    a, b = result.courses
    peaks = (
        f"one ulp reaches {size(a.peak)} on side A and {size(b.peak)} on side B, over {result.steps:,} steps"
    )
    if result.verdict == "same":
        return f"Both sides damp rounding noise: {peaks}."
    calm, wild = sorted((a, b), key=lambda course: course.peak)
    if wild.peak <= _STEADIER * max(calm.peak, _wandering(calm.ulp, result.steps)):
        return f"Neither side is clearly steadier: {peaks}."
    result.steadier = "A" if calm is a else "B"
    if calm.travelled < wild.travelled / 2:
        result.notes.append(
            f"Side {result.steadier} also moves its weights far less. Make sure that it learns as much."
        )
    though = "" if calm.amplifies_from is None else ", though both amplify rounding noise"
    return f"Side {result.steadier} is steadier{though}: {peaks}."
