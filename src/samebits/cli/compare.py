import typer

from samebits.cli.exclusions import IgnoredFiles, IgnoredLines, IgnoredPatterns
from samebits.cli.options import A, B, BCommand, Command, Settings, Steps, Time, Timeout, given_sides
from samebits.cli.reporting import Html, Json, reporting_launches


def compare(
    context: typer.Context,
    command: Command,
    a: A = None,
    b: B = None,
    b_command: BCommand = None,
    time: Time = 60,
    steps: Steps = None,
    timeout: Timeout = 60,
    settings: Settings = None,
    ignored_files: IgnoredFiles = None,
    ignored_patterns: IgnoredPatterns = None,
    ignored_lines: IgnoredLines = None,
    json: Json = None,
    html: Html = None,
) -> None:
    """Find out why CMD gives another result on side B. With no sides: CPU against GPU."""
    from samebits.diagnosis.sides import compare as diagnosis

    reporting_launches(
        lambda lab, limits: diagnosis.compare(
            lab, given_sides(context, command, settings, a, b, b_command), limits
        ),
        command,
        time,
        steps,
        timeout,
        json,
        html,
        context,
    )
