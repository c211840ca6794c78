"""Adds what a recorded command printed and wrote to its recording."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from samebits.artifacts.collector import ArtifactCollector
from samebits.artifacts.exclusions import Exclusions
from samebits.artifacts.storage import prepare_for_storage
from samebits.errors import SamebitsError, say
from samebits.launch.logbook import Logbook
from samebits.launch.unobserved import UnobservedProcesses
from samebits.probe.plan import ArtifactCapture
from samebits.recording.artifacts import save_artifacts
from samebits.recording.reader import Recording


def create_capture() -> ArtifactCapture:
    """Returns the capture for a command that inherits this process's stdout and stderr."""
    stream_ids = []
    for descriptor in (1, 2):
        with suppress(OSError):  # The stream is closed.
            status = os.fstat(descriptor)
            stream_ids.append((status.st_dev, status.st_ino))
    return ArtifactCapture(stream_ids=stream_ids)


class ArtifactRecorder:
    """Create it just before the command starts."""

    def __init__(self, command: Sequence[str], exclusions: Exclusions, full_value_bytes: int) -> None:
        self._command, self._full_value_bytes = command, full_value_bytes
        self._collector = ArtifactCollector(Path.cwd(), exclusions, full_value_bytes)
        self._run_start = self._collector.begin_run()
        self.unobserved = UnobservedProcesses()
        self.file_count = 0

    def save(self, logbook: Logbook, scratch: Path) -> None:
        """Reports a failure without raising, so that the command's exit code is still passed on."""
        try:
            scratch.stat()  # A script that clears the temporary directory deletes the captured output.
            recording = Recording(logbook.events)
            logbook.manifest.unobserved = self.unobserved.get_command_lines(recording, scratch)
            artifacts = self._collector.collect(
                self._run_start, self._command, recording, scratch, self.unobserved.process_ids
            )
            save_artifacts(prepare_for_storage(artifacts, self._full_value_bytes), logbook.events)
        except (SamebitsError, OSError) as error:
            say(f"cannot record what the command printed and wrote: {error}")
        else:
            self.file_count = sum(artifact.kind == "file" for artifact in artifacts)
