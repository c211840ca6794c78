"""Watches one launch that samebits makes for its own purposes, and decides when it has run long enough."""

import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from samebits.launch.deaths import note_deaths
from samebits.probe.plan import STOP, STOP_INFERENCE
from samebits.recording.reader import Recording
from samebits.recording.redaction import Redactor

Ending = Literal["exited", "crashed", "cut", "answered", "idle", "spinning"]

SPINNING_TIMEOUTS = 10
_POLL_SECONDS = 0.1
_QUIET_SECONDS = 2.0
_RANKS_GRACE_SECONDS = 2.0
_IDLE_CPU_SHARE = 0.05
_TAIL_LINES = 15
_TAIL_CHARACTERS = 4000
_MAX_PRINTED_BYTES = 1 << 20
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n((\[rank\d+\]:)?  .*\n)+.*\n")
_RANK_FAILED = "ChildFailedError"


def _without_trailer(output: str) -> str:
    """After the first rank's error come the other ranks', and a page of torchrun's that names none."""
    first = _TRACEBACK.search(output) if _RANK_FAILED in output else None
    return output[: first.end()] if first and _RANK_FAILED not in first[0] else output


@dataclass
class Trial:
    folder: Path
    recording: Recording
    ending: Ending = "exited"
    exit_code: int | None = None
    seconds: float = 0.0

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    @property
    def stream_paths(self) -> list[Path]:
        return [self.folder / "stdout", self.folder / "stderr"]

    @property
    def failed(self) -> bool:
        return self.ending in ("crashed", "idle", "spinning")

    @property
    def was_killed(self) -> bool:
        """From outside, as for lack of memory. A shell reports a signal as 128 plus its number."""
        return self.exit_code in (-9, -15, 128 + 9, 128 + 15)

    def keep_output(self, folder: Path) -> None:
        """Scripts like to print their arguments, secrets and all."""
        redact = Redactor.of_this_process().redacted
        for name in ("stdout", "stderr"):
            with (self.folder / name).open("rb") as output, (folder / name).open("wb") as kept:
                kept.writelines(os.fsencode(redact(os.fsdecode(line))) for line in output)

    def output_tail(self) -> str:
        """Redacted before it is cut, since the rest of a secret would no longer be known."""
        redact, lines = Redactor.of_this_process().redacted, list[str]()
        for name in ("stdout", "stderr"):
            with (self.folder / name).open("rb") as output:
                output.seek(max(0, output.seek(0, 2) - _MAX_PRINTED_BYTES))
                text = _without_trailer(output.read().decode(errors="replace"))
                lines += redact(text)[-_TAIL_CHARACTERS:].splitlines()
        return "\n".join([line for line in lines if line.strip()][-_TAIL_LINES:])


class Watch:
    def __init__(
        self, trial: Trial, process: "subprocess.Popen[bytes]", seconds: float | None, timeout: float
    ) -> None:
        self._trial, self._process, self._seconds, self._timeout = trial, process, seconds, timeout
        self._began = self._progressed = self._worked = self._next_question = time.monotonic()
        self._unasked = False
        self._printed = 0
        self._cpu_seconds = 0.0
        self._first: dict[str, float] = {}

    def wait(self, answered: Callable[[Recording], bool], tick: Callable[[], None]) -> None:
        trial = self._trial
        ending: Ending | None = None
        while ending is None:
            with suppress(subprocess.TimeoutExpired):
                trial.exit_code = self._process.wait(_POLL_SECONDS)
            tick()
            grew = trial.recording.refresh()
            if trial.exit_code is not None:
                ending = "crashed" if trial.exit_code else "exited"
            elif self._is_answered(answered, grew):
                ending = "answered"
            else:
                ending = self._cut() or self._hung(grew)
        if ending == "cut":
            note_deaths(trial.recording)
        trial.ending, trial.seconds = ending, time.monotonic() - self._began

    def _is_answered(self, answered: Callable[[Recording], bool], grew: bool) -> bool:
        """Comparing takes longer as a recording grows, and must leave the cores to the command."""
        began = time.monotonic()
        self._unasked |= grew or began > self._next_question + _QUIET_SECONDS  # Time alone may answer.
        if not self._unasked or began < self._next_question:
            return False
        self._unasked, found = False, answered(self._trial.recording)
        self._next_question = began + 20 * (time.monotonic() - began)
        return found

    def _since_first(self, event: str, happened: bool) -> float:
        if happened:
            self._first.setdefault(event, time.monotonic())
        return time.monotonic() - self._first[event] if event in self._first else -1

    def _cut(self) -> Ending | None:
        recording = self._trial.recording
        working = [process for process in recording.processes.values() if process.outcomes]
        if recording.cuts:
            all_arrived = all(process.ended for process in working)
            return "cut" if all_arrived or self._since_first("cut", True) > _RANKS_GRACE_SECONDS else None
        stepped = "step" in self._first or any(o.is_change for o in recording.outcomes)
        elapsed = self._since_first("step", True) if stepped else self._since_first("outcome", bool(working))
        if self._seconds is not None and elapsed >= self._seconds:
            (self._trial.scratch / (STOP if stepped else STOP_INFERENCE)).touch()
        return None

    def _hung(self, grew: bool) -> Ending | None:
        now = time.monotonic()
        printed = sum((self._trial.folder / name).stat().st_size for name in ("stdout", "stderr"))
        if grew or printed != self._printed:
            self._printed, self._progressed = printed, now
        if now - self._worked >= self._timeout / 2:
            cpu_seconds = self._cpu_time()
            idle = abs(cpu_seconds - self._cpu_seconds) < _IDLE_CPU_SHARE * (now - self._worked)
            self._cpu_seconds, self._worked = cpu_seconds, now
            if idle and now - self._progressed >= self._timeout:
                return "idle"
        return "spinning" if now - self._progressed >= SPINNING_TIMEOUTS * self._timeout else None

    def _cpu_time(self) -> float:
        total = 0.0
        with suppress(psutil.Error):
            root = psutil.Process(self._process.pid)
            for process in [root, *root.children(recursive=True)]:
                total += sum(process.cpu_times()[:4])
        return total
