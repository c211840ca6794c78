"""Knows whether ops are being recorded at this point of the run, and holds each thread's log of them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samebits.probe.oplog import OpLog
from samebits.probe.plan import WINDOW_OPEN, Window

if TYPE_CHECKING:
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe


class OpWindow:
    """All frameworks of a process share it, so that their ops are numbered together."""

    def __init__(self, probe: "Probe", outcomes: "Outcomes", window: Window) -> None:
        self.probe, self.window, self._outcomes = probe, window, outcomes
        self.folder = Path(probe.plan.recording or "")
        self.buffers: list[Callable[[Any], int | None]] = []
        """Each adapter adds what gives the key under which its log notes a tensor, or None for another's."""
        self.position = 0
        self._begin()
        probe.after_fork.append(self._begin)
        outcomes.at_boundary.append(self._follow)
        outcomes.at_end.append(lambda: self.log.drain())

    def _begin(self) -> None:
        self.open = False
        self._logs = threading.local()
        self._follow()

    @property
    def log(self) -> OpLog:
        if not hasattr(self._logs, "own"):
            self._logs.own = OpLog(self.probe.write, self._outcomes.thread, self._outcomes.backlog)
            self._logs.own.move_to(self.position)
        log: OpLog = self._logs.own
        return log

    @property
    def is_over(self) -> bool:
        return self.window.stop is not None and self.position >= self.window.stop

    def buffer_of(self, value: Any) -> int | None:
        return next((key for key_of in self.buffers if (key := key_of(value)) is not None), None)

    def _producer(self, value: Any) -> int | None:
        self.log.drain()  # The ops reach the file before their outcome, also where none of them wrote it.
        key = self.buffer_of(value)
        return None if key is None else self.log.writer_of(key)

    def _follow(self) -> None:
        outcomes = self._outcomes
        if not outcomes.active:
            return
        was_open, self.position = self.open, outcomes.position
        self.open = self.window.start <= self.position and not self.is_over
        outcomes.producer = self._producer if self.open else None
        self.log.move_to(self.position)
        if self.open != was_open:
            marker = Path(self.probe.plan.scratch or "", WINDOW_OPEN)
            with suppress(OSError):
                marker.touch() if self.open else marker.unlink()
