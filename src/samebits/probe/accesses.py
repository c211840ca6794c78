"""Logs each path that a process reads, lists or tests for, so that `spread` can tell when its inputs change.

The log is in the scratch directory, since absolute paths do not belong in a recording.
"""

import glob
import os
import pathlib
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from wrapt import register_post_import_hook

from samebits.probe.guard.native import watch_native
from samebits.probe.patches import on_audit, patch
from samebits.probe.path_literals import find_shell_literals
from samebits.recording.frames import LogReader, frame

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

ENABLE_VARIABLE = "SAMEBITS_LOG_ACCESSES"
AccessKind = Literal["read", "native", "list", "glob", "stat", "argument"]
"""`native` is a file, directory or glob given to a native reader, `argument` one given to a subprocess."""

_LOG_NAME = "accesses"
_SYSTEM_PREFIXES = ("/proc/", "/sys/", "/dev/fd/", "/dev/std", os.path.join(sysconfig.get_path("stdlib"), ""))
_IGNORED_COMPONENTS = (
    "site-packages",
    "dist-packages",
    "__pycache__",
    "torchinductor_",
    "/.triton/",
    "/.samebits",
)
# These packages pass each path through `os.path.expanduser` before their native code opens it.
_EXPANDING_PACKAGES = ("polars", "pyarrow", "xgboost")
_NATIVE_READERS = {
    "cv2": ("imread", "imreadmulti"),
    "torchvision.io.image": ("read_file", "read_image", "decode_image"),
}
_IGNORED_CALLERS = tuple(
    f"samebits.probe.{name}" for name in ("guard.originals", "guard.leftovers", "journal", "sites")
)
# The import system lists `sys.path`, and a glob is logged as its pattern.
_IGNORED_LISTERS = ("importlib", "_frozen_importlib", "pkgutil", "pkg_resources", "glob")


class Access(Struct, array_like=True):
    kind: AccessKind
    path: bytes
    mtime_ns: int
    """Of a file that is read, at the time of the access. Otherwise 0."""


def read_accesses(scratch: Path) -> Iterator[Access]:
    if (log := scratch / _LOG_NAME).exists():
        yield from LogReader[Access](log, Access).read_new()


class _AccessLog:
    def __init__(self, probe: "Probe", scratch: Path) -> None:
        self._probe, self._scratch = probe, scratch
        self._thread = threading.local()
        self._logged_hashes: set[int] = set()
        self._loading_pid: int | None = None

    def add(self, kind: AccessKind, path: Any) -> None:
        if not isinstance(path, str | bytes | os.PathLike) or getattr(self._thread, "is_busy", False):
            return
        self._thread.is_busy = True
        try:
            # An invalid path is the script's error, which the call itself raises.
            with self._probe.observing(), suppress(FileNotFoundError, TypeError, ValueError):
                self._append(kind, os.fsdecode(path))
        finally:
            self._thread.is_busy = False

    def _append(self, kind: AccessKind, path: str) -> None:
        path = os.path.realpath(path) if ".." in path else os.path.abspath(path)
        key = kind, os.fsencode(path)
        if (
            self._loading_pid != os.getpid()
        ):  # Or the loader workers of each epoch would log every file again.
            self._loading_pid = os.getpid()
            self._logged_hashes.update(
                hash((entry.kind, entry.path)) for entry in read_accesses(self._scratch)
            )
        if hash(key) in self._logged_hashes or "\0" in path or is_ignored_path(path):
            return
        if self._probe.sites.is_inside(_IGNORED_CALLERS + (_IGNORED_LISTERS if kind == "list" else ())):
            return
        self._logged_hashes.add(hash(key))
        mtime_ns = 0
        if kind == "read":
            with suppress(OSError):
                mtime_ns = os.stat(path).st_mtime_ns
        with open(self._scratch / _LOG_NAME, "ab", buffering=0) as log:
            log.write(frame(Access(*key, mtime_ns)))


def is_ignored_path(path: str) -> bool:
    """Whether `path` belongs to the system, an installed package or a compiler's cache."""
    return path.startswith(_SYSTEM_PREFIXES) or any(part in path for part in _IGNORED_COMPONENTS)


def install(probe: "Probe") -> None:
    if not (probe.plan.scratch and os.environ.get(ENABLE_VARIABLE)):
        return
    log = _AccessLog(probe, Path(probe.plan.scratch))

    def log_open(path: Any, mode: str | None, flags: int) -> None:
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            log.add("read", path)

    def log_code(code: Any) -> None:
        if isinstance(code, CodeType) and not code.co_filename.startswith("<"):
            log.add("read", code.co_filename)

    def log_listing(path: Any) -> None:
        log.add("list", "." if path is None else path)

    def log_glob(directory: Any, pattern: Any, prefix: str = "") -> None:
        root = glob.escape(os.path.abspath(os.fsdecode(directory or ".")))
        log.add("glob", os.path.join(root, prefix, os.fsdecode(pattern)))

    def log_command(command: Any, directory: Any = None) -> None:
        words = command if isinstance(command, list | tuple) else [command]
        for literal in find_shell_literals([*map(os.fsdecode, words)]):
            path = os.path.join(os.fsdecode(directory or "."), literal)
            # Any other word may be a password.
            if "*" in literal or os.access(os.path.dirname(path) if "/" in literal else path, os.F_OK):
                log.add("argument", path)

    listeners: dict[str, Callable[..., None]] = {
        "open": log_open,
        "exec": log_code,
        "os.listdir": log_listing,
        "os.scandir": log_listing,
        "glob.glob/2": lambda pattern, recursive, directory, descriptor: log_glob(directory, pattern),
        "pathlib.Path.glob": log_glob,
        "pathlib.Path.rglob": partial(log_glob, prefix="**"),
        "sqlite3.connect": partial(log.add, "native"),
        "ctypes.dlopen": partial(log.add, "read"),
        "os.system": log_command,
        "subprocess.Popen": lambda executable, command, directory, variables: log_command(command, directory),
    }
    for event, listener in listeners.items():
        on_audit(event, probe.observing()(listener))
    watch_native(lambda path, writes: log.add("stat" if writes else "native", path))
    for module, names in _NATIVE_READERS.items():
        register_post_import_hook(partial(_watch_functions, log, "native", names), module)
    _watch_functions(log, "stat", ("stat", "lstat"), os)
    if accessor := getattr(pathlib, "_NormalAccessor", None):  # Python 3.10 has copied the function.
        accessor.stat = os.stat

    @patch(os.path, "expanduser")
    def expanduser(original: Callable[[Any], Any], path: Any) -> Any:
        expanded = original(path)
        if str(sys._getframe(2).f_globals.get("__name__")).startswith(_EXPANDING_PACKAGES):
            log.add("native", expanded)
        return expanded


def _watch_functions(log: _AccessLog, kind: AccessKind, names: tuple[str, ...], module: Any) -> None:
    """Logs the first argument of each of the functions that `module` has."""

    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("dir_fd") is None:
            log.add(kind, args[0] if args else kwargs.get("path", kwargs.get("filename")))
        return original(*args, **kwargs)

    for name in names:
        if original := getattr(module, name, None):
            patch(module, name)(call)
            for capability in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                if original in capability:
                    capability.add(getattr(module, name))
