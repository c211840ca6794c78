"""Spare copies of the project's newest files, against writers that the probe cannot see.

Nothing tells such a writer from the user's editor. So a changed file stays, and so does its spare.
"""

import filecmp
import os
import shutil
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

_MAX_BYTES = 256 << 20
_MAX_IN_FOLDER = 500
_MAX_FILES = 5000
_MAX_SECONDS = 2.0


def make_spares(project: Path, spares: Path) -> None:
    """A run is likeliest to overwrite what the run before it wrote."""
    room, deadline = (
        min(_MAX_BYTES, shutil.disk_usage(spares.parent).free // 10),
        time.monotonic() + _MAX_SECONDS,
    )
    files = sorted(islice(_files(project, deadline), _MAX_FILES), key=lambda file: -file[1].st_mtime)
    draft = spares.with_suffix(".draft")
    for path, status in files:
        if 0 < status.st_size <= room and time.monotonic() < deadline + _MAX_SECONDS:
            room -= status.st_size
            with suppress(OSError):
                shutil.copy2(path, draft)
                _move(draft, spares / path.relative_to(project))


def rescue(project: Path, spares: Path, destination: Path) -> list[Path]:
    """Keeps the spares of the files that have lost content since, and returns their names."""
    names = sorted(spare.relative_to(spares) for spare in spares.rglob("*") if spare.is_file())
    lost = [name for name in names if not _survives(spares / name, project / name)]
    for name in lost:
        _move(spares / name, destination / name)
    return lost


def _files(project: Path, deadline: float) -> Iterator[tuple[Path, os.stat_result]]:
    """Those near the top first. Hidden folders, environments and data sets are passed over."""
    folders = deque([project])
    while folders and time.monotonic() < deadline:
        with suppress(OSError), os.scandir(folder := folders.popleft()) as listing:
            entries = list(islice(listing, _MAX_IN_FOLDER))
            is_foreign = any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries)
            if folder != project and (is_foreign or len(entries) == _MAX_IN_FOLDER):
                continue
            for entry in entries:
                if entry.name.startswith((".", "__pycache__")):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(Path(entry))
                elif entry.is_file(follow_symlinks=False):
                    yield Path(entry), entry.stat()


def _survives(spare: Path, file: Path) -> bool:
    """A log that has only grown has lost nothing."""
    if not (file.is_file() and os.access(file, os.R_OK)):
        return False
    if filecmp.cmp(spare, file):
        return True
    with file.open("rb") as now:
        return now.read(spare.stat().st_size) == spare.read_bytes()


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
