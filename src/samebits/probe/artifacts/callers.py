"""Tells output that the user's code asks for from output that a library produces by itself."""

import sys
from types import FrameType
from typing import TYPE_CHECKING

from samebits.probe.sites import package_of

if TYPE_CHECKING:
    from samebits.probe.sites import Sites

# These only format and forward the text that they are given.
_FORWARDING_PACKAGES = frozenset(
    {"samebits", "tqdm", "rich", "loguru", "absl", "click", "typer", "colorama", "structlog", "IPython"}
    | {"__main__", *sys.stdlib_module_names}
)


def get_calling_packages(sites: "Sites") -> set[str]:
    """Returns the packages of the frames between the user's innermost line and the caller."""
    packages = set()
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not sites.user_file(frame.f_code.co_filename):
        packages.add(package_of(frame))
        frame = frame.f_back
    return packages


def includes_library(packages: set[str]) -> bool:
    return not packages <= _FORWARDING_PACKAGES
