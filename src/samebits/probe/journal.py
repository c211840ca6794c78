"""The log of the paths that a launch changed, with a copy of what was there before.

All of a launch's processes append to one log. Each adds its entry after making the copy and before touching
the path, so the first entry for a path holds the true original, however the processes race.
Paths in the project are written relative to it, since it may be moved or copied before they are restored.
"""

import errno
import glob
import os
import shutil
import stat
import time
from pathlib import Path
from typing import Literal

from msgspec import Struct

from samebits.recording.frames import LogReader, frame


class Entry(Struct, array_like=True):
    raw_path: bytes
    was: Literal["absent", "file", "link", "folder"]
    copy: str = ""
    mode: int = 0
    inode: int = 0
    stays: bool = False
    """A library's cache, which would be downloaded or compiled again if it were taken away."""

    @property
    def path(self) -> str:
        return os.fsdecode(self.raw_path)


class Expected(Struct, array_like=True):
    """Files that native code is going to create, under names that it makes up."""

    pattern: bytes
    earlier: list[bytes]
    """What matched before."""


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = folder / "log"
        self._project = os.fsencode(os.path.join(folder.parents[2], ""))  # It has .samebits/work/journal-N.
        self._reader = LogReader[Entry](self.log, Entry)
        self._entries: dict[str, Entry] = {}

    @classmethod
    def create(cls, folder: Path) -> "Journal":
        folder.mkdir(parents=True)
        (folder / "log").touch()
        return cls(folder)

    def entries(self) -> dict[str, Entry]:
        for entry in self._reader.read_new():
            entry.raw_path = self.absolute(entry.raw_path)
            self._entries.setdefault(entry.path, entry)
        return self._entries

    def relative(self, path: str | bytes) -> bytes:
        """A path as it is written down."""
        return os.fsencode(path).removeprefix(self._project)

    def absolute(self, written: bytes) -> bytes:
        return os.path.join(self._project, written)

    def keep(self, path: str, stays: bool = False) -> None:
        """Call before `path` changes. If this raises, the change must not go ahead."""
        if path in self._entries or path in self.entries():
            return
        raw = self.relative(path)
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            entry = Entry(raw, "absent", stays=stays)
        else:
            mode = stat.S_IMODE(status.st_mode)
            if stat.S_ISDIR(status.st_mode):
                entry = Entry(raw, "folder", mode=mode)
            elif stat.S_ISLNK(status.st_mode):
                entry = Entry(raw, "link", self._copy(path))
            elif stat.S_ISREG(status.st_mode):
                entry = Entry(raw, "file", self._copy(path), mode, status.st_ino)
            else:  # A device, pipe or socket holds nothing.
                return
        self._append(self.log, entry)

    def claim(self, path: str) -> None:
        """Says that what is now at `path` is the launch's own, unless the log knows an original."""
        if path not in self.entries():
            self._append(self.log, Entry(self.relative(path), "absent"))

    def expect(self, pattern: str) -> None:
        """Call before files that match this glob are created."""
        written = os.fsencode(pattern).removeprefix(glob.escape(self._project))
        self._append(self.folder / "expected", Expected(written, self._matches(written)))

    def enter_expected(self) -> None:
        """Call when the launch has ended."""
        if (log := self.folder / "expected").exists():
            for expected in LogReader[Expected](log, Expected).read_new():
                for path in {*self._matches(expected.pattern)}.difference(expected.earlier):
                    # A folder may come with a slash, and nothing behind a link is the launch's own.
                    if (name := os.fsdecode(self.absolute(path)).rstrip(os.sep)) == os.path.realpath(name):
                        self._append(self.log, Entry(self.relative(name), "absent"))

    def _matches(self, pattern: bytes) -> list[bytes]:
        return glob.glob(pattern, root_dir=self._project, recursive=True)

    def _append(self, path: Path, entry: Entry | Expected) -> None:
        with path.open("ab", buffering=0) as log:
            record = frame(entry)
            if (written := log.write(record)) != len(record):
                log.truncate(log.tell() - written)  # Entries behind a torn one could never be read.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _copy(self, path: str) -> str:
        copy = self.folder / f"{os.getpid()}-{time.monotonic_ns()}" / "original"
        copy.parent.mkdir()
        try:
            shutil.copy2(path, copy, follow_symlinks=False)
        except OSError:
            shutil.rmtree(copy.parent)  # Restoring the other files needs the room.
            raise
        return copy.parent.name

    def original(self, entry: Entry) -> Path:
        return self.folder / entry.copy / "original"
