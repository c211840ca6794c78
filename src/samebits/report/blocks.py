"""The parts that a report is made of. The terminal and the page each know how to show these, and no more."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from samebits.report.result import Picture

Tone = Literal["good", "bad", "doubtful"]


class Headline(NamedTuple):
    text: str
    tone: Tone


class Card(NamedTuple):
    """A finding at a line."""

    location: str
    kind: str
    tag: str
    tone: Tone
    code: str
    sentences: Sequence[str]
    rows: Sequence[tuple[str, str]]


class Rows(NamedTuple):
    """Labels and texts."""

    rows: Sequence[tuple[str, str]]
    title: str = ""


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    brief: Sequence[int]
    """The rows that matter most. A terminal shows only these, and a page stresses them."""
    others: str = "more"
    """What the remaining rows are."""


class Plot(NamedTuple):
    """Relative errors, for a logarithmic axis."""

    title: str
    labels: Sequence[str]
    series: dict[str, Sequence[float | None]]
    """By name, with one value for each label."""
    in_terminal: bool = False


class Strip(NamedTuple):
    name: str
    values: Sequence[float]
    mean: float | None
    interval: tuple[float, float] | None


class Strips(NamedTuple):
    """Values as dots along one linear axis."""

    title: str
    strips: Sequence[Strip]
    line: tuple[str, float] | None
    """A value to hold them against, with its name."""


class Pictures(NamedTuple):
    """Only a page shows them."""

    pictures: Sequence[Picture]


class Excerpt(NamedTuple):
    """Lines that the command printed."""

    title: str
    lines: Sequence[str]


class Notes(NamedTuple):
    sentences: Sequence[str]


Block = Headline | Card | Rows | Table | Plot | Strips | Pictures | Excerpt | Notes
