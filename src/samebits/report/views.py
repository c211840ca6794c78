"""What a report says, and in which order: verdict and fix first."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from samebits.report import lint, luck_views, tables, transfers
from samebits.report.blocks import Block, Card, Excerpt, Headline, Notes, Pictures, Rows, Tone
from samebits.report.luck import Drift, Spread
from samebits.report.result import Cause, Drifted, EnvironmentReport, Numerics, Result
from samebits.report.wording import count, location

_LINES_OF_A_KIND = 4
_PRINTED_WIDTH = 200
_TONES: dict[str, Tone] = {
    "same": "good",
    "differs": "bad",
    "inconclusive": "doubtful",
    "rounding": "good",
    "defect": "bad",
    "reduced-precision": "doubtful",
}


def blocks(report: Result | EnvironmentReport | lint.LintReport) -> list[Block]:
    if isinstance(report, lint.LintReport):
        return list(lint.blocks(report))
    found = _of_result(report) if isinstance(report, Result) else _of_environment(report)
    return [block for block in found if block is not None]


def _of_result(result: Result) -> Iterator[Block | None]:
    yield Headline(result.summary, _TONES[result.verdict])
    if result.sides:
        yield Rows([("Side A", result.sides[0]), ("Side B", result.sides[1])])
    if isinstance(result, Spread):
        yield from luck_views.of_spread(result)
    if isinstance(result, Drift):
        yield from luck_views.of_drift(result)
    if isinstance(result, transfers.Transfers):
        yield from transfers.blocks(result)
    yield from map(_cause, result.causes)
    if result.numerics:
        yield _numerics(result.numerics)
    yield from map(_drifted, result.replicas)
    if rows := list(_rows(result)):
        yield Rows(rows)
    yield tables.effects(result.effects)
    if result.pictures:
        yield Pictures(result.pictures)
    yield tables.gaps(result.gaps)
    yield tables.layer_plot(result.layers)
    yield tables.layers(result.layers)
    yield tables.step_plot(result.by_step)
    yield tables.suspicions(result.suspicions)
    yield tables.environments(result.environments, ranked=bool(result.suspicions))
    if result.printed:
        lines = [
            f"{sign} {line[:_PRINTED_WIDTH]}"
            for pair in result.printed
            for sign, line in zip("-+", pair, strict=True)
        ]
        yield Excerpt("Only noise differs, as in:" if result.verdict == "same" else "What differs:", lines)
    if result.output:
        yield Excerpt("Its output ends:", result.output.splitlines())
    if result.notes:
        yield Notes(result.notes)
    if rows := list(_next_steps(result)):
        yield Rows(rows)


def _cause(cause: Cause) -> Card:
    tone: Tone = "good" if cause.proven else "doubtful"
    tag = "proven" if cause.proven else "not proven"
    where = location(cause.file, cause.line)
    return Card(where, cause.kind, tag, tone, cause.code, cause.explanation, [("Fix", cause.fix)])


def _drifted(found: Drifted) -> Card:
    where = location(found.file, found.line)
    return Card(where, "replicas drift apart", "", "bad", found.code, found.explanation, [("Fix", found.fix)])


def _numerics(found: Numerics) -> Card:
    tag = "from samples" if found.errors == (None, None) else "checked in float64"
    rows = [("To show it", shlex.join(["python", found.script]))] if found.script else []
    where = location(found.file, found.line)
    return Card(where, found.grade, tag, _TONES[found.grade], found.code, found.explanation, rows)


def _rows(result: Result) -> Iterator[tuple[str, str]]:
    if first := result.first_difference:
        where = [
            f"{first.op} (module {first.module})" if first.module and first.module != first.op else first.op
        ]
        where += [f"at {location(first.file, first.line)}"] if first.file else []
        if first.process != "main" or first.ranks:
            where.append(f"on rank {first.rank}" if first.ranks else f"in process {first.process}")
        yield "First seen", " ".join(where)
        if first.tensors:
            named = (f"item {name}" if name.isdigit() else name for name in first.tensors)
            yield "", f"It shows in {', '.join(named)}."
        if first.passage:
            yield "", first.passage
    if result.repeat_command:
        yield "Without edits", shlex.join(result.repeat_command)
        cost = f" A step takes about {result.repeat_cost:.1f}x as long." if result.repeat_cost else ""
        yield "", f"Tried, and it repeats.{cost}"
    kinds = defaultdict(list)
    for source in result.harmless:
        kinds[source.kind].append(location(source.file, source.line))
    for index, (kind, lines) in enumerate(kinds.items()):
        more = f" and {len(lines) - _LINES_OF_A_KIND} more" if len(lines) > _LINES_OF_A_KIND else ""
        yield "" if index else "Harmless", f"{kind} at {', '.join(lines[:_LINES_OF_A_KIND])}{more}"


def _next_steps(result: Result) -> Iterator[tuple[str, str]]:
    if result.closer_look:
        yield "Closer look", shlex.join(result.closer_look)
        yield "", "Run that on both sides, each with its own settings, and diff the two."
    if result.pin is not None:
        for index, advice in enumerate(result.pin or ["nothing needs pinning"]):
            yield "" if index else "To pin", advice


def _of_environment(report: EnvironmentReport) -> Iterator[Block | None]:
    if report.findings:
        yield Headline(f"{count(len(report.findings), 'finding')} in this environment.", "doubtful")
    else:
        yield Headline("No mismatch and no contradictory flags here.", "good")
    for finding in report.findings:
        yield Card("", finding.rule, "", "doubtful", "", [finding.message], [("Fix", finding.fix)])
    for title, facts in report.environment.sections().items():
        if title == "packages":
            yield tables.packages(facts)
        elif facts:
            yield Rows(list(facts.items()), title.capitalize())
