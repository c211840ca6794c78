"""A metric's value, and the choice between several metric names that one `--pattern` matches."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

_MAX_LISTED_NAMES = 8


class NoValue(Exception):
    """Says why, and quotes no output other than metric names: reports are sent to others."""


class Reading(NamedTuple):
    value: float
    note: str | None = None
    """For the report, if `--pattern` matched several names."""


def parse_number(value: object) -> float:
    if isinstance(value, str):
        value = value.strip().removesuffix("%").replace("\u2212", "-")
    if isinstance(value, str | int | float):
        with suppress(ValueError, OverflowError):
            return float(value)
    raise NoValue("the metric is not one number")


def format_names(names: Collection[str]) -> str:
    return ", ".join([*names][:_MAX_LISTED_NAMES]) + ", ..." * (len(names) > _MAX_LISTED_NAMES)


def select_name(names: Collection[str], exact_names: Collection[str]) -> tuple[str, str | None]:
    """Returns the name to read and a note for the report. `names` are in the order of their last matches.

    Names that the pattern matches in full take precedence. Of names that differ only in numbers, such as
    Acc@1 and Acc@5, the last is read.
    """
    candidates = [name for name in names if name in exact_names] or [*names]
    if not exact_names and len({re.sub(r"\d[\d.:-]*", "", name) for name in names}) > 1:
        raise NoValue(f"--pattern matches several metrics: {format_names(names)}. Give one of these names")
    selected = candidates[-1]
    others = [name for name in names if name != selected]
    note = f"--pattern read {selected}. It also matches {format_names(others)}." if others else None
    return selected, note
