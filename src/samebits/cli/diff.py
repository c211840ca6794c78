from pathlib import Path
from typing import Annotated

import typer

from samebits.cli.exclusions import IgnoredFiles, IgnoredLines, IgnoredPatterns, get_exclusions
from samebits.cli.reporting import Html, Json, reporting


def diff(
    context: typer.Context,
    a: Annotated[Path, typer.Argument(metavar="A", help="The baseline.", show_default=False)],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another of the same kind.", show_default=False)],
    rtol: Annotated[
        float | None, typer.Option(min=0, metavar="X", help="Allow this share of A's value in each element.")
    ] = None,
    atol: Annotated[
        float | None, typer.Option(min=0, metavar="X", help="Allow this much more in each element.")
    ] = None,
    ignored_files: IgnoredFiles = None,
    ignored_patterns: IgnoredPatterns = None,
    ignored_lines: IgnoredLines = None,
    json: Json = None,
    html: Html = None,
) -> None:
    """Compare two recordings, env files, spreads, checkpoints, tables, images, other files or directories."""
    from samebits.diagnosis import diff as diagnosis

    reporting(lambda: diagnosis.diff(a, b, rtol, atol, get_exclusions(context)), json, html)
