import typer

from samebits.cli.options import Allowed, Command, From, Mode, Pins, Seed, Settings, run_options


def run(
    context: typer.Context,
    command: Command,
    seed: Seed = "0",
    mode: Mode = "repeatable",
    settings: Settings = None,
    pins: Pins = None,
    allowed: Allowed = None,
    earlier: From = None,
) -> None:
    """Run CMD so that it repeats."""
    from samebits.launch import run as launcher

    raise typer.Exit(
        launcher.run(command, run_options(context, seed, mode, settings, pins, allowed, earlier))
    )
