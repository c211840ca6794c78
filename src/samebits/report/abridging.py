"""What a page keeps of texts, lists and tables that are too long for it."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from samebits.report.blocks import Table
from samebits.report.printable import printable
from samebits.report.wording import count

Item = TypeVar("Item")
_UNFOLDED_ROWS = 16


class Detail(NamedTuple):
    items: int
    """Of one table, list or plot."""
    characters: int
    """Of one text."""


DETAILS = Detail(2000, 4000), Detail(1000, 400), Detail(200, 200), Detail(40, 200), Detail(8, 80)
"""The finest first."""


def text(whole: str, limit: int) -> str:
    """Both ends, with the characters that cannot be shown spelled out."""
    if len(whole) > limit + 40:  # Less would not pay for the remark.
        half = limit // 2
        whole = f"{whole[:half]} [{count(len(whole) - 2 * half, 'character')} left out] {whole[-half:]}"
    return printable(whole)


def ends(items: Sequence[Item], limit: int) -> tuple[Sequence[Item], int, Sequence[Item]]:
    """The first items, how many were left out, and the last ones, where a traceback has its message."""
    if len(items) <= limit:
        return items, 0, ()
    half = limit // 2
    return items[:half], len(items) - 2 * half, items[-half:]


class Selection(NamedTuple):
    """Indices of a table's rows."""

    visible: Sequence[int]
    folded: Sequence[int]
    """All that the page holds, the visible ones too. Empty if that adds none."""
    stressed: frozenset[int]
    omitted: int


def rows(table: Table, limit: int) -> Selection:
    total, brief = len(table.rows), frozenset(table.brief)
    others = (index for index in range(total) if index not in brief)
    kept = sorted(islice(chain(sorted(brief), others), limit))
    visible = kept if total <= _UNFOLDED_ROWS else [index for index in kept if index in brief]
    return Selection(
        visible=visible,
        folded=kept if len(kept) > len(visible) else (),
        stressed=brief if len(brief) < total else frozenset(),
        omitted=total - len(kept),
    )
