"""Keeps the manifest of a command up to date while that runs, since a run may be killed at any time."""

from pathlib import Path

from samebits.errors import say
from samebits.recording.events import Event, Loaded
from samebits.recording.frames import LogReader
from samebits.recording.manifest import Manifest, measure_data_files, side_by_side
from samebits.recording.reader import stream


class Logbook:
    def __init__(self, manifest: Manifest, path: Path, events: Path, earlier: Manifest | None) -> None:
        self.manifest, self._path, self.events, self._earlier = manifest, path, events, earlier
        self._followed: dict[Path, LogReader[Event]] = {}
        self._knows_python = False

    def save(self) -> None:
        try:
            self.manifest.save(self._path)
        except OSError as error:  # No reason to end a training run.
            say(f"cannot write the manifest: {error}")

    def follow(self) -> None:
        """The command's Python tells of itself when it imports a framework, which it may never do."""
        if not self._knows_python and any(isinstance(e, Loaded) for e in stream(self.events, self._followed)):
            self._knows_python = True
            self._update()
            self._list_changes()

    def close(self, exit_code: int, is_recording: bool) -> None:
        self.manifest.exit_code = exit_code
        if is_recording:
            self.manifest.event_files = measure_data_files(self.events)
        self._update()
        if not self._knows_python:
            self._list_changes()

    def _update(self) -> None:
        self.manifest.environment.learn(stream(self.events))
        self.save()

    def _list_changes(self) -> None:
        if not self._earlier:
            return
        # The script has yet to read its files, set its flags and load some of its libraries.
        changes = "".join(
            f"\n  {fact}"
            for fact in side_by_side(self._earlier.sections(), self.manifest.sections())
            if fact.a != fact.b
            and fact.section not in ("files", "flags")
            and not (fact.name.endswith(" loaded") and fact.b is None)
        )
        say(f"changed since that run:{changes}" if changes else "nothing has changed since that run")
