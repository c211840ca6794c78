"""Logs the text that is written to `sys.stdout` and `sys.stderr`, with the line that printed it.

Where a stream is the launcher's own file, the text is appended through a descriptor of this process's own,
whose offset tells where it landed. The launcher takes all other bytes of that file for native output.
"""

import os
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

from samebits.probe.artifacts.callers import get_calling_packages, includes_library
from samebits.probe.artifacts.log import CaptureLog, PrintedText
from samebits.probe.plan import ArtifactCapture

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_MAX_PENDING_PIECES = 10_000
_DIAGNOSTIC_PACKAGES = frozenset({"warnings", "_py_warnings", "traceback"})


def install(probe: "Probe", capture: ArtifactCapture, log: CaptureLog) -> None:
    for index, stream in enumerate((sys.stdout, sys.stderr)):
        with suppress(AttributeError, OSError, ValueError):  # The stream is closed or absent.
            # What a subprocess writes to a pipe is data for its parent.
            if "/" not in probe.role or _get_file_id(stream.fileno()) in capture.stream_ids:
                _StreamHook(probe, capture, log, index, stream)


def _get_file_id(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


class _StreamHook:
    def __init__(
        self, probe: "Probe", capture: ArtifactCapture, log: CaptureLog, index: int, stream: TextIO
    ) -> None:
        self._probe, self._log, self._index, self._stream = probe, log, index, stream
        self._paths = dict(zip(capture.stream_ids, enumerate(capture.stream_paths), strict=False))
        self._write, self._flush = stream.write, stream.flush
        self._reset()
        probe.after_fork.append(self._reset)
        vars(stream).update(write=self.write, flush=self.flush)

    def _reset(self) -> None:
        self._pending: dict[int, list[str]] = {}
        self._descriptors: dict[str, int] = {}
        self._lock = threading.RLock()

    def write(self, text: str) -> int:
        if self._paths and isinstance(text, str):
            text.encode(self._stream.encoding, self._stream.errors or "strict")  # Raises as the stream would.
        else:
            self._write(text)
        pieces = self._pending.setdefault(threading.get_ident(), [])
        pieces.append(text)
        if "\n" in text or len(pieces) > _MAX_PENDING_PIECES:
            self._emit_pending()
        return len(text)

    def flush(self) -> None:
        self._emit_pending()
        self._flush()

    def _emit_pending(self) -> None:
        if not (text := "".join(self._pending.pop(threading.get_ident(), ()))):
            return
        index, byte_range = self._forward(text) if self._paths else (self._index, None)
        probe, outcomes = self._probe, self._probe.outcomes
        packages = get_calling_packages(probe.sites)
        is_outcome = packages.isdisjoint(_DIAGNOSTIC_PACKAGES) and not text.startswith("samebits: ")
        is_main_thread = threading.current_thread() is threading.main_thread()
        self._log.append(
            PrintedText(
                stream=index,
                text=text.encode(errors="backslashreplace") if is_outcome else b"",
                site=probe.sites.here(),
                is_library=includes_library(packages),
                thread=0 if is_main_thread else threading.get_ident(),
                step=outcomes.steps if outcomes else 0,
                time=probe.now(),
                byte_range=byte_range,
            )
        )

    def _forward(self, text: str) -> tuple[int, tuple[int, int] | None]:
        """Writes `text`. Returns the index of the launcher's stream, and the byte range in its file."""
        file_id = _get_file_id(self._stream.fileno())
        if file_id not in self._paths:
            self._write(text)
            return self._index, None
        index, path = self._paths[file_id]
        data = text.encode(self._stream.encoding, self._stream.errors or "strict")
        with self._lock:
            descriptor = self._get_descriptor(path, file_id)
            size = os.write(descriptor, data)
            end = os.lseek(descriptor, 0, os.SEEK_CUR)
        return index, (end - size, end)

    def _get_descriptor(self, path: str, file_id: tuple[int, int]) -> int:
        with suppress(KeyError, OSError):  # A program may close all descriptors.
            if _get_file_id(self._descriptors[path]) == file_id:
                return self._descriptors[path]
        self._descriptors[path] = os.open(path, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))
        return self._descriptors[path]
