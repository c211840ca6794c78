"""The per-process log of raw captured data. It lies in the scratch directory, never in a recording."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from samebits.recording.events import Site, Started
from samebits.recording.frames import LogReader
from samebits.recording.writer import EventWriter

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


class _Record(Struct, array_like=True, gc=False):
    pass


class PrintedText(_Record, tag=1):
    stream: int
    """0 for stdout, 1 for stderr."""
    text: bytes
    """UTF-8. Empty for text that is no outcome, such as a warning."""
    site: Site | None
    is_library: bool
    """Whether a library printed it, and not the line at `site` itself."""
    thread: int
    step: int
    time: float
    byte_range: tuple[int, int] | None
    """Where it lies in the launcher's file for that stream, if it was written there."""


class WrittenPath(_Record, tag=2):
    path: bytes
    site: Site | None
    is_library: bool
    append_offset: int
    """The size of the file when it was opened for appending, else 0."""
    is_log: bool
    """Whether the `logging` module opened it."""
    time: float


class GeneratedName(_Record, tag=3):
    text: str


class Measurement(_Record, tag=4):
    site: Site
    """The line that took the reading, which may be a library's."""
    instruction_offset: int
    pickled_value: bytes


class LogFormat(_Record, tag=5):
    text: bytes


CaptureRecord = Started | PrintedText | WrittenPath | GeneratedName | Measurement | LogFormat


class CaptureLog:
    def __init__(self, probe: "Probe", scratch: str) -> None:
        self._probe, self._scratch = probe, scratch
        self._open()
        probe.after_fork.append(self._open)

    def _open(self) -> None:
        self._writer = EventWriter(self._scratch, Started(self._probe.role, ""))

    def append(self, record: CaptureRecord) -> None:
        if not self._probe.failed:
            with self._probe.observing():
                self._writer.write(record)


def read_capture_log(path: Path) -> Iterator[CaptureRecord]:
    """Yields the records of one process, of which the first is `Started`."""
    return LogReader[CaptureRecord](path, CaptureRecord).read_new()
