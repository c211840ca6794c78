"""Hears of each file that a launch is about to open or change."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samebits.probe.guard.leftovers import Leftovers
from samebits.probe.guard.native import watch_native
from samebits.probe.guard.originals import Originals
from samebits.probe.journal import Journal
from samebits.probe.patches import on_audit, patch

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

CREATING = "samebits.creating"
"""The audit event by which an adapter announces new files, with a glob of their resolved paths."""
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_handling = threading.local()


def install(probe: "Probe", folder: str) -> None:
    journal = Journal(Path(folder))
    originals, leftovers = Originals(probe, journal), Leftovers(probe, journal)

    def opened(path: Any, mode: str | None, flags: int) -> None:
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            leftovers.looked_at(path)
        if flags & _WRITE_FLAGS:
            originals.modified(path)

    def opened_natively(path: Any, writes: bool) -> None:
        opened(path, None, os.O_WRONLY if writes else os.O_RDONLY)

    def connected(database: Any) -> None:
        name = os.fsdecode(database)
        if name not in ("", ":memory:") and "mode=ro" not in name and "mode=memory" not in name:
            path = name.removeprefix("file:").partition("?")[0] if name.startswith("file:") else name
            leftovers.looked_at(path)
            for suffix in ("", "-wal", "-shm", "-journal"):
                originals.modified(path + suffix)

    handlers: dict[str, Callable[..., None]] = {
        "open": opened,
        "os.truncate": originals.modified,
        "os.chmod": originals.restamped,
        "os.utime": originals.restamped,
        "os.mkdir": originals.made_folder,
        "os.remove": originals.removed,
        "os.rmdir": originals.removed,
        "shutil.rmtree": originals.removed_tree,
        "os.rename": originals.renamed,
        "os.link": originals.hard_linked,
        "os.symlink": originals.linked,
        "sqlite3.connect": connected,
        CREATING: originals.creating,
    }
    if probe.plan.leftovers:
        handlers |= {"os.listdir": leftovers.listed, "os.scandir": leftovers.listed}
        _watch_stat(_deaf_to_itself(leftovers.looked_at))
    for event, handler in handlers.items():
        on_audit(event, _deaf_to_itself(handler))
    watch_native(_deaf_to_itself(opened_natively))


def _deaf_to_itself(handler: Callable[..., None]) -> Callable[..., None]:
    """A handler opens files too."""

    def listen(*arguments: Any) -> None:
        if not getattr(_handling, "now", False):
            _handling.now = True
            try:
                handler(*arguments)
            finally:
                _handling.now = False

    return listen


def _watch_stat(looked_at: Callable[..., None]) -> None:
    """`os.path.exists` and its kin raise no audit event."""
    unpatched = os.stat

    @patch(os, "stat")
    def stat(original: Callable[..., Any], path: Any, **options: Any) -> Any:
        looked_at(path, "leftover-seen")
        return original(path, **options)

    for capability in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if unpatched in capability:
            capability.add(os.stat)
