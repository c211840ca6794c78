"""Turns what two recordings show into suspects, the likeliest first, so that few launches are needed."""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from samebits.diagnosis.hints import purpose_at
from samebits.diagnosis.matching import Difference
from samebits.probe.sources.order import Order
from samebits.recording.events import Knob, Source, Used
from samebits.recording.outcome_kinds import OUTCOME_KINDS
from samebits.recording.reader import Recording

GLOBAL_GENERATORS = (
    *(Source.PYTHON_RANDOM, Source.NUMPY_RANDOM, Source.TORCH_RANDOM),
    *(Source.TENSORFLOW_RANDOM, Source.TENSORFLOW_GENERATOR, Source.XLA_RANDOM),
)
_GENERATORS = (*GLOBAL_GENERATORS, Source.NUMBA_RANDOM, Source.OPENCV_RANDOM)
ORDERS = (Source.STRING_SET, Source.OBJECT_SET, Source.LISTING)
HASH_SEED, FILES = Knob(Source.HASH_SEED), Knob(Source.FILES)

LIKELY = 3.0
_BASE_SCORES = {
    **dict.fromkeys(GLOBAL_GENERATORS, 6.0),
    Source.NUMBA_RANDOM: 6.0,
    Source.OPENCV_RANDOM: 6.0,
    Source.DATASET_WORKERS: 7.0,
    Source.STRING_SET: 7.0,
    Source.OBJECT_SET: 7.0,
    Source.NEW_GENERATOR: 6.0,
    Source.HASH: 6.0,
    Source.URANDOM: 5.0,
    Source.LISTING: 5.0,
    Source.MEMORY: 1.0,
    Source.CLOCK: 1.0,
    Source.IDENTITY: 1.0,
}
_PURPOSE_SCORES = {"seed": 7.0, "control": 3.0, "unknown": 0.0, "duration": 0.0, "display": -5.0}


@dataclass(frozen=True)
class Suspect:
    """What would be one fault: a global generator with all its lines, a set with its loops, or one line."""

    knobs: tuple[Knob, ...]
    """The likeliest first."""
    score: float

    @property
    def source(self) -> Source:
        return self.knobs[0].source


def uses(recording: Recording) -> dict[Knob, Used]:
    """The first use of each knob in any process, in order of time."""
    first: dict[Knob, Used] = {}
    for used in sorted((u for p in recording.processes.values() for u in p.used), key=lambda used: used.time):
        first.setdefault(used.knob, used)
    return first


def varied(knob: Knob, a: Recording, b: Recording) -> bool | None:
    """Whether the knob gave other values in the two runs. None if they do not show it."""
    pairs = [
        pair
        for role in a.processes.keys() & b.processes.keys()
        for pair in zip(
            a.processes[role].readings.get(knob, ()), b.processes[role].readings.get(knob, ()), strict=False
        )
    ]
    if knob.source in ORDERS:  # Other items are the doing of something earlier.
        orders = [(Order.parse(one), Order.parse(other)) for one, other in pairs]
        pairs = [(one.ranks, other.ranks) for one, other in orders if one.content == other.content]
    return any(one != other for one, other in pairs) if pairs else None


def rank(a: Recording, b: Recording, difference: Difference, whole_process: list[Knob]) -> list[Suspect]:
    """`whole_process` are those of `HASH_SEED` and `FILES` that were free."""
    groups: defaultdict[Hashable, list[tuple[float, Used]]] = defaultdict(list)
    for knob, used in uses(a).items():
        # A process id that is replayed could be handed to `kill`.
        if knob.source in _BASE_SCORES and (
            knob.source is not Source.IDENTITY or purpose_at(knob.site) == "seed"
        ):
            groups[_fault(knob, a)].append((_score(used, a, b, difference), used))
    suspects = []
    for members in groups.values():
        members.sort(key=lambda member: -member[0])  # Stable, so the earlier of two equal lines is first.
        suspects.append(Suspect(tuple(used.knob for _, used in members), members[0][0]))
    scores = {
        HASH_SEED: LIKELY if any(a.clues("set-passed")) else 1.5,
        FILES: 8.0
        if any(b.clues("leftover-read"))
        else LIKELY
        if any(b.clues("leftover-seen", "leftover-folder"))
        else 0.5,
    }
    suspects += [Suspect((knob,), scores[knob]) for knob in whole_process]
    # The hash seed covers every set of strings, and must not be found guilty in place of one of them.
    covered = [s.score for s in suspects if s.source in (Source.STRING_SET, Source.HASH)]
    return sorted(
        suspects, key=lambda s: -min([s.score, *covered]) + 1e-3 if s.knobs == (HASH_SEED,) else -s.score
    )


def _fault(knob: Knob, recording: Recording) -> Hashable:
    if knob.source in _GENERATORS or (knob.source is Source.CLOCK and purpose_at(knob.site) != "seed"):
        return knob.source
    if knob.source in ORDERS:
        readings = next(
            (p.readings[knob] for p in recording.processes.values() if p.readings.get(knob)), None
        )
        return Order.parse(readings[0]).content if readings else knob
    return knob


def _score(used: Used, a: Recording, b: Recording, difference: Difference) -> float:
    knob = used.knob
    score = _BASE_SCORES[knob.source]
    purpose = purpose_at(knob.site)
    # A value that is only displayed cannot change weights, but can be the output that differs.
    if knob.source in (Source.CLOCK, Source.IDENTITY) or (purpose == "display" and not difference.field):
        score += _PURPOSE_SCORES[purpose] + 0.5 * (purpose_at(knob.site, hops=0) == "control")
    if knob.source is Source.MEMORY and any(clue.site == knob.site for _, clue in a.clues("never-written")):
        score += 7
    if used.via in ("import", "seeded") or (
        knob.source in (*ORDERS, Source.HASH) and varied(knob, a, b) is False
    ):
        return score - 7
    if used.via and knob.source not in _GENERATORS:
        score -= 2.5
    before, at = _interval(a, difference)
    if used.time > at:  # It may be a second fault, but is not the first.
        return score - 2.5
    return score + 2 if score >= LIKELY and used.time > before else score


def _interval(a: Recording, difference: Difference) -> tuple[float, float]:
    """When, in the first run, the last matching step and the differing outcome were recorded."""
    if difference.a is None or OUTCOME_KINDS[difference.a.kind].paired_by == "fields":
        return math.inf, math.inf
    outcomes = a.processes[difference.role].outcomes
    steps = [o.time for o in outcomes if o.is_change and o.time < difference.a.time]
    # Loaders draw some steps ahead.
    return steps[-4] if len(steps) >= 4 else math.inf, difference.a.time
