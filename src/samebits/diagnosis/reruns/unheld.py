"""Names a difference that remains with every knob held: by replaying library calls, or from evidence."""

import re

from samebits.diagnosis import causes, races
from samebits.diagnosis.causes import Finding
from samebits.diagnosis.divergent_calls import DivergentCall
from samebits.diagnosis.experiments import Experiments, Rerun
from samebits.diagnosis.hints import source_line
from samebits.diagnosis.matching import Difference
from samebits.diagnosis.observations import extent, framework_of
from samebits.diagnosis.origin import Origin, find_origin, find_race
from samebits.diagnosis.reruns.library_calls import CallSearch
from samebits.diagnosis.suspects import uses
from samebits.probe.plan import Window
from samebits.recording.events import Knob, Source
from samebits.recording.outcome_kinds import OUTCOME_KINDS
from samebits.recording.reader import Recording

_WHOLE_WINDOW_STEPS = 20
_EXTRA_WINDOW_STEPS = 3
_OP_LAUNCHES = 4


def name_unheld(
    experiments: Experiments, rival: Rerun, all_held: Rerun
) -> tuple[list[Finding], Origin | None]:
    """Goes from the strongest evidence to the weakest."""
    reference, others = experiments.reference.recording, (all_held.recording, rival.recording)
    difference = all_held.difference or rival.difference
    assert difference
    if race := races.shared_state(reference, *others):
        return [causes.from_race(race)], None
    if (
        difference.outcome.is_change
        and not (difference.a and difference.b)
        and not races.any_concurrency(reference)
    ):
        return [causes.from_step_count(difference.outcome.site)], None

    origin = _trace_ops(experiments, all_held.held, difference)
    if origin and origin.races:
        benchmark = next((clue.site for _, clue in reference.clues("benchmark")), None)
        return [causes.from_kernel(origin.place, benchmark, framework_of(reference))], origin
    for other in others:
        if race := races.changed_arrival(reference, other):
            return [causes.from_race(race)], origin

    search = CallSearch(experiments, all_held.held, all_held.held)
    kernel_sites = {clue.site for _, clue in reference.clues("racing-kernel")}
    runs_racing_kernel = any(call.site in kernel_sites for call in search.sufficient_calls)
    calls = [] if runs_racing_kernel else search.sufficient_calls
    # A difference can also pass through a call whose arguments hold user code or unreadable state.
    if calls and not any(divergent.call.has_hidden_inputs for divergent in calls):
        if search.confirm_calls():
            findings = [
                causes.from_upstream_call(call)
                if search.feeds_other_call(call)
                else causes.from_proven_call(call, len(calls), extent(reference))
                for call in calls
            ]
            return sorted(findings, key=lambda finding: not finding.cause.proven), origin
        calls = []
    suspected_call = next(iter(calls or search.untested_calls), None)
    if finding := _find_indirect_evidence(reference, suspected_call):
        return [finding], origin
    if suspected_call:
        return [causes.from_unproven_call(suspected_call, is_replayed=bool(calls))], origin
    site, op = (
        (origin.place.site, origin.place.op) if origin else (difference.outcome.site, difference.outcome.name)
    )
    return [causes.from_nothing(site, op)], origin


def _find_indirect_evidence(reference: Recording, suspected_call: DivergentCall | None) -> Finding | None:
    """Returns a source of variation that `reference` uses, unless `suspected_call` is better evidence."""
    race = races.any_concurrency(reference)
    is_call_isolated = suspected_call and not suspected_call.call.has_hidden_inputs
    if race and not (race.kind == "start" and is_call_isolated):
        return causes.from_race(race)
    for knob in uses(reference):
        # Objects that look alike cannot be put back in order, and an address is replayed only into a seed.
        takes_id = (
            knob.source is Source.IDENTITY and knob.site and re.search(r"\bid\(", source_line(knob.site))
        )
        if knob.source is Source.OBJECT_SET or takes_id:
            return causes.from_addresses(knob.site)
    for _, clue in reference.clues("racing-kernel"):  # It never raced while it was being watched.
        return causes.from_kernel_seen(clue, framework_of(reference))
    return None


def _trace_ops(experiments: Experiments, held: frozenset[Knob], difference: Difference) -> Origin | None:
    """Watching ops can change bits, so these launches are compared only with each other."""
    if experiments.reference.recording.framework is None:
        return None
    position = difference.outcome.position
    start = 0 if position <= _WHOLE_WINDOW_STEPS else position - _EXTRA_WINDOW_STEPS
    window = Window(start, position + _EXTRA_WINDOW_STEPS, inputs=True)
    first = experiments.recording_ops(held, window, against=None)
    for _ in range(_OP_LAUNCHES - 1):  # It can also hide a race.
        second = experiments.recording_ops(held, window, against=first)
        if OUTCOME_KINDS[difference.outcome.kind].paired_by == "fields":  # No recorded op produced it.
            return find_race(first.recording, second.recording)
        if found := experiments.judge(first, second).difference:
            origin = find_origin(first.recording, second.recording, found)
            if origin and origin.races:
                return origin
            return find_race(first.recording, second.recording) or origin
    return None
