"""Plots in plain characters, from the layouts that the page uses."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from samebits.report.blocks import Plot, Strips
from samebits.report.plot import Tick, lay_out
from samebits.report.strips import Scale

_WIDTH = 60
_HEIGHT = 13
_GUTTER = 11
_MARKERS = "*o+"


def curves(plot: Plot) -> Iterator[str]:
    layout = lay_out(plot, _WIDTH)
    grid = [[" "] * _WIDTH for _ in range(_HEIGHT)]
    marked = list(zip(_MARKERS, layout.curves, strict=False))
    for marker, curve in reversed(marked):
        for x, y in (point for run in curve.runs for point in run):
            grid[_cell(y, _HEIGHT)][_cell(x)] = marker
    levels = {_cell(y, _HEIGHT): text for y, text in (*layout.decades, *layout.lanes)}
    for row, cells in enumerate(grid):
        yield _row(f"{levels.get(row, ''):>{_GUTTER - 2}} |", cells)
    yield _axis(layout.labels)
    yield _row("", "   ".join(f"{marker} {curve.name}" for marker, curve in marked))


def strips(block: Strips) -> Iterator[str]:
    scale = Scale(block)
    blank = [" "] * _WIDTH
    if block.line:
        blank[_cell(scale.x(block.line[1]))] = ":"
    for strip in block.strips:
        dots, bar = blank.copy(), blank.copy()
        for column, number in Counter(_cell(scale.x(value)) for value in strip.values).items():
            dots[column] = "o" if number == 1 else str(number) if number < 10 else "#"
        yield _row(strip.name, dots)
        if strip.interval and strip.mean is not None:
            low, high, mean = (_cell(scale.x(value)) for value in (*strip.interval, strip.mean))
            bar[low : high + 1] = "-" * (high + 1 - low)
            bar[low], bar[high], bar[mean] = "[]+"
            yield _row("", bar)
    yield _axis(scale.ticks)
    yield _row(
        "", "o a run   [-+-] the mean and its interval" + (f"   : {block.line[0]}" if block.line else "")
    )


def _cell(percent: float, cells: int = _WIDTH) -> int:
    return round(percent * (cells - 1) / 100)


def _row(label: str, cells: Iterable[str]) -> str:
    return (label.ljust(_GUTTER) + "".join(cells)).rstrip()


def _axis(ticks: Sequence[Tick]) -> str:
    line = ""
    for at, text in ticks:
        start = max(0, min(_cell(at) - len(text) // 2, _WIDTH - len(text)))
        if not line or start > len(line):
            line = line.ljust(start) + text
    return _row("", line)
