import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from samebits.cli.exclusions import IgnoredFiles, IgnoredLines, IgnoredPatterns, get_exclusions
from samebits.cli.options import Allowed, Command, From, Mode, Pins, Seed, Settings, Steps, run_options
from samebits.errors import SamebitsError

if TYPE_CHECKING:
    from samebits.probe.plan import Window


def record(
    context: typer.Context,
    command: Command,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder.")],
    ops: Annotated[
        str,
        typer.Option(
            metavar="none|all|A:B", help="The steps to record op by op, from A up to but not including B."
        ),
    ] = "0:3",
    whole: Annotated[
        bool,
        typer.Option(
            "--whole", help="Keep weights and those ops' tensors whole, and check each op in float64."
        ),
    ] = False,
    steps: Steps = None,
    seed: Seed = "0",
    mode: Mode = "none",
    settings: Settings = None,
    pins: Pins = None,
    allowed: Allowed = None,
    earlier: From = None,
    ignored_files: IgnoredFiles = None,
    ignored_patterns: IgnoredPatterns = None,
    ignored_lines: IgnoredLines = None,
) -> None:
    """Run CMD, and keep digests of its outcomes and ops."""
    from samebits.launch import run as launcher

    options = run_options(context, seed, mode, settings, pins, allowed, earlier)
    raise typer.Exit(
        launcher.record(
            command, options, output, _parse_window(ops, whole), steps, whole, get_exclusions(context)
        )
    )


def _parse_window(ops: str, whole: bool) -> "Window | None":
    from samebits.probe.plan import Window

    if ops == "none":
        return None
    bounds = re.fullmatch(r"([0-9]{0,12}):([0-9]{0,12})", ":" if ops == "all" else ops)
    if not bounds or (bounds[2] and int(bounds[1] or 0) >= int(bounds[2])):
        raise SamebitsError(f"--ops takes none, all, or A:B with A below B, not {ops!r}")
    return Window(int(bounds[1] or 0), int(bounds[2]) if bounds[2] else None, whole, whole)
