import sys
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from samebits.cli.defaults import project_file
from samebits.cli.reporting import Html, Json, reporting

if TYPE_CHECKING:
    from samebits.report.lint import LintReport


class Format(str, Enum):
    concise = "concise"
    full = "full"
    github = "github"


def lint(
    context: typer.Context,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Scripts, notebooks and folders. [default: .]"),
    ] = None,
    fix: Annotated[bool, typer.Option(help="Apply the rewrites that change no result.")] = False,
    diff: Annotated[
        bool, typer.Option("--diff", help="Print those rewrites as a patch, and write nothing.")
    ] = False,
    select: Annotated[list[str] | None, typer.Option(metavar="RULE,...", help="Only these rules.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="RULE,...", help="Not these rules.")] = None,
    per_file_ignores: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN=RULE,...", help="Not these rules in those files.")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Skip these in folders, as .gitignore would.")
    ] = None,
    force_exclude: Annotated[
        bool, typer.Option("--force-exclude", help="Skip them even if they are named.")
    ] = False,
    output_format: Annotated[Format, typer.Option(help="How findings are printed.")] = Format.concise,
    json: Json = None,
    html: Html = None,
) -> None:
    """Find host-device waste and reproducibility mistakes without running anything."""
    from samebits.lint import linter
    from samebits.lint.discovery import discover
    from samebits.lint.selection import Selection
    from samebits.report import lint as forms

    # As in ruff, a typed --ignore adds to the project's, and a typed --select starts afresh.
    defaults = context.default_map or {}
    inherited = defaults.get("ignore", [])
    typed = [] if ignore == inherited else ignore or []
    ignored = [*(inherited if select == defaults.get("select") else []), *typed]
    root = file.parent if (file := project_file()) else Path.cwd()

    def find() -> "LintReport":
        selection = Selection(select or ["ALL"], ignored, per_file_ignores or [], root)
        files = discover(paths or [Path()], exclude or [], root, force_exclude)
        report = linter.lint(files, selection.rules_for, "diff" if diff else "fix" if fix else "report")
        for error in report.errors:
            print(f"samebits: {error}", file=sys.stderr)
        return report

    def show(report: "LintReport") -> None:
        from samebits.report.printable import printable

        lines = map(printable, (forms.github if output_format is Format.github else forms.concise)(report))
        if diff:
            sys.stdout.buffer.write((report.diff or "").encode(errors="surrogateescape"))
        (sys.stderr if diff else sys.stdout).writelines(f"{line}\n" for line in lines)

    reporting(find, json, html, show if diff or output_format is not Format.full else None)
