"""Lays out relative errors on a logarithmic axis.

Positions are percentages, so that a plot stretches with the page while its text keeps its size. Zero and
infinity have no logarithm, and get lanes of their own below and above the axis.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from rich.cells import cell_len

from samebits.report.blocks import Plot
from samebits.report.wording import size

_COLUMNS = 250
_MARKED_COLUMNS = 80
"""Beyond this, a marker on each point would hide the line."""
_DECADE_LINES = 6
_LANE = 12
_LABEL_CELLS = 18


class Tick(NamedTuple):
    at: float
    text: str


class Point(NamedTuple):
    x: float
    y: float


class Curve(NamedTuple):
    name: str
    runs: list[list[Point]]
    """The line breaks where nothing was measured."""
    markers: list[Point]
    peak: str


class Column(NamedTuple):
    """A strip that tells its values when the pointer rests on it."""

    x: float
    width: float
    lines: list[str]


class Layout(NamedTuple):
    decades: list[Tick]
    lanes: list[Tick]
    labels: list[Tick]
    curves: list[Curve]
    columns: list[Column]


def lay_out(plot: Plot, limit: int) -> Layout:
    """With more points than columns, each column shows its largest."""
    total = len(plot.labels)
    spans = _spans(total, min(limit, _COLUMNS))
    peaks = {name: [_peak(values, span) for span in spans] for name, values in plot.series.items()}
    axis = _Axis([peak.error for found in peaks.values() for peak in found if peak])

    def curve(name: str, found: Sequence[_Peak | None]) -> Curve:
        points = [peak and Point(_x(peak.at, total), axis.y(peak.error)) for peak in found]
        runs = [list(filter(None, run)) for measured, run in groupby(points, bool) if measured]
        stride = 1 if len(spans) <= _MARKED_COLUMNS else len(spans) // 10
        highest = max(filter(None, found), key=lambda peak: _height(peak.error), default=None)
        markers = [point for run in runs for point in run[::stride]]
        return Curve(name, runs, markers, f"up to {size(highest.error)}" if highest else "not measured")

    def column(span: range, found: Sequence[_Peak | None]) -> Column:
        left, right = max(0, _x(span.start - 0.5, total)), min(100, _x(span.stop - 0.5, total))
        lines = [plot.labels[span[0]] + (f" to {plot.labels[span[-1]]}" if len(span) > 1 else "")]
        for name, peak in zip(peaks, found, strict=True):
            where = f" at {plot.labels[peak.at]}" if peak and len(span) > 1 else ""
            lines.append(f"{name}: {size(peak.error) if peak else 'not measured'}{where}")
        return Column(left, round(right - left, 2), lines)

    return Layout(
        decades=axis.decades,
        lanes=axis.lanes,
        labels=list(_labels(plot.labels)),
        curves=[curve(name, found) for name, found in peaks.items()],
        columns=[column(span, found) for span, *found in zip(spans, *peaks.values(), strict=True)],
    )


class _Peak(NamedTuple):
    at: int
    error: float


def _spans(total: int, most: int) -> list[range]:
    """The first and the last point stand alone, so that a curve reaches both ends."""
    inner = (1 + (total - 2) * index // (most - 2) for index in range(most - 1))
    edges = range(total + 1) if total <= most else [0, *inner, total]
    return [range(start, stop) for start, stop in pairwise(edges)]


def _peak(values: Sequence[float | None], span: range) -> _Peak | None:
    measured = (_Peak(index, error) for index in span if (error := values[index]) is not None)
    return max(measured, key=lambda peak: _height(peak.error), default=None)


def _height(error: float) -> float:
    """The logarithm. NaN is as bad as infinity."""
    return math.inf if math.isnan(error) else math.log10(error) if error > 0 else -math.inf


def _x(index: float, total: int) -> float:
    return round(100 * index / max(total - 1, 1), 2)


class _Axis:
    def __init__(self, errors: Sequence[float]) -> None:
        heights = [*map(_height, errors)]
        finite = [*filter(math.isfinite, heights)]
        low, high = math.floor(min(finite, default=0)), math.ceil(max(finite, default=0))
        stride = max(1, math.ceil((high - low) / _DECADE_LINES))
        powers = range(low, max(high, low + 1) + stride, stride)
        self._low, self._high = low, powers[-1]
        self._top = _LANE if math.inf in heights else 0
        self._bottom = 100 - _LANE if -math.inf in heights else 100
        self.decades = [Tick(self._y(power), f"1e{power}" if power else "1") for power in powers if finite]
        lanes = {math.inf: "inf", -math.inf: "equal"}
        self.lanes = [Tick(self._y(height), text) for height, text in lanes.items() if height in heights]

    def y(self, error: float) -> float:
        return self._y(_height(error))

    def _y(self, height: float) -> float:
        share = (self._high - height) / (self._high - self._low)
        return round(min(max(self._top + share * (self._bottom - self._top), 0), 100), 2)


def _labels(labels: Sequence[str]) -> Iterator[Tick]:
    """Both ends, and up to three between them that leave the last one room."""
    last = len(labels) - 1
    for index in range(0, last, max(1, math.ceil(last / 4))):
        if index <= 0.77 * last:
            yield Tick(_x(index, len(labels)), _tail(labels[index]))
    if labels:
        yield Tick(_x(last, len(labels)), _tail(labels[last]))


def _tail(label: str) -> str:
    """The end of a layer's name is what tells it from its neighbours."""
    tail = label[-_LABEL_CELLS:]
    while cell_len(tail) > _LABEL_CELLS:
        tail = tail[1:]
    return label if tail == label else f"…{tail[1:]}"
