"""Evidence of scheduling, which no experiment can hold equal, and of differences that can hide by luck."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from samebits.diagnosis.artifacts.noise_sources import is_timer
from samebits.diagnosis.hints import purpose_at
from samebits.diagnosis.suspects import GLOBAL_GENERATORS, uses, varied
from samebits.probe.roles import is_pool_worker
from samebits.probe.sources.generators import NOTED_DRAWS
from samebits.recording.events import Knob, Site, Source
from samebits.recording.reader import Recording


@dataclass(frozen=True)
class Race:
    kind: (
        Literal["weights", "generator", "pool-generator", "loader", "arrival", "writes", "start"]
        | Literal["map-draws", "map-order", "map-python"]
    )
    site: Site | None
    detail: str = ""


def shared_state(*recordings: Recording) -> Race | None:
    """Something that several threads or processes were seen to use in turn."""
    for recording in recordings:
        writers = list(recording.clues("shared-weights"))
        if len({role for role, _ in writers}) > 1 or any(clue.detail == "threads" for _, clue in writers):
            return Race("weights", writers[0][1].site, writers[0][1].detail)
        for _, clue in recording.clues("unordered"):
            return Race("loader", clue.site)
        for _, clue in recording.clues("map-draws", "map-order"):
            return Race("map-draws" if clue.kind == "map-draws" else "map-order", clue.site)
        for role, clue in recording.clues("shared-generator"):
            for _, in_map in recording.clues("map-python"):
                return Race("map-draws", in_map.site)
            return Race("pool-generator" if is_pool_worker(role) else "generator", clue.site, clue.detail)
    return None


def changed_arrival(a: Recording, b: Recording) -> Race | None:
    """The first line where the same items came in another order. `a` is the longer recording."""
    for knob in uses(a):
        if knob.source is Source.ARRIVAL:
            for role in a.processes.keys() & b.processes.keys():
                one, other = (recording.processes[role].readings.get(knob, []) for recording in (a, b))
                parted = next(
                    (i for i, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), None
                )
                if parted is not None and other[parted] in one[parted:]:
                    return Race("arrival", knob.site)
    return None


def any_concurrency(recording: Recording) -> Race | None:
    """The weakest evidence: the script runs things side by side at all."""
    for _, clue in recording.clues("shared-weights"):
        return Race("weights", clue.site, clue.detail)
    for knob in uses(recording):
        if knob.source in GLOBAL_GENERATORS and any(
            is_pool_worker(role) and any(used.knob == knob for used in process.used)
            for role, process in recording.processes.items()
        ):
            return Race("pool-generator", knob.site, f"the global generator of {knob.source.value}")
    for knob, used in uses(recording).items():
        if knob.source is Source.ARRIVAL and used.via == "writer":
            return Race("writes", knob.site)
    for _, clue in recording.clues("map-python"):
        return Race("map-python", clue.site)
    return next((Race("start", clue.site) for _, clue in recording.clues("thread", "process")), None)


def hazards(reference: Recording, others: list[Recording]) -> Iterator[str]:
    """Reasons why runs that have matched so far may have done so by luck."""
    if race := shared_state(reference, *others):
        yield f"the sharing at {race.site}"
    for _, clue in reference.clues("benchmark"):
        yield f"cuDNN's benchmark mode, set at {clue.site}"
    for _, clue in reference.clues("racing-kernel"):
        yield f"{clue.detail} at {clue.site}"
    for knob, used in uses(reference).items():
        changes = {varied(knob, reference, other) for other in others}
        never_varied = False in changes and True not in changes
        if knob.source is Source.OBJECT_SET:
            yield f"the set of objects at {knob.site}"
        elif (
            knob.source is Source.CLOCK
            and purpose_at(knob.site, hops=0) == "control"
            and not is_timer(knob.site)
        ):
            yield f"the test of the clock at {knob.site}"
        elif knob.source is Source.ARRIVAL and never_varied:
            yield f"the order of arrival at {knob.site}"
        elif (
            knob.source in GLOBAL_GENERATORS
            and used.via != "import"
            and (never_varied or _flips_a_coin(knob, reference))
        ):
            yield f"the unseeded draw at {knob.site}"


def _flips_a_coin(knob: Knob, recording: Recording) -> bool:
    draws = sum(len(process.readings.get(knob, ())) for process in recording.processes.values())
    return 0 < draws < NOTED_DRAWS and purpose_at(knob.site) == "control"
