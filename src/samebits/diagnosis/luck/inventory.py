"""Lists the files that a command reads or may read, each with a fingerprint of its content."""

import glob
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64

from samebits.probe.accesses import is_ignored_path
from samebits.probe.path_literals import find_python_literals, find_shell_literals

# The bits of `FileState.usage`, by increasing certainty. With none, the file only lies in the project.
_NAMED_IN_PYTHON = 1
"""An external file in a string constant. Its creation alone does not count, since tests for it are logged."""
NAMED = 2
"""The command, a script or a configuration names it or a parent directory, or has a matching glob."""
LISTED = 4
"""The run saw whether it exists."""
READ = 8

MAX_ENTRIES = 2_000_000
_DIGEST_BUDGET_BYTES = 2 << 30
_BLOCK_BYTES = 1 << 20
_DIRECTORY_SIZE = -1
_MAX_SOURCE_BYTES = 1 << 18
_MAX_JSON_SOURCES = 20
_MAX_SOURCES = 1000
_SOURCE_NAME = re.compile(r".*\.(py|sh|bash|zsh|sbatch|slurm|mk|ya?ml|toml|ini|cfg|gin|env)|[Mm]akefile")
_SKIPPED_DIRECTORIES = ("__pycache__", "node_modules", "site-packages")
_SYSTEM_DIRECTORY = re.compile(
    r"/(dev|proc|sys|run|etc|var|usr|bin|sbin|lib\w*|home|mnt|opt|tmp)(/(bin|lib|local|shm))?"
)


class FileState(NamedTuple):
    usage: int
    size: int
    mtime_ns: int = 0
    ctime_ns: int = 0
    digest: int | None = None
    """None for a directory, and for the largest files once the others have used up the budget."""


Inventory = dict[str, FileState]
Accesses = Mapping[str, set[str]]
"""The paths of each `AccessKind`."""


class TooManyFiles(Exception):
    pass


def scan_inputs(project: Path, command: Sequence[str], accesses: Accesses, previous: Inventory) -> Inventory:
    """Reads only the files whose size or timestamps differ from those in `previous`."""
    scanner = _Scanner(str(project))
    scanner.add_tree(str(project), 0)
    for path in accesses.get("read", ()):
        scanner.add_path(path, READ)
    for path in accesses.get("stat", ()):
        scanner.add_path(path, LISTED)
    for directory in accesses.get("list", ()):
        scanner.add_path(directory, LISTED)
        with suppress(OSError):
            for name in os.listdir(directory):
                scanner.add_path(os.path.join(directory, name), LISTED)
    for pattern in accesses.get("glob", ()):
        for path in _expand_glob(pattern):
            scanner.add_path(path, LISTED)
    for pattern in accesses.get("native", ()):
        for path in _expand_literal(pattern):
            scanner.add_tree(path, READ)
    literals = find_shell_literals(command) | {".env", *accesses.get("argument", ())}
    if "make" in literals:
        literals.add("Makefile")
    scanner.add_literals(literals, accesses.get("read", ()))
    _add_digests(scanner.inventory, previous)
    return scanner.inventory


class _Scanner:
    def __init__(self, project: str) -> None:
        self.inventory: Inventory = {}
        self._project = project
        self._shared_directories = (project, tempfile.gettempdir(), os.path.expanduser("~"), sys.prefix)
        self._visited_directories: set[tuple[str, int]] = set()

    def add_path(self, path: str, usage: int) -> FileState | None:
        """Follows symbolic links. None for a missing path, a device, a pipe or a socket."""
        if state := self.inventory.get(path):
            state = FileState(state.usage | usage, *state[1:])
        else:
            try:
                status = os.stat(path)
            except (OSError, ValueError):
                return None
            if is_ignored_path(path):
                return None
            if stat.S_ISDIR(status.st_mode):
                state = FileState(usage, _DIRECTORY_SIZE)
            elif stat.S_ISREG(status.st_mode):
                state = FileState(usage, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            else:
                return None
            if len(self.inventory) >= MAX_ENTRIES:
                raise TooManyFiles
        self.inventory[path] = state
        return state

    def add_tree(self, root: str, usage: int) -> None:
        """Below `root`, skips hidden entries, virtual environments and Python files that no one names."""
        pending = [root]
        while pending:
            state = self.add_path(path := pending.pop(), usage)
            if not state or state.size != _DIRECTORY_SIZE:
                continue
            real_path = os.path.realpath(path)
            is_parent = Path(self._project).parent.is_relative_to(real_path)
            if is_parent or (real_path, usage) in self._visited_directories:
                continue
            self._visited_directories.add((real_path, usage))
            with suppress(OSError):
                names = sorted(os.listdir(path))
                if path == root or not ("pyvenv.cfg" in names or "conda-meta" in names):
                    pending += (
                        f"{path}/{name}"
                        for name in names
                        if not (
                            name[0] == "." or name.endswith((".py", ".ipynb")) or name in _SKIPPED_DIRECTORIES
                        )
                    )

    def add_literals(self, command_literals: set[str], read_paths: Iterable[str]) -> None:
        """Adds what the command names, and recursively what the scripts and configuration files name."""
        read_paths = sorted(read_paths, key=lambda path: (len(path), path))
        sources = [path for path in read_paths if _SOURCE_NAME.fullmatch(path.rpartition("/")[2])]
        sources += [path for path in read_paths if path.endswith(".json")][:_MAX_JSON_SOURCES]
        resolved: set[tuple[str, str]] = set()

        def resolve_literals(literals: set[str], directories: set[str], is_python: bool = False) -> None:
            pairs = {(directory, literal) for directory in directories for literal in literals} - resolved
            resolved.update(pairs)
            for directory, literal in sorted(pairs):
                for path in _expand_literal(literal, directory):
                    if self._may_hold_data(path):
                        is_external = (
                            is_python and path == literal and not path.startswith(f"{self._project}/")
                        )
                        self.add_tree(
                            path, _NAMED_IN_PYTHON if is_external and os.path.isfile(path) else NAMED
                        )
                        if len(sources) < _MAX_SOURCES and path not in sources and _is_source(path):
                            sources.append(path)

        resolve_literals(command_literals, {self._project})
        for source in sources:  # The list grows during the loop.
            if os.path.isfile(source) and os.path.getsize(source) <= _MAX_SOURCE_BYTES:
                directories = {self._project, os.path.dirname(source)}
                resolve_literals(_read_literals(source), directories, source.endswith(".py"))

    def _may_hold_data(self, path: str) -> bool:
        return not (path in self._shared_directories or _SYSTEM_DIRECTORY.fullmatch(path))


def _is_source(path: str) -> bool:
    """Whether `path` is a script or a configuration file. A script without a suffix has a `#!` line."""
    name = path.rpartition("/")[2]
    if _SOURCE_NAME.fullmatch(name):
        return True
    if "." in name or not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def _read_literals(path: str) -> set[str]:
    try:
        content = Path(path).read_bytes()
    except OSError:
        return set()
    if path.endswith(".py"):
        return find_python_literals(content)
    return find_shell_literals(line for line in os.fsdecode(content).splitlines() if not line.startswith("#"))


def _expand_literal(literal: str, directory: str = "/") -> Iterator[str]:
    path = os.path.join(directory, literal)
    if os.path.exists(path):
        paths: Iterable[str] = [path]
    else:
        paths = _expand_glob(os.path.join(glob.escape(directory), literal)) if glob.has_magic(literal) else ()
    return (os.path.realpath(path) if ".." in path else os.path.normpath(path) for path in paths)


def _expand_glob(pattern: str) -> Iterator[str]:
    """Includes hidden files, as `Path.glob` does."""
    yield from glob.iglob(pattern, recursive=True)
    directory, name = os.path.split(pattern)
    if name.startswith("*") and name != "**":
        yield from glob.iglob(os.path.join(directory, f".{name}"), recursive=True)


def _add_digests(inventory: Inventory, previous: Inventory) -> None:
    """A digest tells a file that was only touched, copied or restored from one that was edited."""
    budget = _DIGEST_BUDGET_BYTES
    for path, state in sorted(inventory.items(), key=lambda item: (not item[1].usage, item[1].size)):
        if state.size == _DIRECTORY_SIZE:
            continue
        old_state = previous.get(path)
        if old_state and old_state[1:4] == state[1:4]:
            inventory[path] = FileState(*state[:4], old_state.digest)
        elif state.size <= budget:
            budget -= state.size
            inventory[path] = FileState(*state[:4], _digest_content(path))


def _digest_content(path: str) -> int | None:
    digest = xxh3_64()
    try:
        with open(path, "rb", buffering=0) as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
    except OSError:
        return None
    return digest.intdigest()
