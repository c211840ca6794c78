"""Finds files that native code or another program wrote, by listing directories before and after a run."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from samebits.recording.manifest import FILE_NAME

LARGE_DIRECTORY_ENTRIES = 1000
"""A directory with more entries is taken for a data set, unless the run adds or removes an entry."""
_SKIPPED_DIRECTORIES = frozenset({"__pycache__", "node_modules", "site-packages"})
_APPENDED_SUFFIXES = (".log", ".out", ".err", ".txt", ".csv", ".tsv", ".jsonl")
_TAIL_BYTES = 4096
_CLOCK_TICK_NS = 20_000_000


class _FileState(NamedTuple):
    size: int
    modified_ns: int
    inode: int


def _digest_tail(path: str, size: int) -> int | None:
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(0, size - _TAIL_BYTES))
        return xxh3_64_intdigest(file.read(min(size, _TAIL_BYTES)))
    return None


def _is_foreign_directory(names: set[str]) -> bool:
    """Whether the directory is a Python environment, or a recording that another samebits is writing."""
    is_recording = FILE_NAME in names and any(name.endswith(".events") for name in names)
    return is_recording or not names.isdisjoint(("pyvenv.cfg", "conda-meta"))


class DirectorySnapshot:
    def __init__(self, project: Path) -> None:
        self._project = str(project)
        self._start_ns = time.time_ns() - _CLOCK_TICK_NS
        self._states = dict(self._list_files(self._project))
        self._tail_digests = {
            path: _digest_tail(path, state.size)
            for path, state in self._states.items()
            if path.endswith(_APPENDED_SUFFIXES)
        }

    def find_changes(self, other_directories: Iterable[str]) -> dict[str, int]:
        """Returns each file that changed, with its earlier size if it was appended to, else 0."""
        return {
            path: self._get_append_offset(path, state)
            for directory in {self._project, *other_directories}
            for path, state in self._list_files(directory)
            if (state != self._states[path] if path in self._states else state.modified_ns > self._start_ns)
        }

    def _get_append_offset(self, path: str, state: _FileState) -> int:
        before = self._states.get(path)
        if not (before and path in self._tail_digests and before.inode == state.inode):
            return 0
        was_appended = (
            before.size < state.size and _digest_tail(path, before.size) == self._tail_digests[path]
        )
        return before.size if was_appended else 0

    def _list_files(self, top: str) -> Iterator[tuple[str, _FileState]]:
        pending = [top]
        while pending:
            for entry in self._list_entries(directory := pending.pop(), is_top=directory == top):
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    elif entry.is_file(follow_symlinks=False):
                        status = entry.stat()
                        yield entry.path, _FileState(status.st_size, status.st_mtime_ns, status.st_ino)

    def _list_entries(self, directory: str, is_top: bool) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(directory) as listing:
                entries = list(islice(listing, LARGE_DIRECTORY_ENTRIES + 1))
                is_large = len(entries) > LARGE_DIRECTORY_ENTRIES and not is_top
                if is_large and os.stat(directory).st_mtime_ns <= self._start_ns:
                    return []
                entries += listing
        except OSError:
            return []
        if not is_top and _is_foreign_directory({entry.name for entry in entries}):
            return []
        return [e for e in entries if not (e.name.startswith(".") or e.name in _SKIPPED_DIRECTORIES)]
