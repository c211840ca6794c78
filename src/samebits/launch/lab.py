"""Launches one command again and again, and leaves the user's files as they were."""

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

from samebits.artifacts.collector import ArtifactCollector
from samebits.artifacts.exclusions import Exclusions
from samebits.launch import command as commands
from samebits.launch.changes import Changes, Undone
from samebits.launch.trial import Trial, Watch
from samebits.launch.unobserved import UnobservedProcesses
from samebits.launch.watchdog import watchdog
from samebits.launch.workspace import Workspace
from samebits.probe.plan import Plan
from samebits.recording.reader import Recording

_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "COMET_MODE": "offline",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
}
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def _signals(handler: "signal._HANDLER") -> Iterator[None]:
    with ExitStack() as restore:
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # As `nohup` asks.
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def uninterrupted() -> Iterator[list[int]]:
    """Ctrl-C waits until the files are whole. Gives the signals that have come so far."""
    received: list[int] = []
    with _signals(lambda number, frame: received.append(number)):
        yield received
    if received:
        raise KeyboardInterrupt


class Progress(Protocol):
    def launching(self, number: int, purpose: str, at_most: float | None) -> None: ...

    def running(self, recording: Recording) -> None: ...


@dataclass
class Launch:
    purpose: str
    """For the progress display."""
    plan: Plan
    variables: dict[str, str]
    seconds: float | None
    """When to cut it, counted from its first step."""
    expected_seconds: float | None = None
    answered: Callable[[Recording], bool] = lambda recording: False
    command: Sequence[str] | None = None
    """In place of the lab's."""


class Lab:
    """The files that the first launch left form the base. Each later launch is undone as soon as it ends."""

    def __init__(
        self, command: Sequence[str], timeout: float, progress: Progress, exclusions: Exclusions | None = None
    ) -> None:
        self.command = list(command)
        self.timeout = timeout
        self.workspace = Workspace(Path.cwd())
        self.launches = 0
        self.set_aside: Path | None = None
        self.collector = ArtifactCollector(self.workspace.project, exclusions or Exclusions())
        self.reference: Trial | None = None
        """The latest launch that made the base."""
        self.unobserved: list[str] = []
        """The command lines of the Python processes that ran without the probe, in any launch."""
        self._progress = progress
        self._base: Changes | None = None
        self._lifted: Undone | None = None
        self._is_interrupted = False

    def _interrupt(self, number: int, frame: object) -> None:
        self._is_interrupted = True  # Python drops an exception that is raised inside a finaliser.
        raise KeyboardInterrupt

    @contextmanager
    def open(self) -> Iterator["Lab"]:
        with (
            self.workspace.occupied(),
            watchdog(self.workspace.owner, self.workspace.project),
            _signals(self._interrupt),
        ):
            try:
                yield self
            finally:
                with _signals(signal.SIG_IGN):
                    commands.stop_all(self.workspace.owner)
                    with suppress(OSError):  # That only sets the first launch's files aside.
                        self._lay_base()
                    self.set_aside = self.workspace.finish()

    @property
    def has_leftovers(self) -> bool:
        return bool(
            self._lifted
            or (self._base and any(os.path.lexists(e.path) or e.copy for e in self._base.entries()))
        )

    def written_at(self, leftover: str) -> float:
        """When the first launch last wrote one of the files that it left."""
        path = self._lifted.files.get(leftover, leftover) if self._lifted else leftover
        return os.path.getmtime(path) if os.path.exists(path) else 0.0

    def first(self, launch: Launch) -> Trial:
        """Starts from the user's own files, and makes what it leaves the base."""
        self._lift_base()
        self._lifted = None
        self._base = self.workspace.new_journal()
        self.reference = self._run(launch, self._base, leftovers=None)
        return self.reference

    def again(self, launch: Launch, from_original_files: bool = False) -> Trial:
        self._lift_base() if from_original_files else self._lay_base()
        changes = self.workspace.new_journal()
        trial = self._run(launch, changes, self._base if self.has_leftovers else None)
        with uninterrupted():
            undone = self.workspace.undo(changes, trial.folder / "written")
            if self._base:
                self._base.accept(undone)
        shutil.rmtree(trial.folder / "written", ignore_errors=True)
        return trial

    def apart(self, launch: Launch, aside: Path, guarded: Sequence[str]) -> tuple[Trial, Undone]:
        """Starts from the user's own files, and moves what it writes to `aside`, for the caller to keep.

        The `guarded` paths are restored even if their writer is one that the probe cannot see.
        """
        self._lift_base()
        changes = self.workspace.new_journal()
        for path in guarded:
            changes.journal.keep(path)
        trial = self._run(launch, changes, leftovers=None)
        with uninterrupted():
            return trial, self.workspace.undo(changes, aside)

    @contextmanager
    def editing(self, paths: Sequence[Path]) -> Iterator[None]:
        """If samebits is killed within, the next command restores these files."""
        journal = self.workspace.new_journal().journal
        for path in paths:
            journal.keep(str(path.resolve()))
            self.workspace.forget(path.resolve())
        try:
            yield
        finally:
            with uninterrupted():
                journal.log.unlink()
                shutil.rmtree(journal.folder)

    @uninterrupted()
    def _lift_base(self) -> None:
        if self._base:
            base, self._base = self._base, None
            self._lifted = self.workspace.undo(base, self.workspace.work / f"lifted-{self.launches}")

    @uninterrupted()
    def _lay_base(self) -> None:
        if self._lifted and not self.workspace.journals():
            lifted, self._lifted = self._lifted, None
            self._base = self.workspace.new_journal()
            self._base.redo(lifted)

    def _run(self, launch: Launch, changes: Changes, leftovers: Changes | None) -> Trial:
        self.launches += 1
        self._progress.launching(self.launches, launch.purpose, launch.expected_seconds)
        folder = self.workspace.work / f"launch-{self.launches}"
        trial = Trial(folder, Recording(folder / "recording"))
        for made in (trial.recording.folder, trial.scratch):
            made.mkdir(parents=True)
        for path in trial.stream_paths:
            path.touch()
        capture = launch.plan.artifacts and msgspec.structs.replace(
            launch.plan.artifacts,
            stream_ids=[(status.st_dev, status.st_ino) for status in map(os.stat, trial.stream_paths)],
            stream_paths=list(map(str, trial.stream_paths)),
        )
        run_start, unobserved = capture and self.collector.begin_run(), UnobservedProcesses()
        plan = msgspec.structs.replace(
            launch.plan,
            recording=str(trial.recording.folder),
            scratch=str(trial.scratch),
            artifacts=capture,
            journal=str(changes.journal.folder),
            leftovers=str(leftovers.journal.folder) if leftovers else None,
        )
        variables = {
            **_TRACKERS_OFF,
            "MLFLOW_TRACKING_URI": f"sqlite:///{folder / 'mlflow.db'}",
            "PYTHONUNBUFFERED": "1",  # A launch that is killed must have said all that it had to say.
            commands.OWNER_VARIABLE: self.workspace.owner,
            **launch.variables,
        }

        def tick() -> None:
            if received or self._is_interrupted:
                raise KeyboardInterrupt
            self.workspace.heartbeat()
            unobserved.poll(process.pid)
            self._progress.running(trial.recording)

        # Raised at any moment, Ctrl-C can leave `Popen.wait` with its lock held, and the next wait hangs.
        with (
            uninterrupted() as received,
            (folder / "stdout").open("ab") as stdout,
            (folder / "stderr").open("ab") as stderr,
        ):
            process = commands.start(
                launch.command or self.command,
                plan,
                variables,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
            try:
                Watch(trial, process, launch.seconds, self.timeout).wait(launch.answered, tick)
            finally:
                commands.stop_all(self.workspace.owner)
                commands.stop_session(process)
                changes.seal()
        trial.recording.refresh()
        commands.raise_if_refused(trial.scratch)
        self.unobserved += unobserved.get_command_lines(trial.recording, trial.scratch)
        if run_start and trial.ending in ("exited", "cut") and not trial.recording.failure:
            trial.recording.artifacts = self.collector.collect(
                run_start,
                launch.command or self.command,
                trial.recording,
                trial.scratch,
                unobserved.process_ids,
                trial.stream_paths,
            )
        return trial
