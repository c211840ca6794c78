"""Keeps the runs of one side on disk, with all that must be unchanged for later runs to join them.

    .samebits/spread/STAMP/{ledger.json, inputs.json}
    .samebits/spread/STAMP/seed-N/{stdout, stderr, files/}

A ledger holds paths of this machine, and stays here. The JSON report is what travels.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from msgspec import Struct, ValidationError

from samebits._version import __version__
from samebits.diagnosis.luck.inputs import InputChanged, Inputs
from samebits.diagnosis.luck.inventory import MAX_ENTRIES, TooManyFiles
from samebits.errors import SamebitsError, say
from samebits.launch.changes import Undone
from samebits.launch.trial import Trial
from samebits.launch.workspace import Workspace, stamp
from samebits.recording.digest import conceal
from samebits.recording.environment import Environment, printable
from samebits.recording.hardware import describe_hardware
from samebits.recording.manifest import FORMAT, load_versioned, save_json
from samebits.report.luck import Run

_FILE_NAME = "ledger.json"
_INPUTS_FILE_NAME = "inputs.json"
_LISTED_CHANGES = 3
_MAX_SCANNED_LEDGERS = 3
# A script may read any variable, so all count but those that name a terminal, a login or a job.
_OF_THE_SESSION = re.compile(
    r"_|(OLD)?PWD|SHLVL|PS\d|LINES|COLUMNS|COLORTERM|DISPLAY|XAUTHORITY|WINDOW(ID)?|STY|HOSTNAME|TMPDIR|GPG_TTY"
    r"|(I?TERM|TMUX|SSH_|XDG_(SESSION|RUNTIME)|DBUS_|VSCODE_|WT_|KITTY_|KONSOLE_|GNOME_|WSL_|SLURMD?_|PBS_).*"
)


class _Stored(Struct, kw_only=True):
    format: int = FORMAT
    question: str
    conditions: dict[str, str]
    files: dict[str, str] = {}
    """For each directory on `sys.path`, a digest of the packages that are installed in it."""
    environment: Environment | None = None
    runs: dict[int, Run] = {}
    notes: list[str] = []
    """Which metric name was read, where `--pattern` matched several."""


class Ledger:
    def __init__(
        self, workspace: Workspace, command: Sequence[str], question: object, resume: bool = True
    ) -> None:
        """Takes up the latest earlier one for this command and `question`, of those that still hold."""
        self._workspace = workspace
        variables = {name: value for name, value in os.environ.items() if not _OF_THE_SESSION.fullmatch(name)}
        conditions = {printable(f"${name}"): conceal(value) for name, value in variables.items()}
        conditions |= {"samebits": __version__, "the hardware": str(describe_hardware())}
        self.stored = _Stored(question=conceal(repr((command, question))), conditions=conditions)
        self.folder = unused(workspace.folder / "spread" / stamp())
        self._command = command
        self._inputs: Inputs | None = Inputs(workspace.project, command)
        """None if there are too many files to track."""
        if not (resume and self._resume()):
            self.folder.mkdir(parents=True)
            self._watch_packages(sys.path[1:])
            self._update_inputs(Inputs.take_snapshot)

    @property
    def notes(self) -> list[str]:
        changes = self._inputs.unexplained_changes if self._inputs else []
        warning = (
            f"{self._format_paths(changes)} changed while the seeds were running. If that is an input of the "
            "command, the runs are not comparable: give the command again."
        )
        return self.stored.notes + [warning] * bool(changes)

    def _resume(self) -> bool:
        reasons: list[str] = []
        scan_count = 0
        for path in sorted(self.folder.parent.glob(f"*/{_FILE_NAME}"), reverse=True):
            with suppress(SamebitsError):
                earlier = load_versioned(path, _Stored, "ledger")
                if earlier.question != self.stored.question or scan_count == _MAX_SCANNED_LEDGERS:
                    continue
                inputs = Inputs(self._workspace.project, self._command)
                changes = sorted(dict(earlier.conditions.items() ^ self.stored.conditions.items()))
                try:
                    if not changes:
                        inputs.load(path.with_name(_INPUTS_FILE_NAME))
                        scan_count += 1
                        changes = _find_changed_packages(earlier.files) or inputs.find_changes()
                except (OSError, ValueError, ValidationError, TooManyFiles):
                    reasons.append(
                        f"the inputs of the runs in {self._format_paths([path.parent])} cannot be verified"
                    )
                    continue
                if not changes:
                    self.stored, self.folder, self._inputs = earlier, path.parent, inputs
                    return True
                reasons.append(f"{self._format_paths(changes)} changed since the earlier runs")
        if reasons:
            say(f"starting afresh: {reasons[0]}")
        return False

    def add(self, run: Run, trial: Trial, written: Undone, start_ns: int) -> None:
        """Call once the launch is undone."""
        try:
            if packages := _find_changed_packages(self.stored.files):
                raise InputChanged(packages[0])
            self._update_inputs(
                lambda inputs: inputs.add_run(trial.scratch, {*written.files, *written.removed}, start_ns)
            )
        except InputChanged as change:
            raise SamebitsError(
                f"{self._format_paths(change.args)} changed while the seeds were running, and results from "
                "before and after would be mixed. Give the command again to start afresh."
            ) from None
        if loaded := trial.recording.framework:
            self._watch_packages(loaded.search_path)
        self.stored.runs[run.seed] = run
        save_json(self.stored, self.folder / _FILE_NAME)

    def refresh_outputs(self) -> None:
        if self._inputs and self._inputs.outputs:
            self._update_inputs(Inputs.refresh_outputs)

    def _update_inputs(self, update: Callable[[Inputs], None]) -> None:
        if self._inputs:
            try:
                update(self._inputs)
                self._inputs.save(self.folder / _INPUTS_FILE_NAME)
            except TooManyFiles:
                self._inputs = None
                (self.folder / _INPUTS_FILE_NAME).unlink(missing_ok=True)
                say(f"more than {MAX_ENTRIES:,} files cannot be tracked, so these runs will not be resumed")

    def _watch_packages(self, directories: Iterable[str]) -> None:
        for directory in map(printable, map(os.path.realpath, directories)):
            if directory not in self.stored.files:
                self.stored.files[directory] = _digest_packages(directory)

    def _format_paths(self, paths: Sequence[str | Path]) -> str:
        names = ", ".join(str(self._workspace.shown(Path(path))) for path in paths[:_LISTED_CHANGES])
        remaining_count = len(paths) - _LISTED_CHANGES
        return printable(names) + (f" and {remaining_count:,} more" if remaining_count > 0 else "")


def _find_changed_packages(digests: dict[str, str]) -> list[str]:
    return [directory for directory, digest in digests.items() if _digest_packages(directory) != digest]


def _digest_packages(directory: str) -> str:
    with suppress(OSError):
        if packages := sorted(package.name for package in Path(directory).glob("*.dist-info")):
            return conceal(str(packages))
    return ""


def unused(path: Path) -> Path:
    """Nothing that is kept is ever overwritten."""
    names = (path.with_name(f"{path.name}-{number}") if number > 1 else path for number in count(1))
    return next(name for name in names if not name.exists())
