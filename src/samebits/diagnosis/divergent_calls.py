"""Compares the traced library calls of two recordings."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from samebits.recording.events import LibraryCall, ReplayError, Site, Source
from samebits.recording.reader import Recording


@dataclass(frozen=True)
class DivergentCall:
    """The first call at `site` that had equal inputs and unequal outputs in two runs."""

    site: Site
    call: LibraryCall
    differs_only_in_order: bool


def read_calls(recording: Recording) -> Iterator[tuple[Site, list[LibraryCall]]]:
    """Yields the traced calls of each site, from all processes, in order of time."""
    calls_by_site: defaultdict[Site, list[LibraryCall]] = defaultdict(list)
    for process in recording.processes.values():
        for knob, readings in process.readings.items():
            if knob.source is Source.LIBRARY_CALL and knob.site:
                calls_by_site[knob.site] += (msgspec.msgpack.decode(r, type=LibraryCall) for r in readings)
    for site, calls in calls_by_site.items():
        yield site, sorted(calls, key=lambda call: call.time)


def find_replay_errors(recording: Recording, error: ReplayError) -> set[Site]:
    """Returns the sites at which the replay of a call ended with `error`."""
    return {site for site, calls in read_calls(recording) if any(c.replay_error == error for c in calls)}


def find_divergent_calls(a: Recording, b: Recording) -> list[DivergentCall]:
    """Returns at most one call for each site, in the order in which they returned in `a`."""
    calls_in_b = dict(read_calls(b))
    candidates = (
        _find_first_divergence(site, calls, calls_in_b.get(site, [])) for site, calls in read_calls(a)
    )
    return sorted(filter(None, candidates), key=lambda divergent: divergent.call.time)


def _find_first_divergence(site: Site, a: list[LibraryCall], b: list[LibraryCall]) -> DivergentCall | None:
    """Pairs calls by input digest, since scheduling decides their order in a pool."""
    groups: defaultdict[int, tuple[list[LibraryCall], list[LibraryCall]]] = defaultdict(lambda: ([], []))
    for side_index, calls in enumerate((a, b)):
        for call in calls:
            groups[call.input_digest][side_index].append(call)
    for group_a, group_b in groups.values():
        outputs_a, outputs_b = _count_outputs(group_a), _count_outputs(group_b)
        only_a, only_b = outputs_a - outputs_b, outputs_b - outputs_a
        if only_a and only_b:
            call_a = next(call for call in group_a if call.output_digest in only_a)
            call_b = next(call for call in group_b if call.output_digest in only_b)
            if call_a.is_iteration:
                is_reordered = _count_outputs(a) == _count_outputs(b)
            else:
                is_reordered = None is not call_a.unordered_digest == call_b.unordered_digest
            return DivergentCall(site, call_a, is_reordered)
    return None


def _count_outputs(calls: list[LibraryCall]) -> Counter[int]:
    return Counter(call.output_digest for call in calls)
