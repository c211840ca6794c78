"""Keeps each file's original before a launch changes it. The methods take the arguments of audit events."""

import errno
import glob
import os
import threading
from typing import TYPE_CHECKING, Any

from samebits.probe.guard.paths import absolute, is_library_cache, tree
from samebits.probe.journal import Journal

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

# Orbax makes such a folder, has tensorstore fill it from C++, and renames it.
_STAGING = ".orbax-checkpoint-tmp"
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Originals:
    def __init__(self, probe: "Probe", journal: Journal) -> None:
        self._probe = probe
        self._journal = journal
        # The workspace holds the journal and the recordings.
        self._ignored = (str(journal.folder.parents[1]) + os.sep, "/proc/", "/sys/")
        self._staging: tuple[str, ...] = ()
        self._begin()
        probe.after_fork.append(self._begin)

    def _begin(self) -> None:
        self._lock = threading.RLock()

    def _keep(self, path: str | None) -> None:
        if path is None or path.startswith(self._ignored) or "__pycache__" in path:
            return
        with self._lock:
            try:
                if path.startswith(self._staging):
                    self._journal.claim(path)
                self._journal.keep(
                    path, stays=not os.path.lexists(path) and is_library_cache(path, self._probe.plan.root)
                )
            except OSError as error:
                if error.errno in _OUT_OF_ROOM:  # A script that shrugs this off no longer runs as it would.
                    self._probe.give_up(error)
                raise OSError(error.errno, f"samebits cannot keep the original: {error}", path) from None

    def modified(self, path: Any, *_: Any) -> None:
        real = absolute(path, follow=True)
        if real and not os.path.isdir(real):
            self._keep(real)

    def creating(self, pattern: str) -> None:
        self._journal.expect(pattern)

    def made_folder(self, path: Any, mode: int, folder: int) -> None:
        if (real := absolute(path, folder)) and not os.path.lexists(real):
            self._keep(real)
            if _STAGING in os.path.basename(real):
                self._staging += (real + os.sep,)
                self.creating(os.path.join(glob.escape(real), "**"))  # A run may be cut before the renaming.

    def removed(self, path: Any, folder: int | None = None) -> None:
        self._keep(absolute(path, folder))

    def removed_tree(self, path: Any, folder: int | None = None) -> None:
        if real := absolute(path, folder):
            for inner in tree(real):
                self._keep(inner)

    def renamed(self, old: Any, new: Any, old_folder: int, new_folder: int) -> None:
        source, target = absolute(old, old_folder), absolute(new, new_folder)
        if source and target:
            for inner in tree(source):
                self._keep(inner)
                self._keep(target + inner[len(source) :])

    def linked(self, target: Any, link: Any, *folders: int) -> None:
        self._keep(absolute(link, folders[-1]))

    def hard_linked(self, source: Any, link: Any, source_folder: int, folder: int) -> None:
        """Writing to the new name would change the old."""
        self._keep(absolute(source, source_folder, follow=True))
        self.linked(source, link, folder)

    def restamped(self, path: Any, *_: Any) -> None:
        real = absolute(path, follow=True)
        if real and not is_library_cache(real, self._probe.plan.root):
            self._keep(real)
