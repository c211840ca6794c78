"""Logs each path that a process opens for writing or creates, with the line that does so."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from samebits.probe.artifacts.callers import get_calling_packages, includes_library
from samebits.probe.artifacts.log import CaptureLog, WrittenPath
from samebits.probe.guard.native import watch_native
from samebits.probe.guard.paths import absolute
from samebits.probe.patches import on_audit

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


def install(probe: "Probe", log: CaptureLog) -> None:
    plan = probe.plan
    internal_directories = tuple(
        os.path.realpath(directory) for directory in (plan.scratch, plan.recording, plan.journal) if directory
    )
    logged: set[tuple[str, bool]] = set()

    def log_path(path: Any, directory: int | None = None, appends: bool = False) -> None:
        real_path = absolute(path, directory, follow=True)
        if not real_path or real_path.startswith(internal_directories) or "__pycache__" in real_path:
            return
        if (real_path, appends) in logged:
            return
        logged.add((real_path, appends))
        packages = get_calling_packages(probe.sites)
        if "importlib" in packages:  # A library sets up its cache or configuration when it is imported.
            return
        offset = 0
        with suppress(OSError):
            offset = os.path.getsize(real_path) if appends else 0
        site, is_log = probe.sites.here(), "logging" in packages
        log.append(
            WrittenPath(os.fsencode(real_path), site, includes_library(packages), offset, is_log, probe.now())
        )

    def on_open(path: Any, mode: str | None, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            log_path(path, appends=bool(flags & os.O_APPEND))

    listeners: dict[str, Any] = {
        "open": on_open,
        "os.rename": lambda source, target, source_directory, directory: log_path(target, directory),
        "os.mkdir": lambda path, mode, directory: log_path(path, directory),
        "sqlite3.connect": log_path,
    }
    for event, listener in listeners.items():
        on_audit(event, probe.observing()(listener))
    watch_native(probe.observing()(lambda path, writes: log_path(path) if writes else None))
