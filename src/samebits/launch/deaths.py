"""Tells the processes that died by themselves from those that a cut is about to end. Neither says a word."""

from contextlib import suppress

import psutil

from samebits.probe.roles import is_loader_worker, is_pool_worker
from samebits.recording.reader import Recording
from samebits.recording.writer import DIED, event_file


def note_deaths(recording: Recording) -> None:
    for role, process in recording.processes.items():
        # Workers of these kinds are killed in the ordinary course of things.
        if not (process.ended or is_loader_worker(role) or is_pool_worker(role) or _is_alive(process.pid)):
            event_file(str(recording.folder), role).with_suffix(DIED).touch()


def _is_alive(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return False
