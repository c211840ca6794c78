"""What samebits raises and warns about."""

import os
import sys
from contextlib import suppress
from typing import TextIO


class SamebitsError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class UnportableError(SamebitsError):
    """Portable mode met an op, or a machine, that would not give the same bits everywhere."""


class TooLateWarning(UserWarning):
    """`samebits.seed` was called after something that can only be fixed when the process starts."""


def say(text: str) -> None:
    """A stderr that is closed, broken or full is no reason to fail."""
    line = f"samebits: {text}\n"
    with suppress(OSError, ValueError, AttributeError):
        stream: TextIO = sys.stderr
        if sys.stderr is sys.__stderr__ and not stream.isatty():
            # What stays behind in the stream's buffer would turn the exit code into 120.
            os.write(stream.fileno(), line.encode(stream.encoding, "backslashreplace"))
        else:
            stream.write(line)
            stream.flush()
