import typer

from samebits.cli.exclusions import IgnoredFiles, IgnoredLines, IgnoredPatterns
from samebits.cli.options import Command, Settings, Steps, Time, Timeout, given_settings
from samebits.cli.reporting import Html, Json, reporting_launches


def sweep(
    context: typer.Context,
    command: Command,
    time: Time = 15,
    steps: Steps = None,
    timeout: Timeout = 60,
    settings: Settings = None,
    ignored_files: IgnoredFiles = None,
    ignored_patterns: IgnoredPatterns = None,
    ignored_lines: IgnoredLines = None,
    json: Json = None,
    html: Html = None,
) -> None:
    """Vary each setting that applies here, and show which change the result of CMD."""
    from samebits.diagnosis.sides import sweep as diagnosis

    reporting_launches(
        lambda lab, limits: diagnosis.sweep(lab, given_settings(context, settings), limits),
        command,
        time,
        steps,
        timeout,
        json,
        html,
        context,
    )
