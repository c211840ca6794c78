"""Follows a differing outcome back to the op at which it began to differ.

That is not the first op that differs: a throwaway input or a sample for the log may differ long before. The
search starts at the outcome and follows what fed it, for as long as that differs too.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from samebits.diagnosis.alignment import Alignment, Lane, without_wrappers
from samebits.diagnosis.matching import Difference
from samebits.diagnosis.op_values import gap_between
from samebits.probe.oplog import COMPILED_MODULE
from samebits.recording.events import Outcome, Part, Place
from samebits.recording.outcome_kinds import OUTCOME_KINDS
from samebits.recording.reader import Executed, Process, Recording

# On one side alone, these only bring values into the layout that its kernels want.
_REARRANGES = re.compile(
    r"clone|copy_|cat|stack|lift_fresh|set_|zeros.*|(_?to|_?mkldnn)_(dense|mkldnn).*|_nested_.*"
)


@dataclass(frozen=True)
class Origin:
    place: Place
    races: bool
    """It got equal inputs, draws no random numbers, and gave unequal outputs."""


@dataclass
class Stretch:
    """What each side did between two points at which their values can be compared. Mostly one op each."""

    ops: tuple[list[Executed], list[Executed]]
    gap: float | None
    """The relative error at its end. None if it ends in the outcome without a pair of ops."""
    inherited: float | None
    """The largest relative error of its inputs. None if none of them differs."""

    def __iter__(self) -> Iterator[Executed]:
        yield from self.ops[0]
        yield from self.ops[1]

    @property
    def pair(self) -> tuple[Executed, Executed] | None:
        return None if self.gap is None else (self.ops[0][-1], self.ops[1][-1])

    @property
    def place(self) -> Place:
        """The op to show for it."""
        last = (self.ops[0] or self.ops[1])[-1].place
        firsts = (op.place for ops in self.ops for op in ops[:-1] if not _REARRANGES.fullmatch(op.place.op))
        first = next(firsts, last)
        if first.site != last.site:
            return first
        if without_wrappers(first.module or "") == without_wrappers(last.module or "") or not self.pair:
            return last
        # If both sides end in the same op, the extra layer differs. Otherwise one side fuses the layers.
        one, other = self.pair
        return first if one.place.op == other.place.op else min(self.ops, key=len)[-1].place


class Trail:
    """The ops that differ and feed an outcome."""

    def __init__(self, a: Recording, b: Recording, difference: Difference) -> None:
        outcomes = difference.a, difference.b
        self._outcome = difference.outcome
        lanes, self._producers = [], []
        for recording, outcome, other in zip((a, b), outcomes, reversed(outcomes), strict=True):
            assert outcome and other
            producers = [part.producer for part in _differing(outcome, other) if part.producer is not None]
            process = recording.processes[
                difference.role if outcome is difference.a else difference.role_in_b
            ]
            last = max(producers) if producers else _last_before(outcome, process)
            lanes.append(Lane(process, outcome.thread, last, outcome.position))
            self._producers.append(producers)
        self.alignment = Alignment(*lanes)
        self._positions = [lane.position for lane in lanes]

    @cached_property
    def stretches(self) -> list[Stretch]:
        """In the order in which side A ran them."""
        alignment, unclaimed = self.alignment, self._reached()
        levels: tuple[dict[int, float], dict[int, float]] = {}, {}

        def claim(side: int, last: Executed) -> tuple[list[Executed], list[float]]:
            """The op with what fed it and has no partner, and the gaps that those took over."""
            found, pending, inherited = [last], [last], []
            unclaimed[side].discard(last.number)
            while pending:
                for number in pending.pop().feeds:
                    if number in levels[side]:
                        inherited.append(levels[side][number])
                    elif number in unclaimed[side] and number not in alignment.partners[side]:
                        unclaimed[side].remove(number)
                        pending.append(alignment.ops[side][number])
                        found.append(pending[-1])
            return sorted(found, key=lambda op: op.number), inherited

        stretches = []
        for one, other in alignment.pairs():
            if one.number in unclaimed[0]:
                (ops_a, from_a), (ops_b, from_b) = claim(0, one), claim(1, other)
                gap = gap_between(one, other)
                stretches.append(Stretch((ops_a, ops_b), gap, max(from_a + from_b, default=None)))
                for side, ops in enumerate((ops_a, ops_b)):
                    levels[side].update((op.number, gap) for op in ops)
        if any(unclaimed):
            rest = [[alignment.ops[side][number] for number in sorted(unclaimed[side])] for side in (0, 1)]
            stretches.append(Stretch((rest[0], rest[1]), None, stretches[-1].gap if stretches else None))
        return stretches

    def _reached(self) -> tuple[set[int], set[int]]:
        alignment = self.alignment
        reached: tuple[set[int], set[int]] = set(), set()
        pending = []
        for side, producers in enumerate(self._producers):
            ops = alignment.ops[side]
            # Without a link to the outcome, as also in a step with too many ops, all that differ are suspect.
            is_linked = producers and max(producers) in ops
            pending += [(side, number) for number in (producers if is_linked else ops)]
        while pending:
            side, number = pending.pop()
            op = alignment.ops[side].get(number)
            if op and number not in reached[side] and alignment.differs(side, op):
                reached[side].add(number)
                pending += [(side, source) for source in op.feeds]
                if partner := alignment.partners[side].get(number):
                    pending.append((1 - side, partner.number))
        return reached

    @cached_property
    def _compiled_ops(self) -> list[list[Executed]]:
        """Each side's ops that compiled code called, at the outcome's position."""
        return [
            [op for op in ops.values() if op.place.module == COMPILED_MODULE and op.position == position]
            for ops, position in zip(self.alignment.ops, self._positions, strict=True)
        ]

    @property
    def is_located(self) -> bool:
        """False if the difference may begin in a kernel that was not recorded, such as a fused one."""
        if not self.stretches:
            return False
        first = self.stretches[0]
        if first.pair and has_equal_inputs(*first.pair):
            return True
        if not first.pair and any(self._producers) and not all(self._producers):
            return False
        return not any(
            compiled and (not ops or ops[-1].number >= compiled[0].number)
            for ops, compiled in zip(first.ops, self._compiled_ops, strict=True)
        )

    @property
    def origin(self) -> Origin | None:
        if not self.stretches:
            return None
        first, outcome = self.stretches[0], self._outcome
        if self.is_located:
            return Origin(first.place, races=bool(first.pair and _races(*first.pair)))
        name, site = outcome.name, outcome.site
        if outcome.kind != "output" and (compiled := self._compiled_ops[0] or self._compiled_ops[1]):
            name, site = "compiled code", compiled[0].place.site
        return Origin(replace(first.place, op=name, site=site, module=None, backward=False), races=False)


def _last_before(outcome: Outcome, process: Process) -> int:
    """For a number or an array, which leaves no trace of the op that it came from."""
    batches = [b for b in process.batches.get(outcome.thread, []) if b.ops.position <= outcome.position]
    is_recent = batches and batches[-1].ops.position >= outcome.position - 1 and not outcome.is_change
    return batches[-1].stop - 1 if is_recent else -1


def _differing(outcome: Outcome, other: Outcome) -> list[Part]:
    digests = {part.digest for part in other.parts}
    return [part for part in outcome.parts if part.digest not in digests]


def differing_parts(difference: Difference) -> list[Part]:
    return _differing(difference.a, difference.b) if difference.a and difference.b else []


def is_traceable(difference: Difference) -> bool:
    """Whether both sides have the outcome, and ops can feed it. No op is linked to a file or printed line."""
    return (
        bool(difference.a and difference.b) and OUTCOME_KINDS[difference.outcome.kind].paired_by != "fields"
    )


def follow(a: Recording, b: Recording, difference: Difference) -> Trail | None:
    return Trail(a, b, difference) if is_traceable(difference) else None


def find_origin(a: Recording, b: Recording, difference: Difference) -> Origin | None:
    trail = follow(a, b, difference)
    return trail.origin if trail else None


def find_race(a: Recording, b: Recording) -> Origin | None:
    """A racing op in any process. Its effect may reach the outcome through a collective or a queue."""
    for role in sorted(a.processes.keys() & b.processes.keys()):
        for one, other in Alignment(Lane(a.processes[role]), Lane(b.processes[role])).pairs():
            if _races(one, other):
                return Origin(one.place, races=True)
    return None


def has_equal_inputs(one: Executed, other: Executed) -> bool:
    return one.op.inputs is not None and one.op.inputs == other.op.inputs


def _races(one: Executed, other: Executed) -> bool:
    return has_equal_inputs(one, other) and one.op.digest != other.op.digest and not one.place.random
