"""The tables and plots of `spread` and `drift`."""

import statistics
from collections.abc import Iterator, Sequence

from samebits.report.blocks import Block, Plot, Rows, Strip, Strips
from samebits.report.luck import MOST_SEEDS, Contrast, Drift, Interval, Run, Spread
from samebits.report.tables import table
from samebits.report.wording import duration, size

_BRIEF_SEEDS = 10


def of_spread(result: Spread) -> Iterator[Block | None]:
    shown, samples, contrast = result.shown, result.samples, result.contrast
    names = ["Side A", "Side B"] if len(samples) > 1 else ["Your runs"]
    named = list(zip(names, samples, strict=True))

    def span(interval: Interval) -> str:
        return f"{shown(interval[0])} to {shown(interval[1])}"

    rows = [
        (name, str(len(sample.values)), shown(sample.mean), shown(sample.deviation), span(sample.interval))
        for name, sample in named
        if sample.mean is not None and sample.deviation is not None and sample.interval
    ]
    header = samples[0].metric, "Runs", "Mean", "Deviation", "95% interval of the mean"
    yield table("", header, rows, range(len(rows)))
    if contrast:
        what = "B minus A, seed by seed" if result.against is None else f"{result.against:g} minus the mean"
        within = f"{contrast.level:.0%} interval {span(contrast.interval)}"
        is_open = result.verdict == "inconclusive" and bool(contrast.seeds_needed or result.complete)
        difference = "Difference", f"{shown(contrast.difference)}, {within} ({what})"
        yield Rows([difference, *(_to_settle(result, contrast) if is_open else ())])

    strips = [Strip(name, [*sample.values.values()], sample.mean, sample.interval) for name, sample in named]
    if any(sample.deviation for sample in samples):
        line = None if result.against is None else (f"{result.against:g}", result.against)
        yield Strips("Each run", strips, line)
    if contrast and len(samples) > 1 and any(contrast.interval):
        a, b = (sample.values for sample in samples)
        gaps = [b[seed] - a[seed] for seed in a if seed in b]
        yield Strips(
            "Each pair", [Strip("B minus A", gaps, contrast.difference, contrast.interval)], ("no gap", 0.0)
        )

    def cell(run: Run | None) -> str:
        return "" if run is None else "none" if run.value is None else shown(run.value)

    by_seed = [{run.seed: run for run in sample.runs} for sample in samples]
    seeds = sorted({seed for runs in by_seed for seed in runs})
    listing = [
        (str(seed), *(cell(runs.get(seed)) for runs in by_seed), _problems(seed, by_seed)) for seed in seeds
    ]
    lost = [index for index, row in enumerate(listing) if row[-1]]
    yield table("By seed", ("Seed", *names, "Problem"), listing, lost[:_BRIEF_SEEDS])


def _to_settle(result: Spread, contrast: Contrast) -> Iterator[tuple[str, str]]:
    if needed := contrast.seeds_needed:
        seconds = sum(statistics.mean(run.seconds for run in sample.runs) for sample in result.samples)
        more = duration((needed - contrast.seeds) * seconds)
        yield (
            "To settle it",
            f"--seeds {needed}, if the gap stays as it is. That resumes, for about {more} more.",
        )
    else:
        yield "To settle it", f"Even {MOST_SEEDS:,} seeds would not, if the gap stays as it is."
    yield "", f"Or raise --margin, the smallest gap that matters, from {result.shown(contrast.margin)}."


def _problems(seed: int, sides: Sequence[dict[int, Run]]) -> str:
    return "; ".join(
        f"{side}: " * (len(sides) > 1) + problem
        for side, runs in zip("AB", sides, strict=False)
        if seed in runs and (problem := runs[seed].problem)
    )


def of_drift(result: Drift) -> Iterator[Block | None]:
    courses = result.courses
    series = (
        {"Side A": courses[0].typical, "Side B": courses[1].typical}
        if len(courses) > 1
        else {"The typical weight": courses[0].typical, "All weights": courses[0].overall}
    )
    labels = [f"step {step}" for step in range(result.steps)]
    cut = {name: values[: result.steps] for name, values in series.items()}
    yield Plot("Distance between the runs", labels, dict(cut), in_terminal=True)
    rows = [
        (
            side * (len(courses) > 1),
            size(course.peak),
            size(course.typical[result.steps - 1]),
            "no" if course.amplifies_from is None else f"from step {course.amplifies_from}",
            size(course.travelled),
            ", ".join(f"{name} {a:.7g} -> {b:.7g}" for name, (a, b) in course.marks.items()),
        )
        for side, course in zip("AB", courses, strict=False)
    ]
    header = "Side", "Peak", "At the end", "Amplifies", "Training moved by", "Marks, plain and one ulp off"
    yield table("", header, rows, range(len(rows)))
