"""Errors for files that cannot be read, and limits, because a small file can describe a vast one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from samebits.errors import SamebitsError

MAX_HEADER_BYTES = 100_000_000
MAX_JSON_BYTES = 1 << 30
MAX_PICKLE_STEPS = 10_000_000
MAX_ARCHIVE_DEPTH = 8
MAX_DEPTH = 100
MAX_ENTRIES = 500_000
MAX_TEXT = 200_000_000
MAX_FRAME_PIXELS = 150_000_000
MAX_PIXELS = 1_000_000_000
MAX_FRAMES = 10_000


class Refused(Exception):
    """The message continues a sentence that begins with the file's name."""


def check_limit(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise Refused(f"is past the limit of {limit:,} {what}")


def check_expansion(size: int, file_size: int, how: str) -> None:
    check_limit(size, (2 << 30) + 64 * file_size, f"bytes {how} (2 GiB plus 64 times its size)")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except SamebitsError:
        raise
    except Refused as refusal:
        raise SamebitsError(f"{path} {refusal}.") from None
    except FileNotFoundError as error:
        raise SamebitsError(f"{error.filename or path} does not exist.") from None
    except Exception as error:  # Parsers fail on damaged input in every way there is.
        if isinstance(error, OSError) and error.errno:
            raise SamebitsError(f"{path} cannot be read: {error.strerror}.") from error
        cause = str(error)[:200].rstrip(".") or type(error).__name__
        raise SamebitsError(f"{path} is truncated or damaged: {cause}.") from error
