"""Finds a smallest set of suspects that, held equal, makes two runs match.

Everything outside the set stays free in the matching launch, so it is shown to be harmless. No member can be
left out, since each was also freed while the others were held. That is what `proven` means.

The search assumes that holding more never hurts. It leans on the ranking: one launch if the first suspect is
the only one, and a bisection for each culprit otherwise.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Test = Callable[[Sequence[Item]], bool]


def smallest_sufficient(ranked: Sequence[Item], suffices: Test[Item], guesses: int) -> list[Item] | None:
    """None if even all of them together do not suffice. Holding nothing is known not to.

    The first `guesses` items are tried before all are. `suffices` is asked again about sets it has seen.
    """
    sizes = sorted({*range(1, min(guesses, len(ranked)) + 1), len(ranked)})
    too_few = 0
    for enough in sizes:
        if suffices(ranked[:enough]):
            break
        too_few = enough
    else:
        return None
    needed: list[Item] = []
    while enough:
        enough = _shortest(too_few, enough, lambda size: suffices([*needed, *ranked[:size]])) - 1
        needed.insert(0, ranked[enough])
        if not enough or suffices(needed):
            break
        too_few = 0
    return needed


def first_that_matters(lines: Sequence[Item], matches_if_freed: Test[Item]) -> Item:
    """Freeing all of them is known to bring the difference back."""
    if len(lines) == 1 or not matches_if_freed(lines[:1]):
        return lines[0]
    return lines[_shortest(1, len(lines), lambda size: not matches_if_freed(lines[:size])) - 1]


def _shortest(too_few: int, enough: int, holds: Callable[[int], bool]) -> int:
    while enough - too_few > 1:
        # Leaning to the front, where the likely suspects are.
        middle = min((too_few + enough) // 2, 2 * too_few + 2)
        if holds(middle):
            enough = middle
        else:
            too_few = middle
    return enough
