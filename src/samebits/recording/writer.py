"""Writes one process's event file."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from samebits.recording.events import Started
from samebits.recording.frames import frame

INCOMPLETE = "incomplete"
"""An empty file, which even a full disk takes. It says that some process could not write its events."""
DIED = ".died"
"""The suffix of an empty file beside an event file. That process was dead before the run was cut."""


def event_file(folder: str, role: str) -> Path:
    # Roles nest without limit and file names do not.
    return Path(folder) / f"{xxh3_64_hexdigest(role.encode())}.events"


class EventWriter:
    """Events reach the file at once, since a loader worker ends without running any exit hook.

    It takes no lock: a finalizer may write in the middle of another write, and a fork may copy it held.
    """

    def __init__(self, folder: str, started: Started) -> None:
        self._path = event_file(folder, started.role)
        self._started = started
        self._opened: tuple[int, os.stat_result] | None = None

    def _open(self) -> int:
        """Creates the file. Until there is something to say, a process leaves none."""
        if self._opened:
            descriptor, status = self._opened
            # A program may close all descriptors, and then get this number for a file of its own.
            with suppress(OSError):
                if os.path.samestat(status, os.fstat(descriptor)):
                    return descriptor
        is_new = not self._opened
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT * is_new | getattr(os, "O_BINARY", 0)
        descriptor = os.open(self._path, flags, 0o666)
        if is_new:
            _write_all(descriptor, frame(self._started))
        self._opened = descriptor, os.fstat(descriptor)
        return descriptor

    def write(self, *events: Struct) -> None:
        """With no events, it only creates the file."""
        _write_all(self._open(), b"".join(map(frame, events)))

    def abandon(self) -> None:
        with suppress(OSError):
            self._path.with_name(INCOMPLETE).touch()


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
