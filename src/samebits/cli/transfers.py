from typing import TYPE_CHECKING, Annotated

import typer

from samebits.cli.options import Command, Settings, Steps, Time, Timeout, given_settings
from samebits.cli.reporting import Html, Json, reporting_launches

if TYPE_CHECKING:
    from samebits.diagnosis.experiments import Limits
    from samebits.launch.lab import Lab
    from samebits.report.result import Result


def transfers(
    context: typer.Context,
    command: Command,
    fix: Annotated[
        bool,
        typer.Option("--fix", help="Apply the safe rewrites, and keep them if the outcomes stay the same."),
    ] = False,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Simulate the GPU even where there is a real one.")
    ] = False,
    time: Time = 30,
    steps: Steps = 200,
    timeout: Timeout = 60,
    settings: Settings = None,
    json: Json = None,
    html: Html = None,
) -> None:
    """List the lines at which a PyTorch script copies to or from the GPU, or waits for it."""
    from samebits.diagnosis.experiments import in_lab
    from samebits.transfers.audit import Audit
    from samebits.transfers.fix import fixed

    def investigate(lab: "Lab", limits: "Limits") -> "Result":
        audit = Audit(lab, given_settings(context, settings), limits, simulate)

        def find() -> "Result":
            result = audit.first()
            return fixed(audit, result) if fix and result.verdict == "differs" else result

        return in_lab(lab, find)

    reporting_launches(investigate, command, time, steps, timeout, json, html)
