"""Waits for a command as a shell would: it gets our terminal and our signals, and we get its exit code."""

import os
import secrets
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from samebits.errors import SamebitsError
from samebits.launch import command as commands
from samebits.launch.deaths import note_deaths
from samebits.launch.logbook import Logbook
from samebits.launch.watchdog import watchdog
from samebits.probe.plan import CUT, Plan
from samebits.recording.reader import Recording

if TYPE_CHECKING:
    from samebits.launch.artifact_recorder import ArtifactRecorder

_POLL_SECONDS = 0.25
_RANKS_PATIENCE_SECONDS = 30
_GRACE_SECONDS = 1.0
_FORWARDED = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)
]


def pass_through(
    command: Sequence[str], plan: Plan, logbook: Logbook, recorder: "ArtifactRecorder | None" = None
) -> int:
    """With a `recorder`, the recording also gets the digests of what the command printed and wrote."""
    owner = secrets.token_hex(8)
    with (
        tempfile.TemporaryDirectory(prefix="samebits-", ignore_cleanup_errors=True) as scratch,
        # At its last step the command waits to be ended, also by a samebits that has been killed.
        watchdog(owner, Path.cwd()) if plan.limit else nullcontext(),
    ):
        plan = msgspec.structs.replace(plan, recording=str(logbook.events), scratch=scratch)
        process = commands.start(command, plan, {commands.OWNER_VARIABLE: owner}, close_fds=False)
        with _signals_passed_to(process):
            logbook.save()
            code = None
            while code is None:
                with suppress(subprocess.TimeoutExpired):
                    code = exit_code_of(process.wait(_POLL_SECONDS))
                logbook.follow()
                if recorder:
                    recorder.unobserved.poll(process.pid)
                if Path(scratch, CUT).exists():
                    with suppress(SamebitsError, OSError):  # A damaged recording shows in `diff`.
                        note_deaths(recording := Recording(logbook.events))
                        _wait_for_other_ranks(recording)
                    commands.stop_all(owner)
                    process.wait()
                    code = 0
        if recorder:
            recorder.save(logbook, Path(scratch))
        logbook.close(code, is_recording=plan.outcomes)
        commands.raise_if_refused(Path(scratch))
    return code


def _wait_for_other_ranks(recording: Recording) -> None:
    """They reach the cut at about the same time, and then have their final weights to digest."""
    deadline = time.monotonic() + _RANKS_PATIENCE_SECONDS
    while time.monotonic() < deadline and not all(p.ended for job in recording.jobs for p in job.values()):
        time.sleep(_POLL_SECONDS)
        recording.refresh()
    time.sleep(_GRACE_SECONDS)  # For other hosts, whose launchers stop their ranks once this one is gone.


def exit_code_of(status: int) -> int:
    return 128 - status if status < 0 else status


@contextmanager
def _signals_passed_to(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    def forward(number: int, frame: object) -> None:
        if number != signal.SIGINT or not _is_in_foreground():  # A terminal sends Ctrl-C to both of us.
            process.send_signal(number)

    with ExitStack() as restore:
        for number in (signal.SIGINT, *_FORWARDED):
            restore.callback(signal.signal, number, signal.signal(number, forward))
        yield


def _is_in_foreground() -> bool:
    if not hasattr(os, "tcgetpgrp"):
        return True
    try:
        with open("/dev/tty", "rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
