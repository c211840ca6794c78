"""What a step is, and whether something happens in each.

A script has several clocks: each optimizer, backward pass and model call ticks at its own place in the code.
So no one of them has to be right for gradient accumulation, two optimizers and a generation loop at once.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import get_args

from samebits.recording.events import Beat, BeatKind, Cost

Timed = Sequence[tuple[int, Cost]]
"""Costs, each with the number of the beat that followed it."""

MOST = 0.6
"""The share of steps that counts as "each". Every other step does not."""
_FEWEST_HITS = 3
_LEAST_SHARE = 0.25
_RARER = 8
"""What ticks this much more rarely than an optimizer is no step."""


class Clock:
    def __init__(self, kind: BeatKind, ticks: list[int], closing: Iterable[int]) -> None:
        """`closing` are the ticks that end a step. What precedes the first tick is set-up."""
        self.kind, self.ticks = kind, ticks
        self._steps = {tick: step for step, tick in enumerate(closing)}
        self.steps = len(self._steps)

    def by_step(self, costs: Timed) -> dict[int, list[Cost]]:
        found = defaultdict(list)
        for beat, cost in costs:
            if (step := self._steps.get(bisect_left(self.ticks, beat))) is not None:
                found[step].append(cost)
        return found

    def spans(self) -> list[tuple[int, int]]:
        """The beats that open and close each step."""
        return [(self.ticks[tick - 1], self.ticks[tick]) for tick in self._steps]

    def is_outpaced_by(self, other: "Clock") -> bool:
        within = bisect_right(other.ticks, self.ticks[-1]) - bisect_left(other.ticks, self.ticks[0])
        return other.kind == "optimizer" and within > _RARER * self.steps


class Cadence:
    def __init__(self, beats: Sequence[Beat]) -> None:
        ticks: dict[tuple[BeatKind, object], list[int]] = defaultdict(list)
        for number, beat in enumerate(beats):
            ticks[beat.kind, beat.clock].append(number)
            # A batch of inference may take many calls.
            for loader in {cost.act for cost in beat.costs if cost.act.kind == "loader"}:
                ticks["call", loader].append(number)
        trained = list(accumulate(beat.kind != "call" for beat in beats))
        clocks = []
        for (kind, _), own in ticks.items():
            # Two evaluations with training between them are no loop of inference.
            closing = (
                n for n in range(1, len(own)) if kind != "call" or trained[own[n]] == trained[own[n - 1]]
            )
            clocks.append(Clock(kind, own, closing))
        clocks = [clock for clock in clocks if clock.steps > 1]
        self.clocks = sorted(
            (clock for clock in clocks if clock.kind == "call" or not any(map(clock.is_outpaced_by, clocks))),
            key=lambda clock: (get_args(BeatKind).index(clock.kind), -clock.steps),
        )
        """The first is the one that reports count by."""

    def clocks_of(self, costs: Timed) -> list[Clock]:
        """Those in whose every step this happens, once it has begun."""
        return [clock for clock in self.clocks if self._is_regular(clock, clock.by_step(costs))]

    def _is_regular(self, clock: Clock, hits: dict[int, list[Cost]]) -> bool:
        main = self.clocks[0]
        if len(hits) < max(min(_FEWEST_HITS, clock.steps), _LEAST_SHARE * clock.steps):
            return False
        total = sum(cost.count for costs in hits.values() for cost in costs)
        is_brief_evaluation = clock.kind == "call" != main.kind and total <= main.steps
        return len(hits) > MOST * (clock.steps - min(hits)) and not is_brief_evaluation


def steps_in(beats: Sequence[Beat], will_train: bool) -> list[int]:
    """The beats of the clock that `--steps` counts."""
    counts = Counter((beat.kind, beat.clock) for beat in beats)
    for kind in ("optimizer", "backward") if will_train else ("backward", "call"):
        if own := [key for key in counts if key[0] == kind]:
            clock = max(own, key=counts.__getitem__)[1]
            return [number for number, beat in enumerate(beats) if beat.clock == clock]
    return []
