"""What `lint` found, and its forms: a line for each finding, annotations, a patch, and blocks."""

from collections.abc import Iterator

from msgspec import Struct

from samebits.report.blocks import Block, Card, Excerpt, Headline
from samebits.report.wording import count

_IN_MESSAGES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTIES = _IN_MESSAGES | str.maketrans({":": "%3A", ",": "%2C"})


class Finding(Struct, kw_only=True):
    rule: str
    file: str
    cell: int | None
    line: int
    column: int
    message: str
    fix: str = ""
    fixable: bool = False
    code: str = ""

    @property
    def location(self) -> str:
        return f"{self.file}:{f'cell {self.cell}:' if self.cell else ''}{self.line}:{self.column}"

    @property
    def advice(self) -> str:
        return f"{self.message} Fix: {self.fix}." if self.fix else self.message


class LintReport(Struct, kw_only=True):
    findings: list[Finding] = []
    """After `--fix`, those that remain."""
    files: int = 0
    lines: int = 0
    fixed: int = 0
    diff: str | None = None
    """What `--diff` prints."""
    errors: list[str] = []
    """Files that could not be read or rewritten."""

    @property
    def exit_code(self) -> int:
        return 2 if self.errors else int(bool(self.findings if self.diff is None else self.diff))

    @property
    def summary(self) -> str:
        found = count(len(self.findings), "finding") if self.findings else "No findings"
        fixable = sum(finding.fixable for finding in self.findings)
        sentences = [f"Fixed {self.fixed:,}."] if self.fixed else []
        sentences.append(f"{found} {'left ' if self.fixed else ''}in {count(self.files, 'file')}.")
        return " ".join([*sentences, f"{fixable:,} fixable with --fix [*]."] if fixable else sentences)


def blocks(report: LintReport) -> Iterator[Block]:
    yield Headline(report.summary, "doubtful" if report.findings else "good")
    for one in report.findings:
        rows = [("Fix", one.fix)] if one.fix else []
        yield Card(one.location, one.rule, "fixable" * one.fixable, "good", one.code, [one.message], rows)
    if report.diff:
        yield Excerpt("--fix would change:", report.diff.splitlines())


def concise(report: LintReport) -> Iterator[str]:
    for one in report.findings:
        yield f"{one.location}: {one.rule} {'[*] ' * one.fixable}{one.advice}"
    yield report.summary


def github(report: LintReport) -> Iterator[str]:
    for one in report.findings:
        # A cell's line is not a line of the file.
        place = {} if one.cell else {"line": str(one.line), "col": str(one.column)}
        properties = {"title": f"samebits ({one.rule})", "file": one.file, **place}
        listed = ",".join(f"{key}={value.translate(_IN_PROPERTIES)}" for key, value in properties.items())
        yield f"::error {listed}::" + f"{one.location}: {one.rule} {one.advice}".translate(_IN_MESSAGES)
