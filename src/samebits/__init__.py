"""Find out why two runs of a deep-learning script differ, and make them repeat."""

from samebits._library import assert_repeats, compare, mark, seed
from samebits._version import __version__
from samebits.errors import SamebitsError, TooLateWarning, UnportableError

__all__ = [
    "SamebitsError",
    "TooLateWarning",
    "UnportableError",
    "__version__",
    "assert_repeats",
    "compare",
    "mark",
    "seed",
]
