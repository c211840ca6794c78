"""Runs the rules over files, and fixes them or shows the patch."""

import gc
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Literal

from samebits.errors import SamebitsError
from samebits.lint.module import Hit, Module, position
from samebits.lint.rewrites import rewrite
from samebits.lint.selection import RULES
from samebits.lint.sources import Source
from samebits.recording.hardware import usable_cores
from samebits.report.lint import Finding, LintReport

Action = Literal["report", "fix", "diff"]

_FILES_A_PROCESS = 50
_MOST_PROCESSES = 8
_CODE_WIDTH = 200


def lint(files: Sequence[Path], rules_for: Callable[[Path], set[str]], action: Action) -> LintReport:
    jobs = (partial(_lint_file, action), files, map(rules_for, files))
    processes = min(len(files) // _FILES_A_PROCESS, usable_cores(), _MOST_PROCESSES)
    if processes > 1:
        # A tree is many objects and no cycle, so collecting often only costs time.
        with ProcessPoolExecutor(processes, initializer=gc.set_threshold, initargs=(200_000,)) as pool:
            parts = list(pool.map(*jobs, chunksize=16))
    else:
        parts = list(map(*jobs))
    return LintReport(
        findings=[finding for part in parts for finding in part.findings],
        files=len(files),
        lines=sum(part.lines for part in parts),
        fixed=sum(part.fixed for part in parts),
        diff="".join(part.diff or "" for part in parts) if action == "diff" else None,
        errors=[error for part in parts for error in part.errors],
    )


def _lint_file(action: Action, path: Path, rules: set[str]) -> LintReport:
    try:
        source = Source(path, path.read_bytes())
    except OSError as error:
        return LintReport(errors=[f"cannot read {path}: {error.strerror}"])
    report = LintReport(lines=len(source.lines))
    hits = _hits(source, rules)
    if action != "report" and (change := rewrite(source, (hit for _, hit in hits))):
        if action == "diff":
            report.diff = change.patch()
        else:
            try:
                change.apply()
                report.fixed = sum(hit.edit is not None for _, hit in hits)
                source = Source(path, change.after)
                hits = _hits(source, rules)
            except SamebitsError as error:
                report.errors = [str(error)]
    file = path.as_posix()
    report.findings = [
        Finding(rule="syntax-error", file=file, **place._asdict(), message=f"This does not parse: {reason}.")
        for place, reason in source.errors
    ] + [
        Finding(
            rule=rule,
            file=file,
            **source.place(hit.node)._asdict(),
            message=hit.message,
            fix=hit.fix,
            fixable=hit.edit is not None,
            code=source.lines[hit.node.lineno - 1].strip()[:_CODE_WIDTH],
        )
        for rule, hit in hits
    ]
    return report


def _hits(source: Source, rules: set[str]) -> list[tuple[str, Hit]]:
    module = Module(source)
    found = []
    for rule in sorted(rules):
        try:
            found += [(rule, hit) for hit in RULES[rule](module) if not source.suppresses(rule, hit.node)]
        except RecursionError:
            source.note(SyntaxError(f"an expression is nested too deeply for {rule}"), None)
    return sorted(found, key=lambda pair: position(pair[1].node))
