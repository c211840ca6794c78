"""Sets the outcomes of two different set-ups against each other, which may batch them otherwise."""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Hashable
from itertools import takewhile

from msgspec.structs import replace

from samebits.diagnosis.artifacts.policy import MatchPolicy
from samebits.diagnosis.matching import Difference, State, compare
from samebits.recording.digest import combine, digest_bytes
from samebits.recording.events import Outcome, Part
from samebits.recording.reader import Recording


class Pairing:
    def __init__(
        self,
        a: Recording,
        b: Recording,
        states: tuple[State, State],
        two_commands: bool = False,
        policy: MatchPolicy | None = None,
    ) -> None:
        """Of `two_commands` that do not both train, only the results of the finished model are compared."""
        self.common_rows: int | None = None
        """Set if only that many rows of some output were compared."""
        self._prefix_will_do = two_commands or states != ("exited", "exited")
        self._two_commands = two_commands
        self.a, self.b = copy.copy(a), copy.copy(b)
        self.a.processes, self.b.processes = dict(a.processes), dict(b.processes)
        for role in a.processes.keys() & b.processes.keys():
            sides = [a.processes[role].outcomes, b.processes[role].outcomes]
            if two_commands and not all(any(o.is_change for o in outcomes) for outcomes in sides):
                sides = [_of_finished_model(outcomes) for outcomes in sides]
            for recording, outcomes in zip((self.a, self.b), self._rebatched(*sides), strict=True):
                recording.processes[role] = dataclasses.replace(recording.processes[role], outcomes=outcomes)
        scripts = [{name for process in side.processes.values() for name in process.code} for side in (a, b)]
        policy = dataclasses.replace(
            policy or MatchPolicy(), pairs_only=two_commands and scripts[0] != scripts[1]
        )
        self.comparison = compare(self.a, self.b, states, policy)

    @property
    def first(self) -> Difference | None:
        return self.comparison.first

    @property
    def matches(self) -> bool:
        """Having no difference is not enough: a side may have kept nothing to compare."""
        return self.comparison.has_matches and not (self.first or self.comparison.lost)

    def reaches(self, difference: Difference) -> bool:
        """Whether both sides got to the outcome in which two other launches differed."""
        if difference.field:
            return self.comparison.has_artifacts
        moments = {moment_of(outcome) for outcome in (difference.a, difference.b) if outcome}
        reached = (not moments.isdisjoint(map(moment_of, side.outcomes)) for side in (self.a, self.b))
        return difference.a is None or all(reached)

    def _rebatched(self, a: list[Outcome], b: list[Outcome]) -> list[list[Outcome]]:
        """Joins the outputs of a line's calls, where the two sides cut them into other batches."""
        replaced: dict[int, list[Outcome]] = {}
        series_b = _series(b)
        for key, one in _series(a).items():
            other = series_b.get(key)
            if other and (self._two_commands or _shapes(one[0]) != _shapes(other[0])):
                for calls, joined in zip((one, other), self._joined(one, other), strict=False):
                    replaced |= {id(call): [] for call in calls} | {id(calls[0]): joined}
        return [[kept for o in side for kept in replaced.get(id(o), [o])] for side in (a, b)]

    def _joined(self, a: list[Outcome], b: list[Outcome]) -> list[list[Outcome]]:
        layout = _row_layout(a[0])
        usable = [list(takewhile(lambda call: _row_layout(call) == layout, side)) for side in (a, b)]
        if not (layout and all(usable)):
            return []
        totals = {sum(map(_rows, side)) for side in (a, b) if all(call.parts for call in side)}
        if len(totals) > 1 and not self._prefix_will_do:
            return []
        rows = min(sum(map(_rows, side)) for side in usable)
        alike = _count_alike(a, b)
        if not (alike == len(a) == len(b) or (totals == {rows} and usable == [a, b])):
            self.common_rows = rows
        further = slice(min(map(len, usable)), alike)
        return [[_join(usable[0], rows), *a[further]], [_join(usable[1], rows), *b[further]]]


def moment_of(outcome: Outcome) -> Hashable:
    """What makes it the same outcome in another launch of its command."""
    return outcome.kind, outcome.site, outcome.position


def _count_alike(a: list[Outcome], b: list[Outcome]) -> int:
    """The first calls whose digests can be compared. A last batch of unknown shape may be short."""
    for index, calls in enumerate(zip(a, b, strict=False)):
        one, other = ([(part.name, part.shape) for part in call.parts] for call in calls)
        if one != other if one and other else index + 1 in (len(a), len(b)):
            return index
    return min(len(a), len(b))


def _of_finished_model(outcomes: list[Outcome]) -> list[Outcome]:
    results = [o for o in outcomes if o.kind in ("output", "mark")] or [
        o for o in outcomes if o.kind == "saved"
    ]
    return [replace(outcome, step=0) for outcome in results if outcome.step == results[-1].step]


def _series(outcomes: list[Outcome]) -> dict[Hashable, list[Outcome]]:
    """The calls of each model from each line within a step, by the order in which those first came."""
    steps: defaultdict[Hashable, dict[Hashable, list[Outcome]]] = defaultdict(dict)
    for outcome in outcomes:
        if outcome.kind == "output":
            steps[outcome.thread, outcome.step].setdefault((outcome.name, outcome.site), []).append(outcome)
    return {
        (step, index): calls for step, found in steps.items() for index, calls in enumerate(found.values())
    }


def _shapes(outcome: Outcome) -> list[tuple[int, ...]]:
    return [part.shape for part in outcome.parts]


def _rows(outcome: Outcome) -> int:
    return next(iter(outcome.parts[0].shape), 1)


def _row_layout(outcome: Outcome) -> list[tuple[int, ...]]:
    """Empty unless each of its tensors is there whole, with one row for each item of the batch."""
    if all(part.whole and part.shape[:1] == (_rows(outcome),) for part in outcome.parts):
        return [part.shape[1:] for part in outcome.parts]
    return []


def _join(calls: list[Outcome], rows: int) -> Outcome:
    parts: list[Part] = []
    for pieces in zip(*(call.parts for call in calls), strict=True):
        first = pieces[0]
        row_bytes = len(first.whole or b"") // (first.shape[0] or 1)
        data = b"".join(piece.whole or b"" for piece in pieces)[: rows * row_bytes]
        parts.append(replace(first, shape=(rows, *first.shape[1:]), digest=digest_bytes(data), whole=data))
    return replace(
        calls[0], parts=parts, digest=combine(part.digest ^ index for index, part in enumerate(parts))
    )
