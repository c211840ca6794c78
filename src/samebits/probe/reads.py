"""Digests the code that a process runs and the first files that it reads, to tell other inputs from other
arithmetic."""

import os
import stat
import sys
import threading
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any

from samebits.probe import accesses
from samebits.probe.patches import on_audit
from samebits.recording.digest import digest_file
from samebits.recording.environment import printable
from samebits.recording.events import Read

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

MAX_FILES = 200
_WRITING = os.O_WRONLY | os.O_RDWR
_NOT_INPUTS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", sys.prefix + os.sep, sys.base_prefix + os.sep)
_GUARD = ("samebits.probe.journal",)  # It reads a file to keep the original.
_CODE = (".py", ".pyc", ".so", ".pyd", ".ipynb")


def install(probe: "Probe") -> None:
    code: set[str] = set()
    data: set[str] = set()
    busy = threading.local()
    root = os.path.join(os.path.realpath(probe.plan.root), "")

    def note(name: str, path: str, is_code: bool) -> None:
        busy.now = True
        try:
            if stat.S_ISREG(os.stat(path).st_mode):  # Reading a pipe would take the script's data.
                probe.write(Read(name, digest_file(Path(path)), None if is_code else probe.sites.here()))
        except OSError:  # The script is about to find out for itself.
            pass
        finally:
            busy.now = False

    def executing(executed: Any) -> None:
        if isinstance(executed, CodeType) and (path := executed.co_filename) not in code:
            code.add(path)
            if name := probe.sites.user_file(path):
                note(name, path, is_code=True)

    def opening(given: Any, mode: str | None, flags: int) -> None:
        if len(data) >= MAX_FILES or isinstance(given, int) or getattr(busy, "now", False):
            return
        path = os.path.abspath(os.fsdecode(given))
        name = path.removeprefix(root) if path.startswith(root) else os.path.basename(path)
        foreign = probe.sites.is_installed(path) or (
            path.startswith(_NOT_INPUTS) and not path.startswith(root)
        )
        # Hidden files hold credentials and a tool's own state.
        hidden = any(part.startswith(".") for part in Path(name).parts)
        if not (foreign or hidden or path in data or path.endswith(_CODE) or "__pycache__" in path):
            data.add(path)
            if not flags & _WRITING and probe.sites.via() != "import" and not probe.sites.is_inside(_GUARD):
                note(printable(Path(name).as_posix()), path, is_code=False)

    on_audit("exec", probe.observing()(executing))
    on_audit("open", probe.observing()(opening))
    accesses.install(probe)
