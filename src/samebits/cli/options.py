"""The options that several verbs share."""

import re
import secrets
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from samebits.errors import SamebitsError, say
from samebits.settings import MODES, SETTINGS, allowing, parse_settings

if TYPE_CHECKING:
    from samebits.diagnosis.sides.setup import Side
    from samebits.launch.options import RunOptions

Command = Annotated[
    list[str],
    typer.Argument(metavar="[--] CMD...", help="Any command that starts Python.", show_default=False),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help=f"Hold a setting ({', '.join(SETTINGS)}), or an upper-case environment variable.",
    ),
]
A = Annotated[list[str] | None, typer.Option("--a", metavar="KEY=VALUE", help="A setting of side A.")]
B = Annotated[list[str] | None, typer.Option("--b", metavar="KEY=VALUE", help="A setting of side B.")]
BCommand = Annotated[str | None, typer.Option(metavar="'CMD'", help="Another command for side B.")]
Seed = Annotated[
    str,
    typer.Option(
        metavar="N|random",
        help="0 keeps the script's own seeds and fills in the missing ones. Another changes those too.",
    ),
]
Mode = Annotated[str, typer.Option(metavar="|".join(MODES), help="What to hold fixed.")]
Pins = Annotated[
    list[str] | None,
    typer.Option(
        "--pin", metavar="FILE:LINE", help="Derive this line's uuids and random bytes from the seed."
    ),
]
Allowed = Annotated[
    list[str] | None,
    typer.Option("--allow", metavar="OP", help="In portable mode, let this op run on PyTorch's own kernel."),
]
From = Annotated[
    Path | None,
    typer.Option("--from", metavar="MANIFEST", help="Repeat that run, and list what has changed since."),
]
Time = Annotated[
    float,
    typer.Option(min=0, metavar="SECONDS", help="Cut a run this long after its first step; 0 never does."),
]
Timeout = Annotated[
    float, typer.Option(min=1, metavar="SECONDS", help="How long CMD may show no sign of life.")
]
Steps = Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after this many steps.")]


def given_settings(context: typer.Context, assignments: list[str] | None) -> dict[str, str]:
    """Those on the command line add to the project's defaults."""
    return parse_settings([*(context.default_map or {}).get("settings", ()), *(assignments or ())])


def _b_command_words(command: str | None) -> list[str] | None:
    try:
        words = None if command is None else shlex.split(command)
    except ValueError as error:
        raise SamebitsError(f"cannot read --b-command: {str(error).lower()}") from None
    if words == []:
        raise SamebitsError("--b-command is empty")
    return words


def given_sides(
    context: typer.Context,
    command: list[str],
    settings: list[str] | None,
    a: list[str] | None,
    b: list[str] | None,
    b_command: str | None,
) -> list["Side"]:
    """One, unless an option names a side."""
    from samebits.diagnosis.sides.setup import SAME_SIDES, Side, label_of

    shared, other = given_settings(context, settings), _b_command_words(b_command)
    if not (a or b or other):
        return [Side(command, shared, label_of({}, command))]
    settings_a, settings_b = parse_settings(a or ()), parse_settings(b or ())
    sides = [
        Side(command, shared | settings_a, label_of(settings_a, other and command, other)),
        Side(other or command, shared | settings_b, label_of(settings_b, other, command)),
    ]
    if (sides[0].command, sides[0].settings) == (sides[1].command, sides[1].settings):
        raise SamebitsError(SAME_SIDES)
    return sides


def run_options(
    context: typer.Context,
    seed: str,
    mode: str,
    settings: list[str] | None,
    pins: list[str] | None,
    allowed: list[str] | None,
    earlier: Path | None,
) -> "RunOptions":
    """The command line outranks a manifest, which outranks the defaults."""
    from samebits.cli.sites import parse_site
    from samebits.launch.options import RunOptions, is_shareable
    from samebits.recording.manifest import load_manifest

    def typed(name: str) -> bool:
        return getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE"

    manifest = load_manifest(earlier) if earlier else None
    chosen, pins = given_settings(context, settings), pins or []
    if manifest:
        mode = mode if typed("mode") else manifest.mode
        seed = seed if typed("seed") else str(manifest.seed)
        pins = [*manifest.pins, *(pins if typed("pins") else ())]
        kept = [f"{key}={value}" for key, value in manifest.settings.items() if is_shareable(key)]
        chosen = parse_settings([*kept, *(settings or () if typed("settings") else ())])
        for key in manifest.settings.keys() - chosen.keys():
            say(f"that run also set {key}, whose value a manifest does not keep. Give it again with --set.")
    chosen = allowing(chosen, allowed or ())
    if seed == "random":
        seed = str(secrets.randbelow(10**9 - 1) + 1)
        say(f"--seed {seed}")
    if not re.fullmatch(r"-?[0-9]{1,30}", seed):
        raise SamebitsError(f"--seed takes a whole number or `random`, not {seed!r}")
    return RunOptions(mode, int(seed), chosen, frozenset(parse_site(pin, "--pin") for pin in pins), manifest)
