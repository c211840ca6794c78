"""Notices when a launch reads or looks up the files that the launch before it left."""

import os
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samebits.probe.guard.paths import absolute
from samebits.probe.journal import Journal
from samebits.recording.environment import printable
from samebits.recording.events import ClueKind

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


class Leftovers:
    def __init__(self, probe: "Probe", journal: Journal) -> None:
        self._probe = probe
        self._journal = journal
        left = Journal(Path(probe.plan.leftovers)).entries() if probe.plan.leftovers else {}
        self._paths = {path for path, entry in left.items() if not entry.stays}
        self._names = {os.path.basename(path) for path in self._paths}
        self._folders = {os.path.dirname(path) for path in self._paths}

    def looked_at(self, path: Any, kind: ClueKind = "leftover-read") -> None:
        if isinstance(path, str | bytes | os.PathLike) and os.path.basename(os.fsdecode(path)) in self._names:
            real = absolute(path, follow=True)
            if real in self._paths and real not in self._journal.entries():
                if not os.path.isdir(real):
                    self._clue(kind, real)
                elif not _is_making_folder():
                    self._clue("leftover-folder", real)

    def listed(self, path: Any) -> None:
        real = absolute(path or ".", follow=True)
        if real in self._folders and self._probe.sites.via() != "import":
            self._clue("leftover-seen", real)

    def _clue(self, kind: ClueKind, path: str) -> None:
        self._probe.clue(kind, self._probe.sites.here(), printable(path))


def _is_making_folder() -> bool:
    return any(frame.f_code.co_name in ("makedirs", "mkdir") for frame, _ in traceback.walk_stack(None))
