"""The options that exclude files, output and source lines from a comparison."""

from typing import TYPE_CHECKING, Annotated

import typer

from samebits.errors import SamebitsError

if TYPE_CHECKING:
    from samebits.artifacts.exclusions import Exclusions

IgnoredFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore-file", metavar="GLOB", help="Do not compare these files. The syntax is .gitignore's."
    ),
]
IgnoredPatterns = Annotated[
    list[str] | None,
    typer.Option(
        "--ignore-pattern",
        metavar="REGEX",
        help="Do not compare matching lines of output and fields of files; with a group, only that group.",
    ),
]
IgnoredLines = Annotated[
    list[str] | None,
    typer.Option("--ignore-line", metavar="FILE:LINE", help="Do not compare what this line prints or saves."),
]


def get_exclusions(context: typer.Context) -> "Exclusions":
    """Those on the command line add to the project's defaults."""
    from samebits.artifacts.exclusions import Exclusions
    from samebits.cli.sites import parse_site

    file_globs, patterns, lines = (
        [*(context.default_map or {}).get(name, ()), *(context.params.get(name) or ())]
        for name in ("ignored_files", "ignored_patterns", "ignored_lines")
    )
    if "" in patterns:
        raise SamebitsError("--ignore-pattern is empty, and would match every line")
    return Exclusions(
        dict.fromkeys(file_globs), dict.fromkeys(patterns), [parse_site(x, "--ignore-line") for x in lines]
    )
