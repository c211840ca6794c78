"""What `transfers` found, and how a report shows it."""

from collections.abc import Iterator

from msgspec import Struct, field
from rich.filesize import decimal

from samebits.recording.events import BeatKind
from samebits.report import tables
from samebits.report.blocks import Block, Card, Notes, Rows
from samebits.report.result import Result
from samebits.report.wording import location

_NEEDED_SHOWN = 8
_STEPS = {"optimizer": "an optimizer's step", "backward": "a backward pass", "call": "a call of the model"}


class Finding(Struct, kw_only=True):
    rule: str
    file: str | None = None
    line: int | None = None
    message: str
    avoidable: bool = False
    count_per_step: float = 0
    bytes_per_step: int = 0
    seconds_per_step: float | None = None
    """Only on a real GPU."""
    total_count: int = 0
    total_bytes: int = 0
    kind: str
    """`upload`, `download`, `wait` or `note`."""
    made_at: str | None = None
    libraries: list[str] = []
    code: str = ""
    fix: str = ""


class Waste(Struct):
    """All that is avoidable."""

    count_per_step: float
    bytes_per_step: int


class Fix(Struct):
    kept: bool
    summary: str
    lines: list[str]
    """As they were numbered before."""
    before: Waste
    after: Waste | None = None


class Utilisation(Struct):
    seconds_per_step: float
    cpu: float
    """In cores."""
    gpu: float | None
    """The share of the time in which a kernel ran."""


class Transfers(Result, kw_only=True):
    findings: list[Finding] = field(default_factory=list)
    """The worst first. After `--fix`, those that remain."""
    simulated: bool
    counted_by: BeatKind | None = None
    utilisation: Utilisation | None = None
    fix: Fix | None = None

    @property
    def waste(self) -> Waste:
        found = [finding for finding in self.findings if finding.avoidable]
        return Waste(round(sum(f.count_per_step for f in found), 3), sum(f.bytes_per_step for f in found))


def blocks(result: Transfers) -> Iterator[Block | None]:
    if fix := result.fix:
        rows = [("--fix", fix.summary), *([("Lines", ", ".join(fix.lines))] if fix.lines else [])]
        sides = (("Before", fix.before), ("After", fix.after)) if fix.after else ()
        yield Rows(rows + [(name, _amount(waste, "avoidable transfer")) for name, waste in sides])
    if load := result.utilisation:
        gpu = "unknown" if load.gpu is None else f"{load.gpu:.0%} busy"
        yield Rows([("A step", _time(load.seconds_per_step)), ("CPU", f"{load.cpu:.1f} cores"), ("GPU", gpu)])
    yield from (_card(finding) for finding in result.findings if finding.fix)
    needed = [_row(finding) for finding in result.findings if not finding.fix]
    header = "Line", "Why", "What", "Each step", "Time", "In all"
    yield tables.table("Needed", header, needed, range(len(needed))[:_NEEDED_SHOWN])
    if result.counted_by and result.verdict != "inconclusive":
        simulated = " The GPU was simulated, so there are counts and no times." if result.simulated else ""
        yield Notes([f"A step is {_STEPS[result.counted_by]}.{simulated}"])


def _number(value: float) -> str:
    """To three digits or to the unit, and never with an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _time(seconds: float | None) -> str:
    return f"{_number(1000 * seconds)} ms" if seconds else ""


def _amount(of: Finding | Waste, noun: str) -> str:
    size = f", {decimal(of.bytes_per_step)}" if of.bytes_per_step else ""
    return f"{_number(of.count_per_step)} {noun}{'' if of.count_per_step == 1 else 's'} a step{size}"


def _card(finding: Finding) -> Card:
    amounts = [
        _amount(finding, finding.kind) if finding.avoidable else "note",
        _time(finding.seconds_per_step),
    ]
    return Card(
        location(finding.file, finding.line) if finding.file else "",
        finding.rule,
        ", ".join(filter(None, amounts)),
        "bad" if finding.avoidable else "doubtful",
        finding.code,
        [finding.message],
        [("Fix", finding.fix)],
    )


def _row(finding: Finding) -> tuple[str, ...]:
    inside = f" in {', '.join(finding.libraries)}" if finding.libraries else ""
    each_step = f"{_number(finding.count_per_step)}x, {decimal(finding.bytes_per_step)}"
    return (
        location(finding.file, finding.line),
        finding.rule,
        finding.kind + inside,
        each_step if finding.count_per_step else "",
        _time(finding.seconds_per_step),
        f"{finding.total_count:,}x, {decimal(finding.total_bytes)}",
    )
