from typing import Annotated

import typer

from samebits.cli.exclusions import IgnoredFiles, IgnoredLines, IgnoredPatterns
from samebits.cli.options import Command, Settings, Steps, Time, Timeout, given_settings
from samebits.cli.reporting import Html, Json, reporting_launches


def check(
    context: typer.Context,
    command: Command,
    time: Time = 60,
    steps: Steps = None,
    runs: Annotated[
        int, typer.Option(min=2, metavar="N", help="How many runs must match to count as the same.")
    ] = 2,
    timeout: Timeout = 60,
    settings: Settings = None,
    ignored_files: IgnoredFiles = None,
    ignored_patterns: IgnoredPatterns = None,
    ignored_lines: IgnoredLines = None,
    json: Json = None,
    html: Html = None,
) -> None:
    """Find out whether CMD repeats, and if not, why."""
    from samebits.diagnosis.reruns import check as diagnosis

    reporting_launches(
        lambda lab, limits: diagnosis.check(lab, given_settings(context, settings), limits, runs),
        command,
        time,
        steps,
        timeout,
        json,
        html,
        context,
    )
