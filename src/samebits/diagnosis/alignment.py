"""Pairs the ops of two runs, also where one runs a layer as other ops, in another dtype or on another batch.

Ops are paired within the same step, module and line, so that a branch which only one run took shifts nothing
else. Where a fused op stands against several plain ones, only their results can be paired, and that is done
by value. The weak point is a loop whose length differs: its ops are paired from the end, or not at all.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from itertools import islice, takewhile
from operator import itemgetter
from typing import NamedTuple

from samebits.diagnosis.op_values import gap_between, is_same_size, overlaps
from samebits.recording.reader import Batch, Executed, Process

MAX_OPS = 50_000
_ALIKE = 0.1
_CANDIDATES = 4
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")


@cache
def without_wrappers(name: str) -> str:
    """DataParallel and torch.compile put a level of their own into the names of modules and weights."""
    return _WRAPPERS.sub("", name)


class Lane(NamedTuple):
    """One thread's ops, up to an outcome."""

    process: Process
    thread: int = 0
    last: float = math.inf
    """The number of the last op that matters."""
    position: int = 0
    """Ops are paired by their position counted from this one."""

    def batches(self) -> list[Batch]:
        return list(
            takewhile(lambda batch: batch.start <= self.last, self.process.batches.get(self.thread, []))
        )


class Alignment:
    """Everything here is indexed by side, 0 or 1, and then by the number of an op."""

    def __init__(self, a: Lane, b: Lane) -> None:
        lanes = a, b
        self.ops = [
            {op.number: op for batch in batches for op in batch.decode() if op.number <= lane.last}
            for lane, batches in zip(lanes, _worth_decoding(a.batches(), b.batches()), strict=True)
        ]
        self.partners: tuple[dict[int, Executed], dict[int, Executed]] = {}, {}
        self._digests = [{op.op.digest for op in side.values()} for side in self.ops]
        edited = a.process.code.items() ^ b.process.code.items()
        unreliable = {name for name, _ in edited}

        def line(side: int, op: Executed) -> Hashable:
            site = op.place.site if op.place.site and op.place.site.file not in unreliable else None
            return op.position - lanes[side].position, op.place.backward, site

        for group in self._groups(lambda side, op: (line(side, op), _module(op), op.place.op)):
            for one, other in zip(*map(reversed, group), strict=False):
                if len(group[0]) == len(group[1]) or _distance(one, other) < _ALIKE:
                    self._pair(one, other)
        for group in self._groups(lambda side, op: (line(side, op), math.prod(op.place.shape))):
            self._pair_results(*group)

    def _groups(
        self, key: Callable[[int, Executed], Hashable]
    ) -> Iterator[tuple[list[Executed], list[Executed]]]:
        """Of the ops that have no partner yet."""
        groups: defaultdict[Hashable, tuple[list[Executed], list[Executed]]] = defaultdict(lambda: ([], []))
        for side, ops in enumerate(self.ops):
            for number, op in ops.items():
                if number not in self.partners[side]:
                    groups[key(side, op)][side].append(op)
        return filter(all, groups.values())

    def _pair(self, one: Executed, other: Executed) -> None:
        self.partners[0][one.number], self.partners[1][other.number] = other, one

    def _pair_results(self, a: list[Executed], b: list[Executed]) -> None:
        """Pairs a module's last op, on the side with fewer ops, with the closest of the other's last."""
        side = int(len(b) < len(a))
        fused, plain = (b, a) if side else (a, b)
        modules = {_module(op) for op in plain}
        for module, last in reversed({_module(op): op for op in fused}.items()):
            # The path of the outermost module is its class, which is no prefix of the others.
            within = {name for name in modules if f"{name}.".startswith(f"{module}.")} or modules
            free = (op for op in reversed(plain) if op.number not in self.partners[1 - side])
            candidates = islice((op for op in free if _module(op) in within), _CANDIDATES)
            distance, closest = min(
                ((_distance(last, op), op) for op in candidates), key=itemgetter(0), default=(1, last)
            )
            if distance < _ALIKE:
                self._pair(*((closest, last) if side else (last, closest)))

    def differs(self, side: int, op: Executed) -> bool:
        other = self.partners[side].get(op.number)
        if other is None:
            return op.op.digest not in self._digests[1 - side]
        if op.op.digest == other.op.digest:
            return False
        if is_same_size(op, other) and (op.place.op == other.place.op or not overlaps(op, other)):
            return True
        return gap_between(op, other) > 0

    def pairs(self) -> Iterator[tuple[Executed, Executed]]:
        return ((op, self.partners[0][n]) for n, op in self.ops[0].items() if n in self.partners[0])


def _module(op: Executed) -> str:
    return without_wrappers(op.place.module or "")


def _distance(one: Executed, other: Executed) -> float:
    if one.op.digest == other.op.digest:
        return 0.0
    has_values = any(one.op.sample) or overlaps(one, other)  # Any two samples of zeros would agree.
    return gap_between(one, other) if has_values else math.inf


def _worth_decoding(a: list[Batch], b: list[Batch]) -> list[list[Batch]]:
    """Of long recordings: the last steps, from where they stop being equal. The rest counts as equal."""
    if max(len(a) and a[-1].stop, len(b) and b[-1].stop) <= MAX_OPS:
        return [a, b]
    equal = sum(1 for _ in takewhile(lambda pair: pair[0].ops == pair[1].ops, zip(a, b, strict=False)))
    kept = []
    for side in (a[equal:], b[equal:]):
        too_early = [batch.ops.position for batch in side if side[-1].stop - batch.start > MAX_OPS]
        first = min(too_early[-1] + 1, side[-1].ops.position) if too_early else 0
        side = [batch for batch in side if batch.ops.position >= first]
        kept.append([batch for batch in side if batch.start - side[0].start < MAX_OPS])
    return kept
