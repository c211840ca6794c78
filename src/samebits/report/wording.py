"""How reports write numbers and places."""

from collections.abc import Sequence

_NAMED_RANKS = 8


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def ranks_named(ranks: Sequence[int]) -> str:
    if len(ranks) > _NAMED_RANKS:
        return f"ranks {', '.join(map(str, ranks[:_NAMED_RANKS]))} and {len(ranks) - _NAMED_RANKS:,} more"
    *others, last = map(str, ranks)
    return f"ranks {', '.join(others)} and {last}" if others else f"rank {last}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def location(file: str | None, line: int | None) -> str:
    return f"{file}:{line}" if file else "(no line of yours)"


def size(error: float | None) -> str:
    if error is None:
        return ""
    return f"{error:.2g}" if error == 0 or 0.01 <= error < 100 else f"{error:.1e}".replace("e-0", "e-")
