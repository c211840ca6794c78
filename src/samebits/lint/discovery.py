"""Which files the given paths stand for."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from samebits.errors import SamebitsError

_SUFFIXES = (".py", ".ipynb")
_NEVER = {
    *(".git", ".hg", ".ipynb_checkpoints", ".samebits"),
    *(".tox", ".nox", ".venv", "node_modules", "site-packages"),
}


class Patterns:
    """In the syntax of `.gitignore`, relative to a folder."""

    def __init__(self, folder: Path, lines: Sequence[str], origin: str) -> None:
        self._folder = folder
        try:
            self._spec = GitIgnoreSpec.from_lines(lines)
        except ValueError as error:
            raise SamebitsError(f"cannot read a pattern of {origin}: {error}") from None

    def verdict(self, path: Path) -> bool | None:
        """Whether they take in an absolute path, and None if none of them speaks of it."""
        base = self._folder if self._folder in path.parents else path.anchor
        return self._spec.check_file(path.relative_to(base).as_posix() + "/" * path.is_dir()).include


def discover(paths: Sequence[Path], excluded: Sequence[str], root: Path, force_exclude: bool) -> list[Path]:
    """What is named is linted, even if it is ignored or excluded. Patterns only thin out folders."""
    exclusions, here = [Patterns(root, excluded, "--exclude")], Path.cwd()
    found: dict[Path, Path] = {}
    for given in paths:
        path = Path(os.path.abspath(given))
        if not path.exists():
            raise SamebitsError(f"{given} does not exist")
        if force_exclude and _ignored(path, exclusions):
            continue
        inherited = ([] if _ignored(path, patterns) else patterns for patterns in (_above(path), exclusions))
        for file in _walk(path, *inherited) if path.is_dir() else [path]:
            found.setdefault(file.resolve(), file.relative_to(here) if here in file.parents else file)
    return list(found.values())


def _walk(folder: Path, ignores: list[Patterns], exclusions: list[Patterns]) -> Iterator[Path]:
    ignores = ignores + _read(folder, ".gitignore")
    for path in sorted(folder.iterdir()):
        is_source = path.suffix.lower() in _SUFFIXES and path.is_file()
        if (is_source or _is_own_folder(path)) and not _ignored(path, ignores + exclusions):
            yield from [path] if is_source else _walk(path, ignores, exclusions)


def _is_own_folder(path: Path) -> bool:
    if not path.is_dir() or path.is_symlink() or path.name in _NEVER:
        return False
    if not os.access(path, os.R_OK | os.X_OK):
        print(f"samebits: skipping {path}, which cannot be read", file=sys.stderr)
        return False
    return not (path / "pyvenv.cfg").exists()


def _above(path: Path) -> list[Patterns]:
    top = next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), Path.cwd())
    between = (folder for folder in reversed(path.parents) if folder.is_relative_to(top))
    own = _read(top, ".git/info/exclude") if path.is_relative_to(top) else []
    return own + [patterns for folder in between for patterns in _read(folder, ".gitignore")]


def _read(folder: Path, name: str) -> list[Patterns]:
    file = folder / name
    if not file.is_file():
        return []
    return [Patterns(folder, file.read_text("utf-8-sig", "surrogateescape").splitlines(), str(file))]


def _ignored(path: Path, outermost_first: list[Patterns]) -> bool:
    verdicts = (patterns.verdict(path) for patterns in reversed(outermost_first))
    return next((verdict for verdict in verdicts if verdict is not None), False)
