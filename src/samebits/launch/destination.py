"""Finds where `record` writes. The hosts of one job may all be given the same folder."""

import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from samebits.errors import SamebitsError

_PULSE = "running"
_BEAT_SECONDS = 0.5
_PATIENCE_SECONDS = 10


@contextmanager
def destination(folder: Path) -> Iterator[Path]:
    """The first to come takes the folder. For as long as that one runs, others get a folder inside it."""
    pulse = folder / _PULSE
    if _take(folder):
        with _beating(pulse):
            yield folder
    elif _beats(pulse):
        own = folder / f"host-{secrets.token_hex(4)}"
        own.mkdir()
        yield own
    else:
        raise SamebitsError(f"{folder} already exists. Record into a new or empty folder.")


def _take(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            return False
        (folder / _PULSE).touch(exist_ok=False)
    except FileExistsError:
        return False
    except OSError as error:
        raise SamebitsError(f"cannot write a recording to {folder}: {error.strerror}") from None
    return True


@contextmanager
def _beating(pulse: Path) -> Iterator[None]:
    stopped, path = threading.Event(), pulse.resolve()

    def beat() -> None:
        while not stopped.wait(_BEAT_SECONDS):
            with suppress(OSError):
                os.utime(path)

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        stopped.set()
        heart.join()
        with suppress(OSError):
            path.unlink()


def _beats(pulse: Path) -> bool:
    """Only a change counts: the hosts' clocks may disagree, and a killed recorder leaves the file."""

    def last_beat() -> int:
        with pulse.open("rb") as file:  # Opening makes NFS ask its server.
            return os.fstat(file.fileno()).st_mtime_ns

    with suppress(OSError):
        first, deadline = last_beat(), time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(_BEAT_SECONDS / 2)
            if last_beat() != first:
                return True
    return False
