"""Lays out values on a linear axis, in percentages as `plot` does."""

import math

from samebits.report.blocks import Strips
from samebits.report.plot import Tick

_TICKS = 6


class Scale:
    def __init__(self, block: Strips) -> None:
        values = [value for strip in block.strips for value in (*strip.values, *(strip.interval or ()))]
        values += [block.line[1]] if block.line else []
        padding = (max(values) - min(values) or abs(values[0]) or 1) / 20
        self._low, self._high = min(values) - padding, max(values) + padding

    def x(self, value: float) -> float:
        return round(100 * (value - self._low) / (self._high - self._low), 2)

    @property
    def ticks(self) -> list[Tick]:
        rough = (self._high - self._low) / _TICKS
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= rough)
        multiples = range(math.ceil(self._low / step), math.floor(self._high / step) + 1)
        return [Tick(self.x(multiple * step), f"{multiple * step:.12g}") for multiple in multiples]
