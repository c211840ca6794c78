"""Decides whether two recordings kept the same outcomes.

Outcomes are matched within lanes. A process's main thread is a lane, in which order counts. Where scheduling
hands out the tasks, as in pools of threads or processes, only the collection of outcomes does.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Literal

from samebits.diagnosis.artifacts.description import to_outcome
from samebits.diagnosis.artifacts.differences import FieldDifference, find_differences, has_matching_values
from samebits.diagnosis.artifacts.policy import MatchPolicy, Status
from samebits.diagnosis.ranks import Onset, trace_back
from samebits.probe.roles import is_pool_worker
from samebits.recording.artifacts import Artifact
from samebits.recording.events import Outcome
from samebits.recording.outcome_kinds import OUTCOME_KINDS
from samebits.recording.reader import Job, Process, Recording

State = Literal["exited", "cut", "unfinished"]
"""How a command ended. What an unfinished one lacks means nothing."""
_MAX_REPORTED_FIELDS = 50
_Pooled = list[tuple[str, Outcome]]


@dataclass(frozen=True)
class Difference:
    role: str
    a: Outcome | None
    b: Outcome | None
    """One of the two is None if only the other run had this outcome."""
    other_worker: str | None = None
    """Who had the task in the second run, if it was a pool's."""
    onset: Onset | None = None
    """Only the first difference of a distributed job has one."""
    field: FieldDifference | None = None
    """Set for a difference in a file or in printed output."""

    @property
    def source(self) -> str:
        """The process in which it began."""
        return self.onset.role if self.onset else self.role

    @property
    def role_in_b(self) -> str:
        return self.other_worker or self.role

    @property
    def outcome(self) -> Outcome:
        found = self.a or self.b
        assert found
        return found

    @property
    def when(self) -> tuple[float, float]:
        return (
            math.inf if OUTCOME_KINDS[self.outcome.kind].is_after_steps else self.outcome.step,
            self.a.time if self.a else math.inf,
        )


@dataclass
class Comparison:
    differences: list[Difference] = field(default_factory=list)
    """The first of each lane."""
    matched: list[Outcome] = field(default_factory=list)
    """Of the first recording."""
    skipped_pools: bool = False
    later: list[Difference] = field(default_factory=list)
    """Those that follow the first of their lane."""
    lost: str | None = None
    """A role whose outcomes one run lacks although its command did not fail, as when a worker dies."""
    awaits_ranks: bool = False
    """Whether a rank has yet to reach the first difference, and to show whether it began there."""
    has_artifacts: bool = False
    """Whether files and printed output were compared."""
    fields: list[tuple[Status, FieldDifference]] = field(default_factory=list)
    """Every field of those that differs, noise included."""
    has_matching_fields: bool = False

    def get_fields(self, *statuses: Status) -> list[FieldDifference]:
        return [difference for status, difference in self.fields if status in statuses]

    def select_matching(self, differences: list[FieldDifference]) -> list[FieldDifference]:
        """Returns those of another comparison's `differences` whose fields match in this one."""
        differing_keys = {difference.key for _, difference in self.fields}
        return [d for d in differences if self.has_artifacts and d.key not in differing_keys]

    @property
    def has_matches(self) -> bool:
        return bool(self.matched) or self.has_matching_fields

    @property
    def differs_in_process(self) -> bool:
        """Whether weights, outputs, saves or marks differ."""
        return any(difference.field is None for difference in self.differences)

    @property
    def everything(self) -> list[Difference]:
        return self.differences + self.later

    @property
    def first(self) -> Difference | None:
        return min(self.differences, key=lambda d: (not d.onset, bool(d.field), d.when), default=None)

    @property
    def is_answered(self) -> bool:
        """Whether a launch that is still running has differed, and can add nothing to that."""
        return bool(self.differences) and not self.awaits_ranks

    def covers(self, difference: Difference) -> bool:
        """Whether the runs matched at the very outcome where two others differed."""
        if difference.field:
            return self.has_artifacts
        return difference.a is None or any(outcome is difference.a for outcome in self.matched)


@dataclass
class _Lane:
    outcomes: list[Outcome]
    ran_to_end: bool
    by_line: bool
    """False if the runs' code differs, so that line numbers cannot be compared."""

    def counted(self) -> list[Outcome]:
        """Leaves out what comes before the first weight change, and what training later builds on."""
        kind = "step" if any(outcome.kind == "step" for outcome in self.outcomes) else "update"
        changes = [index for index, outcome in enumerate(self.outcomes) if outcome.kind == kind]
        first, last = (changes[0], changes[-1] if self.ran_to_end else math.inf) if changes else (-1, -1)

        def counts(index: int, outcome: Outcome) -> bool:
            if outcome.kind == "output":
                return index > (last if outcome.provisional else first)
            return outcome.kind == kind or not outcome.is_change

        return [outcome for index, outcome in enumerate(self.outcomes) if counts(index, outcome)]

    def keys(self) -> dict[int, Hashable]:
        """What pairs an outcome, given by its id, with the other run's."""
        seen: Counter[Hashable] = Counter()
        keys: dict[int, Hashable] = {}
        for outcome in self.outcomes:
            seen[group := self.group(outcome)] += 1
            keys[id(outcome)] = group, seen[group]
        return keys

    def group(self, outcome: Outcome) -> Hashable:
        match OUTCOME_KINDS[outcome.kind].paired_by:
            case "kind":
                return outcome.kind
            case "name":
                return outcome.kind, outcome.name
        return outcome.kind, self.by_line and outcome.site, outcome.step


def is_void(outcome: Outcome) -> bool:
    """NaN equals NaN whatever led to it."""
    return 2 * sum(map(math.isnan, outcome.sample)) > len(outcome.sample)


def compare(
    a: Recording,
    b: Recording,
    states: tuple[State, State],
    policy: MatchPolicy | None = None,
    control: Recording | None = None,
) -> Comparison:
    """`policy` says what does not count. `control` is a run that matched `a`."""
    comparison, policy = Comparison(), policy or MatchPolicy()
    pooled: tuple[_Pooled, _Pooled] = [], []
    for role in {**a.processes, **b.processes}:
        processes = [recording.processes.get(role, Process()) for recording in (a, b)]
        ended = [_ran_to_end(process, state) for process, state in zip(processes, states, strict=True)]
        counts = [len(process.outcomes) for process in processes]
        shorter = counts.index(min(counts))
        if counts[0] != counts[1] and not is_pool_worker(role) and _died(processes[shorter], states[shorter]):
            comparison.lost = role
        threads = [_by_thread(process, policy) for process in processes]
        by_line = processes[0].code == processes[1].code
        for thread in _lanes_in_order(role, threads):
            lanes = [_Lane(t.pop(thread, []), end, by_line) for t, end in zip(threads, ended, strict=True)]
            _compare_lanes(comparison, role, *lanes)
        for side, rest in zip(pooled, threads, strict=True):
            side += [(role, outcome) for outcomes in rest.values() for outcome in outcomes]
        if "unfinished" not in states:
            _compare_finals(comparison, role, *processes)
    _compare_pools(comparison, *pooled, both_ended=states == ("exited", "exited"))
    for jobs in zip(a.jobs, b.jobs, control.jobs if control else repeat(None), strict=False):
        _find_onset(comparison, *jobs)
    if "unfinished" not in states and a.artifacts is not None and b.artifacts is not None:
        _compare_artifacts(comparison, a.artifacts, b.artifacts, "cut" in states, policy)
    return comparison


def _compare_artifacts(
    comparison: Comparison, a: list[Artifact], b: list[Artifact], is_cut: bool, policy: MatchPolicy
) -> None:
    comparison.has_artifacts = True
    comparison.fields = [(policy.get_status(d), d) for d in find_differences(a, b, is_cut)]
    comparison.has_matching_fields = has_matching_values(a, b)
    results = sorted(comparison.get_fields("result"), key=_rank_field)[:_MAX_REPORTED_FIELDS]
    differences = [Difference(d.artifact.role, to_outcome(d, 0), to_outcome(d, 1), field=d) for d in results]
    comparison.differences += differences[:1]
    comparison.later += differences[1:]


def _rank_field(difference: FieldDifference) -> tuple[bool, bool, float]:
    """Values that no name marks as possible noise come first, and of those the earliest."""
    time = difference.field.time if difference.field else difference.artifact.time
    return difference.aspect != "value", difference.label in ("measurement", "name"), time


def _find_onset(comparison: Comparison, a: Job, b: Job, control: Job | None) -> None:
    """Makes the first difference that of the rank where it began. After a collective, all ranks have it."""
    first, ranks = comparison.first, {process.role: rank for rank, process in a.items()}
    if not (first and first.a and first.b and first.role in ranks):
        return

    def is_alike(outcome: Outcome) -> bool:
        return (outcome.kind, outcome.step) == (first.outcome.kind, first.outcome.step)

    alike = {ranks[d.role]: d for d in comparison.differences if d.role in ranks and is_alike(d.outcome)}
    keeping, kept = ({rank for rank, p in job.items() if any(map(is_alike, p.outcomes))} for job in (a, b))
    comparison.awaits_ranks = any(rank not in b or not b[rank].ended for rank in keeping - kept)
    if onset := trace_back(a, b, first.outcome.position, set(alike), keeping & kept - alike.keys(), control):
        own = alike.get(onset.ranks[0], first)
        comparison.differences = [replace(d, onset=onset) if d is own else d for d in comparison.differences]


def _ran_to_end(process: Process, state: State) -> bool:
    if process.ended:  # A process that crashes runs its exit hooks too.
        return state != "unfinished" and not process.ended.cut
    return state == "exited" and not process.role  # It was never started.


def _died(process: Process, state: State) -> bool:
    return process.died_before_cut or (state == "exited" and not _ran_to_end(process, state))


def _lanes_in_order(role: str, threads: list[dict[int, list[Outcome]]]) -> list[int]:
    if is_pool_worker(role):
        return []
    return [0, 1] if all(len(side.keys() - {0}) <= 1 for side in threads) else [0]


def _by_thread(process: Process, policy: MatchPolicy) -> dict[int, list[Outcome]]:
    threads = defaultdict(list)
    for outcome in process.outcomes:
        is_ordered = OUTCOME_KINDS[outcome.kind].paired_by != "digest"
        is_timing = outcome.kind == "saved" and outcome.site in policy.timing_sites
        is_excluded = outcome.site in policy.exclusions.sites and not outcome.is_change
        if is_ordered and not (is_timing or is_excluded):
            threads[outcome.thread].append(outcome)
    others = threads.keys() - {0}
    if len(others) == 1:  # Its number depends on which other threads happened to ask for one.
        threads[1] = threads.pop(others.pop())
    return threads


def _compare_lanes(comparison: Comparison, role: str, a: _Lane, b: _Lane) -> None:
    keys_a, keys_b = a.keys(), b.keys()
    counterparts = {keys_b[id(outcome)]: outcome for outcome in b.outcomes}
    counted_a, counted_b = a.counted(), b.counted()
    only_a, unequal = [], []
    for outcome in counted_a:
        other = counterparts.get(keys_a[id(outcome)])
        if other is None:
            only_a.append(outcome)
        elif other.digest != outcome.digest:
            unequal.append(Difference(role, outcome, other))
        elif not unequal:
            comparison.matched.append(outcome)
    comparison.differences += unequal[:1]
    comparison.later += unequal[1:]
    if a.ran_to_end:
        known = set(keys_a.values())
        only_b = [outcome for outcome in counted_b if keys_b[id(outcome)] not in known]
        if extra := next(_missed(only_b, counted_b, a, counted_a), None):
            (comparison.later if unequal else comparison.differences).append(Difference(role, None, extra))
    if b.ran_to_end and (missing := next(_missed(only_a, counted_a, b, counted_b), None)):
        comparison.differences.append(Difference(role, missing, None))


def _missed(
    unpaired: list[Outcome], own: list[Outcome], other: _Lane, other_counted: list[Outcome]
) -> Iterator[Outcome]:
    """Of the outcomes that the other run lacks, those that make it another run.

    A save or an evaluation that is missing altogether does not: a cache was hit, or a timer did not fire.
    """
    groups = {other.group(outcome) for outcome in other.outcomes}
    own_lines, other_lines = ({o.site for o in side if o.kind == "output"} for side in (own, other_counted))
    for outcome in unpaired:
        if outcome.kind == "output":
            took_another_branch = outcome.site not in other_lines and other_lines - own_lines
            if other.group(outcome) in groups or (took_another_branch and other.by_line):
                yield outcome
        elif OUTCOME_KINDS[outcome.kind].missing_differs:
            yield outcome


def _compare_finals(comparison: Comparison, role: str, a: Process, b: Process) -> None:
    """Modules end when the garbage collector says so, and hence in no order."""
    if not (a.ended and b.ended and (a.ended == b.ended or not (a.ended.cut or b.ended.cut))):
        return
    finals_a, finals_b = ([o for o in process.outcomes if o.kind == "final"] for process in (a, b))
    lone_a, lone_b = _unmatched(finals_a, finals_b), _unmatched(finals_b, finals_a)
    # A module that only one run had is no difference, unless the other has something else in its place.
    changed = [outcome for outcome in lone_a if not outcome.provisional]
    if lone_a and lone_b and (changed or any(not outcome.provisional for outcome in lone_b)):
        namesakes = defaultdict(list)
        for outcome in reversed(lone_b):
            namesakes[outcome.name].append(outcome)
        first, *rest = (
            Difference(role, o, (namesakes[o.name] or lone_b[:1]).pop()) for o in changed or lone_a
        )
        comparison.differences.append(first)
        comparison.later += rest
    else:
        lone = set(map(id, lone_a))
        comparison.matched += [o for o in finals_a if not o.provisional and id(o) not in lone]


def _unmatched(outcomes: list[Outcome], others: list[Outcome]) -> list[Outcome]:
    available = Counter(other.digest for other in others)
    lone = []
    for outcome in outcomes:
        available[outcome.digest] -= 1
        if available[outcome.digest] < 0:
            lone.append(outcome)
    return lone


def _compare_pools(comparison: Comparison, a: _Pooled, b: _Pooled, both_ended: bool) -> None:
    # Whether a change by hand is noticed depends on the task that the worker had before.
    a, b = ([(role, o) for role, o in side if o.kind != "update" and not o.provisional] for side in (a, b))
    outcomes_a, outcomes_b = [outcome for _, outcome in a], [outcome for _, outcome in b]
    lone_a, lone_b = _unmatched(outcomes_a, outcomes_b), _unmatched(outcomes_b, outcomes_a)
    lone = set(map(id, lone_a + lone_b))
    if not both_ended:
        comparison.skipped_pools = bool(a)
    elif lone_a and lone_b:
        in_order = (sorted((e for e in side if id(e[1]) in lone), key=lambda e: e[1].time) for side in (a, b))
        first, *rest = (Difference(x[0], x[1], y[1], y[0]) for x, y in zip(*in_order, strict=False))
        comparison.differences.append(first)
        comparison.later += rest
    elif lost := [role for role, o in a + b if id(o) in lone and OUTCOME_KINDS[o.kind].missing_differs]:
        comparison.lost = lost[0]
    comparison.matched += [outcome for outcome in outcomes_a if id(outcome) not in lone]
