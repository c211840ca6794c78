"""How every reporting verb delivers its result."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from samebits.cli.exclusions import get_exclusions
from samebits.errors import SamebitsError

if TYPE_CHECKING:
    from samebits.diagnosis.experiments import Limits
    from samebits.launch.lab import Lab
    from samebits.report.lint import LintReport
    from samebits.report.result import EnvironmentReport, Result

Json = Annotated[
    str | None,
    typer.Option(
        "--json", metavar="PATH|-", help="Write the result as JSON; with -, to stdout in place of the report."
    ),
]
Html = Annotated[str | None, typer.Option("--html", metavar="PATH", help="Write the report as a page.")]


def reporting(
    find: Callable[[], "Result | EnvironmentReport | LintReport"],
    json_path: str | None,
    html_path: str | None,
    show: Callable[[Any], None] | None = None,
) -> NoReturn:
    """`show` prints the result in a form of the verb's own."""
    from rich.console import Console

    from samebits.recording.redaction import Redactor
    from samebits.report import terminal, views
    from samebits.report.encoding import as_json
    from samebits.report.result import Result

    for path in filter(None, (html_path, json_path if json_path != "-" else None)):
        _require_writable(Path(path))
    try:
        result = find()
    except SamebitsError as error:
        if json_path != "-":
            raise
        result = Result(verdict="inconclusive", summary=str(error), error=True)

    result = Redactor.of_this_process().redacted(result)
    blocks = views.blocks(result)
    if json_path != "-" or result.exit_code > 1:
        stream = sys.stderr if json_path == "-" else sys.stdout
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        show(result) if show and json_path != "-" else terminal.show(blocks, Console(file=stream))
    if json_path:
        encoded = as_json(result)
        sys.stdout.write(encoded) if json_path == "-" else _write(json_path, encoded)
    if html_path:
        from samebits.report import page

        _write(html_path, page.render(blocks))
    raise typer.Exit(result.exit_code)


def reporting_launches(
    investigate: Callable[["Lab", "Limits"], "Result"],
    command: list[str],
    seconds: float,
    steps: int | None,
    timeout: float,
    json_path: str | None,
    html_path: str | None,
    context: typer.Context | None = None,
) -> NoReturn:
    """`context` is that of a subcommand with a time limit and the options that exclude output."""
    from samebits.diagnosis.experiments import Limits
    from samebits.launch.lab import Lab
    from samebits.report.progress import LaunchDisplay

    display = LaunchDisplay(seconds or None)

    def find() -> "Result":
        with display.shown():
            is_default_time = bool(
                context and getattr(context.get_parameter_source("time"), "name", "") == "DEFAULT"
            )
            lab = Lab(command, timeout, display, get_exclusions(context) if context else None)
            return investigate(lab, Limits(seconds or None, steps, is_default_time))

    reporting(find, json_path, html_path)


def _write(path: str, report: str) -> None:
    try:
        Path(path).write_text(report, encoding="utf-8")
    except OSError as error:
        raise SamebitsError(f"cannot write a report to {path}: {error.strerror}") from None


def _require_writable(path: Path) -> None:
    """Before the launches, whose result would otherwise be lost."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise SamebitsError(f"cannot write a report to {path}")
