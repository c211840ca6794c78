"""Outlives a samebits that is killed, just long enough to end the launch it was running.

Otherwise that launch would go on overwriting the user's files.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from samebits.launch.command import stop_all
from samebits.launch.workspace import Workspace


@contextmanager
def watchdog(owner: str, project: Path) -> Iterator[None]:
    # Run from elsewhere, or the project's own modules would shadow the standard library.
    command = [sys.executable, "-m", __name__, owner, str(project)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, cwd=Path(__file__).parents[2], start_new_session=True
    ) as process:
        try:
            yield
        finally:
            process.kill()


def _wait_and_clean_up(owner: str, project: str) -> None:
    sys.stdin.buffer.read()  # Returns when the pipe's other end has died.
    try:
        Workspace(Path(project)).abandon(owner)
    finally:
        stop_all(owner)


if __name__ == "__main__":
    _wait_and_clean_up(*sys.argv[1:])
