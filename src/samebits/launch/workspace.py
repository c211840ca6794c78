"""The `.samebits` folder.

runs/        the manifests of `run`
work/        the launches of the command that is running, and their journals
set-aside/   what the first launch of each recent command wrote
spread/      what each seed of a `spread` gave and wrote. It is never pruned.
defects/     scripts that show a wrong kernel
recovered/   what was found after a kill, and what an unseen writer overwrote. It is never pruned.
"""

import hashlib
import math
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from samebits.errors import SamebitsError, say
from samebits.launch.changes import Changes, Undone
from samebits.launch.command import processes_of, stop_all
from samebits.launch.spares import make_spares, rescue
from samebits.probe.journal import Journal

KEPT_MANIFESTS = 1000
KEPT_SET_ASIDE = 5
SET_ASIDE_BYTES = 1 << 30
_RESTORED = "Your files are as they were. "
_HEARTBEAT_SLACK = 2.0
_LOCK_SECONDS = 3.0
"""Long enough for the watchdog of a command that has just been killed."""


def stamp() -> str:
    return f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"


class Workspace:
    def __init__(self, project: Path) -> None:
        self.project = project.resolve()
        self.folder = self.project / ".samebits"
        if not os.access(self.folder if self.folder.exists() else self.project, os.W_OK):
            name = hashlib.sha256(os.fsencode(self.project)).hexdigest()[:16]
            self.folder = Path.home().resolve() / ".cache" / "samebits" / name
        self.work = self.folder / "work"
        self.spares = self.work / "spares"
        self.assurance = _RESTORED
        """For the report. Empty once it is known not to hold."""
        self._lock = FileLock(self.folder / "lock", timeout=_LOCK_SECONDS)
        self.owner = secrets.token_hex(8)
        """Marks the processes that are launched while this command occupies the folder."""

    def shown(self, path: Path) -> Path:
        return path.relative_to(self.project) if path.is_relative_to(self.project) else path

    def create(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / ".gitignore").write_text("*\n")

    def new_manifest(self) -> Path:
        self.create()
        runs = self.folder / "runs"
        runs.mkdir(exist_ok=True)
        for old in sorted(runs.glob("*.json"), reverse=True)[KEPT_MANIFESTS - 1 :]:
            old.unlink(missing_ok=True)
        return runs / f"{stamp()}-{secrets.token_hex(2)}.json"  # Several hosts may share the folder.

    def new_defect_folder(self, op: str) -> Path:
        self.create()
        defects = self.folder / "defects"
        self._prune(defects)
        folder = defects / f"{stamp()}-{op}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @contextmanager
    def occupied(self) -> Iterator[None]:
        """Two commands that both swap the user's files would restore each other's."""
        self.create()
        try:
            self._lock.acquire()
        except Timeout:
            raise SamebitsError(
                f"another samebits is launching a command in {self.project}. Wait for it."
            ) from None
        try:
            self._recover()
            self.work.mkdir(mode=0o700)
            (self.work / f"owner.{self.owner}").touch()
            make_spares(self.project, self.spares)
            yield
        finally:
            self._lock.release()

    def recover_if_idle(self) -> None:
        if self.work.exists():
            try:
                with self._lock:
                    self._recover()
            except Timeout:
                say("another samebits is launching a command in this folder, and will undo what that writes")

    def abandon(self, owner: str) -> None:
        """For the watchdog of a command that was killed. The next command may have been quicker."""
        if (mark := self.work / f"owner.{owner}").exists():
            with suppress(Timeout), self._lock:
                stop_all(owner)
                for changes in self.journals() if mark.exists() else ():
                    if not changes.sealed:
                        changes.seal()

    def journals(self) -> list[Changes]:
        """Those not yet undone, the latest first."""
        return [Changes(Journal(log.parent)) for log in sorted(self.work.glob("journal-*/log"), reverse=True)]

    def new_journal(self) -> Changes:
        number = max((int(folder.name[8:]) for folder in self.work.glob("journal-*")), default=0) + 1
        return Changes(Journal.create(self.work / f"journal-{number:04}"))

    def heartbeat(self) -> None:
        (self.work / "heartbeat").touch()

    def undo(self, changes: Changes, aside: Path, ended: float = math.inf) -> Undone:
        """If the launch could not be sealed when it `ended`, what changed after that is not its own."""
        try:
            if not changes.sealed:
                changes.seal(ended)
            undone = changes.undo(aside, self.project)
        except OSError as error:
            raise SamebitsError(
                f"cannot restore your files: {error}. The originals are safe in {changes.journal.folder}, "
                "and the next samebits command in this folder tries again."
            ) from None
        for path, original in undone.conflicts:
            self.forget(Path(path))
            self.assurance = ""
            say(
                f"{path} was changed by something else meanwhile, and is left so. Its original is {original}."
            )
        return undone

    def forget(self, path: Path) -> None:
        """Says that a change to this file is known."""
        if path.is_relative_to(self.project):
            (self.spares / path.relative_to(self.project)).unlink(missing_ok=True)

    def finish(self) -> Path | None:
        """Undoes all that is left. Returns where the first launch's files are kept, if it wrote any."""
        aside = self.folder / "set-aside" / stamp()
        journals = self.journals()
        for changes in journals:
            self.undo(
                changes,
                aside if changes is journals[-1] else self.work / f"undone-{changes.journal.folder.name}",
            )
        self._clear_work()
        self._prune(aside.parent)
        return aside if aside.exists() else None

    def _recover(self) -> None:
        recovered = self.folder / "recovered" / stamp()
        for mark in self.work.glob("owner.*"):
            if processes_of(owner := mark.suffix[1:]):  # The watchdog is slow, or has died too.
                stop_all(owner)
                self.heartbeat()
        for changes in self.journals():
            times = [path.stat().st_mtime for path in (changes.journal.log, *self.work.glob("heartbeat"))]
            self.undo(changes, recovered / changes.journal.folder.name, max(times) + _HEARTBEAT_SLACK)
        if self.work.exists():
            self._clear_work()
            self.assurance = _RESTORED  # What was lost is the doing of the command that was killed.
        if recovered.exists():
            say(
                f"restored your files after a command that was killed. What it had written is in {recovered}."
            )

    def _clear_work(self) -> None:
        kept = self.folder / "recovered" / f"{stamp()}-overwritten"
        if lost := rescue(self.project, self.spares, kept):
            self.assurance = ""
            named = str(lost[0]) + (f" and {len(lost) - 1:,} more" if lost[1:] else "")
            say(
                f"{named} changed, through a writer that samebits cannot see or through something else. "
                f"The earlier content is in {self.shown(kept)}."
            )
        shutil.rmtree(self.work)

    @staticmethod
    def _prune(folder: Path) -> None:
        total = 0
        for index, kept in enumerate(sorted(folder.glob("*"), reverse=True)):
            total += sum(path.lstat().st_size for path in kept.rglob("*"))
            if index >= KEPT_SET_ASIDE or total > SET_ASIDE_BYTES:
                shutil.rmtree(kept)
