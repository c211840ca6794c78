"""The files, output patterns and source lines that the user has excluded from the comparison."""

import os
import re
from collections.abc import Iterable

from pathspec import GitIgnoreSpec

from samebits.errors import SamebitsError
from samebits.recording.events import Site


class Exclusions:
    def __init__(
        self, file_globs: Iterable[str] = (), patterns: Iterable[str] = (), sites: Iterable[Site] = ()
    ) -> None:
        self.sites = frozenset(sites)
        try:
            self._files = GitIgnoreSpec.from_lines(map(_relativize_glob, file_globs))
        except ValueError as error:
            raise SamebitsError(f"cannot read --ignore-file: {error}") from None
        try:
            self._patterns = [re.compile(pattern) for pattern in patterns]
        except re.error as error:
            raise SamebitsError(f"cannot read --ignore-pattern {error.pattern!r}: {error}") from None

    @property
    def has_patterns(self) -> bool:
        return bool(self._patterns)

    def matches_file(self, path: str) -> bool:
        return self._files.match_file(path)

    def matches_field(self, name: str) -> bool:
        return any(not pattern.groups and pattern.search(name) for pattern in self._patterns)

    def filter_lines(self, text: str) -> str:
        """Removes each line that a pattern matches or, for a pattern with groups, only the groups' text."""
        for pattern in self._patterns:
            lines = text.split("\n")
            if pattern.groups:
                text = "\n".join(pattern.sub(remove_groups, line) for line in lines)
            else:
                text = "\n".join(line for line in lines if not pattern.search(line))
        return text


def _relativize_glob(glob: str) -> str:
    """Files inside the project are matched by their relative path."""
    for prefix in (os.getcwd() + os.sep, "./"):
        if glob.startswith(prefix):
            return "/" + glob.removeprefix(prefix)
    return glob


def remove_groups(match: re.Match[str]) -> str:
    kept, position = [], match.start()
    for start, end in sorted(map(match.span, range(1, match.re.groups + 1))):
        if start >= position:
            kept.append(match.string[position:start])
            position = end
    return "".join(kept) + match.string[position : match.end()]
