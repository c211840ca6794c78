import typer

from samebits.cli.options import Settings, given_settings
from samebits.cli.reporting import Html, Json, reporting


def env(context: typer.Context, settings: Settings = None, json: Json = None, html: Html = None) -> None:
    """Show what determines the numbers here, and what does not fit together."""
    from samebits.diagnosis.mismatches import report
    from samebits.launch.survey import survey

    reporting(lambda: report(survey(given_settings(context, settings))), json, html)
