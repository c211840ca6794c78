"""A result's lists as tables and plots. Each is None if there is nothing to show."""

import heapq
from collections.abc import Iterable, Mapping, Sequence

from samebits.recording.environment import is_numerical_package
from samebits.recording.manifest import Fact
from samebits.report.blocks import Plot, Table
from samebits.report.result import Effect, Gap, Layer, Suspicion
from samebits.report.wording import location, size

_BRIEF = 8


def table(
    title: str, header: Sequence[str], rows: Sequence[Sequence[str]], brief: Iterable[int]
) -> Table | None:
    """Leaves out the columns that are empty."""
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    kept = [[row[index] for index in used] for row in rows]
    return Table(title, [header[index] for index in used], kept, sorted(brief)) if rows else None


def gaps(found: Sequence[Gap]) -> Table | None:
    header = "Name", "Relative error", "Largest", "Median ulps", "Elements", "Predictions", "PSNR", "Note"
    rows = [
        (
            gap.name,
            size(gap.relative_error),
            size(gap.largest),
            "" if gap.ulps is None else f"{gap.ulps:,.0f}" if gap.ulps < 1e6 else size(gap.ulps),
            f"{gap.differing:,} of {gap.size:,}" if gap.size else "",
            "{:,} of {:,} changed".format(*gap.predictions) if gap.predictions else "",
            "" if gap.psnr is None else f"{gap.psnr:.1f} dB",
            gap.mismatch or "",
        )
        for gap in found
    ]
    return table("How large it is", header, rows, range(len(rows))[:_BRIEF])


def layers(found: Sequence[Layer]) -> Table | None:
    header = "Layer", "Line", "A against B", "A's own error", "B's own error", "Role"
    rows = [
        (
            layer.name,
            location(layer.file, layer.line) if layer.file else "",
            size(layer.gap) if layer.gap or layer.role == "equal" else "",
            *map(size, layer.errors),
            layer.role,
        )
        for layer in found
    ]
    telling = [index for index, layer in enumerate(found) if layer.role in ("introduces", "amplifies")]
    brief = {*telling[:1], *heapq.nlargest(_BRIEF - 2, telling, key=lambda i: found[i].gap), len(found) - 1}
    return table("Error by layer", header, rows, range(len(rows)) if len(rows) <= 2 * _BRIEF else brief)


def layer_plot(found: Sequence[Layer]) -> Plot | None:
    series: dict[str, Sequence[float | None]] = {"A against B": [layer.gap for layer in found]}
    for index, side in enumerate("AB"):
        if any(layer.errors[index] for layer in found):
            series[f"{side}'s own error"] = [layer.errors[index] for layer in found]
    return Plot("Error by layer", [layer.name for layer in found], series) if len(found) > 1 else None


def step_plot(found: Sequence[tuple[int, float]]) -> Plot | None:
    labels, series = [f"step {step}" for step, _ in found], [error for _, error in found]
    return Plot("Error of the weights by step", labels, {"A against B": series}) if len(found) > 1 else None


def _both(fact: Fact) -> tuple[str, str]:
    return "none" if fact.a is None else fact.a, "none" if fact.b is None else fact.b


def suspicions(found: Sequence[Suspicion]) -> Table | None:
    rows = [(s.fact.name, *_both(s.fact), s.support, s.reason) for s in found]
    header = "Difference", "A", "B", "As the cause", "Because"
    return table("What differs, the likeliest cause first", header, rows, range(len(rows))[:_BRIEF])


def environments(facts: Sequence[Fact], ranked: bool) -> Table | None:
    """If the differences are `ranked` in another table, a terminal needs none of this one."""
    shown = sorted(facts, key=lambda fact: fact.a == fact.b)
    rows = [(fact.section, fact.name, *_both(fact)) for fact in shown]
    differing = 0 if ranked else sum(fact.a != fact.b for fact in facts)
    found = table("The environments", ("Kind", "Name", "A", "B"), rows, range(min(differing, _BRIEF)))
    return found._replace(others="that are equal") if found and differing <= _BRIEF else found


def effects(found: Sequence[Effect]) -> Table | None:
    verdicts = {True: "changes", False: "same bits", None: "fails"}
    rows = [
        (
            e.setting,
            verdicts[e.changes],
            size(e.relative_error),
            f"{e.step_time:.2f}x" if e.step_time else "",
            e.where,
        )
        for e in found
    ]
    return table("", ("Setting", "Result", "Relative error", "Step time", "Where"), rows, range(len(rows)))


def packages(versions: Mapping[str, str]) -> Table | None:
    brief = (index for index, name in enumerate(versions) if is_numerical_package(name))
    return table("Packages", ("Name", "Version"), list(versions.items()), brief)
