"""Decides which of the files that changed during a run are its outcomes."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from samebits.artifacts.snapshot import DirectorySnapshot
from samebits.diagnosis.files.distributed_checkpoints import METADATA_NAME
from samebits.probe.artifacts.log import WrittenPath
from samebits.probe.guard.paths import is_library_cache
from samebits.recording.events import Site

_SYSTEM_DIRECTORIES = ("/dev/", "/proc/", "/sys/")
_LIBRARY_TEMPORARY_NAME = re.compile(
    r"pymp-|torch(inductor|elastic)_|joblib_|__autograph|samebits-|ray$|\w+_\w{8}\.py$|triton|pytest-cache"
)
_BOOKKEEPING_SUFFIXES = (
    *(".lock", ".lockfile", ".pid", ".pyc", ".nbi", ".nbc", "-wal", "-shm", "-journal"),
    "snapshot.metadata",  # The id and the time of a saved `tf.data` data set.
)
_EDITED_SUFFIXES = (".py", ".ipynb", ".sh", ".swp", "~")


class WrittenFile(NamedTuple):
    path: Path
    append_offset: int = 0
    role: str | None = None
    """None if no observed process was seen to open it."""
    site: Site | None = None
    is_log: bool = False


def find_written_files(
    project: Path,
    snapshot: DirectorySnapshot,
    records: Iterable[tuple[str, WrittenPath]],
    command: Iterable[str],
) -> list[WrittenFile]:
    """`records` are the paths that the command's processes logged, each with the role of its process."""
    files: dict[str, WrittenFile] = {}
    directories = set()
    excluded_paths = set()
    for role, record in sorted(records, key=lambda item: item[1].time):
        path = os.fsdecode(record.path)
        written = WrittenFile(Path(path), record.append_offset, role, record.site, record.is_log)
        if not _is_result_path(Path(path), project, record.is_library):
            excluded_paths.add(path)
        elif os.path.isdir(path):
            directories.add(path)
        elif os.path.isfile(path):
            # The first writer knows the earlier size, unless a later one truncates the file.
            files[path] = files.get(path, written) if record.append_offset else written
    named_directories = (os.path.realpath(word.rpartition("=")[2]) for word in command if word)
    outside = {*directories, *named_directories} - {tempfile.gettempdir(), *map(str, project.parents)}
    changes = snapshot.find_changes(path for path in outside if not Path(path).is_relative_to(project))
    for path, written in files.items():
        if changes.get(path):  # A shell may have appended to it before Python did.
            files[path] = written._replace(append_offset=changes[path])
    unattributed = {
        path
        for path in changes.keys() - files.keys() - excluded_paths
        if not path.endswith(_EDITED_SUFFIXES) and _is_result_path(Path(path), project, is_library=True)
    }
    for path in unattributed - (set(_list_open_files()) if unattributed else set()):
        files[path] = WrittenFile(Path(path), changes[path])
    return sorted(files.values(), key=lambda file: file.path)


def _is_result_path(path: Path, project: Path, is_library: bool) -> bool:
    text = str(path)
    if text.endswith(_BOOKKEEPING_SUFFIXES) or {".samebits", "site-packages"} & {*path.parts}:
        return False
    if is_library_cache(text, str(project)):
        return False
    if path.is_relative_to(project):
        parts = path.relative_to(project).parts
    elif text.startswith(_SYSTEM_DIRECTORIES):
        return False
    elif path.is_relative_to(temporary_directory := os.path.realpath(tempfile.gettempdir())):
        parts = path.relative_to(temporary_directory).parts
        if parts and is_library and (_LIBRARY_TEMPORARY_NAME.match(parts[0]) or path.suffix == ".py"):
            return False
    else:
        parts = path.parts
    return not (is_library and any(part.startswith(".") and part != METADATA_NAME for part in parts))


def _list_open_files() -> Iterator[str]:
    """Yields the files that are open for writing. The command has ended, so they are other programs'."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            yield from (file.path for file in process.open_files() if getattr(file, "mode", "w") != "r")
