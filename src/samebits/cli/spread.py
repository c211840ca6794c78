import math
from typing import TYPE_CHECKING, Annotated

import typer

from samebits.cli.options import A, B, BCommand, Command, Settings, Timeout, given_sides
from samebits.cli.reporting import Html, Json, reporting_launches
from samebits.errors import SamebitsError

if TYPE_CHECKING:
    from samebits.diagnosis.experiments import Limits
    from samebits.launch.lab import Lab
    from samebits.report.result import Result


def spread(
    context: typer.Context,
    command: Command,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A name given to samebits.mark, or a key or column in --file."),
    ] = None,
    pattern: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="Take the last match's group, or else the number after it."),
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A file that CMD writes: JSON, CSV, or text for --pattern."),
    ] = None,
    seeds: Annotated[int, typer.Option(min=2, metavar="N", help="Run the seeds 1 to N on each side.")] = 10,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="VALUE|PATH", help="A published number, or the --json report of another spread."
        ),
    ] = None,
    against_runs: Annotated[
        int, typer.Option(min=1, metavar="N", help="Of how many runs the published number is the mean.")
    ] = 1,
    margin: Annotated[
        float | None, typer.Option(min=0, metavar="X", help="The smallest gap that matters to you.")
    ] = None,
    a: A = None,
    b: B = None,
    b_command: BCommand = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Do not resume from earlier runs.")] = False,
    timeout: Timeout = 60,
    settings: Settings = None,
    json: Json = None,
    html: Html = None,
) -> None:
    """Run CMD under several seeds, and tell a real gap in a metric from luck."""

    def investigate(lab: "Lab", limits: "Limits") -> "Result":
        from samebits.diagnosis.luck import spread as diagnosis
        from samebits.diagnosis.luck.exchange import read_against
        from samebits.diagnosis.luck.metric import Metric

        sides = given_sides(context, command, settings, a, b, b_command)
        if against is not None and len(sides) > 1:
            raise SamebitsError("give either --against or two sides. With --against, settings go in --set.")
        if not math.isfinite(margin or 0):
            raise SamebitsError("--margin takes a finite number")
        other = None if against is None else read_against(against, against_runs)
        return diagnosis.spread(lab, sides, Metric(metric, pattern, file), seeds, other, margin, not fresh)

    reporting_launches(investigate, command, 0, None, timeout, json, html)
