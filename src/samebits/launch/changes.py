"""Takes back what a launch did to the user's files, going by its journal."""

import filecmp
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import msgspec

from samebits.probe.journal import Entry, Journal

_State = tuple[int, int] | None
"""A file's size and time of modification, `_FOLDER`, or None for nothing."""
_FOLDER = (-1, -1)


@dataclass
class Undone:
    """What the launch had left at each path that is now as it was before."""

    files: dict[str, Path] = field(default_factory=dict)
    """With where each is now."""
    folders: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    conflicts: list[tuple[str, str]] = field(default_factory=list)
    """Files that someone else has changed since, each with where its original was put."""


def _is_behind_link(path: str) -> bool:
    """Journals hold resolved paths. If a folder on the way is now a link, another file lies there."""
    return os.path.realpath(os.path.dirname(path)) != os.path.dirname(path)


def _state(path: str) -> _State:
    if _is_behind_link(path):
        return None
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return _FOLDER if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)


class Changes:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._seal = journal.folder / "seal"
        self._restoring = journal.folder / "restoring"

    @property
    def sealed(self) -> bool:
        return self._seal.exists()

    def entries(self) -> list[Entry]:
        """Parents before their children."""
        return sorted((e for e in self.journal.entries().values() if not e.stays), key=lambda e: e.raw_path)

    def seal(self, ended: float = float("inf")) -> None:
        """Notes how the launch left each path, so that what someone else writes there later is told apart."""
        self.journal.enter_expected()
        states = {
            entry.raw_path: state
            for entry in self.entries()
            if (state := _state(entry.path)) and os.lstat(entry.path).st_ctime <= ended
        }
        self._write_seal(states)

    def accept(self, undone: Undone) -> None:
        """Undoing a later launch gives another owner's file a new time. It is still this launch's."""
        states = self._read_seal()
        restored = {os.fsencode(path): _state(path) for path in [*undone.files, *undone.removed]}
        self._write_seal(states | {path: state for path, state in restored.items() if path in states})

    def _read_seal(self) -> dict[bytes, _State]:
        states = msgspec.msgpack.decode(self._seal.read_bytes(), type=dict[bytes, _State])
        return {self.journal.absolute(path): state for path, state in states.items()}

    def _write_seal(self, states: Mapping[bytes, _State]) -> None:
        draft = self._seal.with_suffix(".draft")
        written = {self.journal.relative(path): state for path, state in states.items()}
        draft.write_bytes(msgspec.msgpack.encode(written))
        draft.replace(self._seal)

    def undo(self, aside: Path, project: Path) -> Undone:
        """Moves what the launch wrote below `aside`, and brings the originals back. Safe to repeat."""
        left = self._read_seal()
        if self._restoring.exists():  # A copy that was interrupted is nobody else's change.
            half_copied = self.journal.absolute(self._restoring.read_bytes())
            left[half_copied] = _state(os.fsdecode(half_copied))
        undone, entries = Undone(), [entry for entry in self.entries() if not self._is_intact(entry)]
        occupied = {
            entry.path for entry in reversed(entries) if not self._clear(entry, left, aside, project, undone)
        }
        for entry in entries:
            if entry.path not in occupied and not _is_behind_link(entry.path):
                self._restore(entry, entry.path)
            elif entry.copy:
                names = (f"{entry.path}.samebits-original{n or ''}" for n in count())
                beside = next(name for name in names if not os.path.lexists(name))
                self._restore(entry, beside)
                undone.conflicts.append((entry.path, beside))
        # Without its log, what remains of the journal is rubbish and not something to restore.
        self.journal.log.unlink()
        shutil.rmtree(self.journal.folder)
        return undone

    def _is_intact(self, entry: Entry) -> bool:
        path, state = entry.path, _state(entry.path)
        if entry.was in ("absent", "folder") or state in (None, _FOLDER):
            if (entry.was, state) == ("folder", _FOLDER):
                return stat.S_IMODE(os.lstat(path).st_mode) == entry.mode
            return (entry.was, state) == ("absent", None)
        original = self.journal.original(entry)
        if entry.was == "link" or os.path.islink(path):
            return (
                os.path.islink(path) and original.is_symlink() and os.readlink(path) == os.readlink(original)
            )
        same_status = state == _state(str(original)) and stat.S_IMODE(os.lstat(path).st_mode) == entry.mode
        return same_status and filecmp.cmp(path, original, shallow=False)

    def _clear(
        self, entry: Entry, left: dict[bytes, _State], aside: Path, project: Path, undone: Undone
    ) -> bool:
        """Makes room for the original. False if what lies there is not the launch's own."""
        path, state = Path(entry.path), _state(entry.path)
        if state is None:
            undone.removed.append(entry.path)
        elif state == _FOLDER:
            if entry.was == "folder":  # Only its mode has changed.
                return True
            if any(path.iterdir()):
                return False
            path.rmdir()
            undone.folders.insert(0, entry.path)
        elif state != left.get(entry.raw_path):
            return False
        else:
            inside = path.is_relative_to(project)
            kept = aside / (path.relative_to(project) if inside else Path("elsewhere", *path.parts[1:]))
            kept.parent.mkdir(parents=True, exist_ok=True)
            if entry.was == "file" and os.lstat(path).st_ino == entry.inode and not path.is_symlink():
                # It is restored in place, and so keeps its owner and its other hard links.
                shutil.copy2(path, kept)
                with suppress(PermissionError):
                    path.chmod(entry.mode | stat.S_IWUSR)
            else:
                shutil.move(path, kept)
            undone.files[entry.path] = kept
        return True

    def _restore(self, entry: Entry, path: str) -> None:
        if entry.was == "folder":
            os.makedirs(path, exist_ok=True)
            os.chmod(path, entry.mode)
        elif entry.copy:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            original = self.journal.original(entry)
            self._restoring.write_bytes(self.journal.relative(path))
            shutil.copyfile(original, path, follow_symlinks=False)
            with suppress(PermissionError):  # Only a file's owner may set its times.
                shutil.copystat(original, path, follow_symlinks=False)

    def redo(self, undone: Undone) -> None:
        """Makes the changes again, under this journal."""
        for path in undone.removed:
            self.journal.keep(path)
            (os.rmdir if _state(path) == _FOLDER else os.remove)(path)
        for path in undone.folders:
            self.journal.keep(path)
            if _state(path) not in (None, _FOLDER):
                os.remove(path)
            os.makedirs(path, exist_ok=True)
        for path, kept in undone.files.items():
            self.journal.keep(path)
            if _state(path) == _FOLDER:
                os.rmdir(path)
            elif os.path.islink(path) or (kept.is_symlink() and os.path.lexists(path)):
                os.remove(path)
            if os.path.exists(path):
                shutil.copy2(kept, path)
            else:
                shutil.move(kept, path)
        self.seal()
