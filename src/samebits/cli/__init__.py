"""The command line. A verb imports its machinery only when it runs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from samebits._version import __version__
from samebits.cli.check import check
from samebits.cli.compare import compare
from samebits.cli.defaults import load_defaults
from samebits.cli.diff import diff
from samebits.cli.drift import drift
from samebits.cli.env import env
from samebits.cli.lint import lint
from samebits.cli.record import record
from samebits.cli.run import run
from samebits.cli.spread import spread
from samebits.cli.sweep import sweep
from samebits.cli.transfers import transfers
from samebits.errors import SamebitsError, say

_OVERVIEW = """Finds out why two runs of a deep-learning script differ, and makes them repeat.

\b
Does my script repeat? If not, why?      samebits check -- CMD
Make it repeat                           samebits run [--seed N] [--set KEY=VALUE]... -- CMD
Why do CPU and GPU, or A and B, differ?  samebits compare [--a KEY=VALUE] [--b KEY=VALUE] -- CMD
Why does the other machine disagree?     samebits record -o DIR -- CMD, then samebits diff A B
What would change my result elsewhere?   samebits sweep -- CMD
What is installed and switched on here?  samebits env
Is this gap real, or luck?               samebits spread --metric NAME [--against VALUE] -- CMD
Does my model amplify rounding noise?    samebits drift -- CMD
Why is my GPU idle and my CPU busy?      samebits transfers [--fix] -- CMD
What can be seen without running?        samebits lint [--fix] PATH...

CMD is any command that starts Python. Exit codes: 0 same, 1 differs, 2 error, 3 inconclusive.
"""

app = typer.Typer(
    help=_OVERVIEW,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for verb in (check, run, compare, record, sweep, spread, drift, transfers):
    # Everything from the first word of CMD on belongs to CMD.
    app.command(context_settings={"allow_interspersed_args": False}, no_args_is_help=True)(verb)
app.command(no_args_is_help=True)(diff)
app.command()(env)
app.command()(lint)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"samebits {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_verb(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    # The verbs that launch a command see to this themselves.
    if context.invoked_subcommand in ("diff", "env", "lint") and Path(".samebits", "work").exists():
        from samebits.launch.workspace import Workspace

        Workspace(Path.cwd()).recover_if_idle()
    context.default_map = load_defaults(context.command)


def main() -> None:
    try:
        app(prog_name="samebits")
    except (SamebitsError, OSError) as error:
        from samebits.recording.redaction import Redactor

        say(Redactor.of_this_process().redacted(str(error)))
        sys.exit(2)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(2)  # Python's own 1 would read as "differs".
