"""Launches a command until a run differs from the reference, or enough have matched."""

from dataclasses import dataclass, field

from samebits.diagnosis import races
from samebits.diagnosis.experiments import Experiments, Rerun
from samebits.diagnosis.hints import purpose_at
from samebits.diagnosis.suspects import FILES, uses
from samebits.recording.events import Knob, Source

LAUNCHES_AGAINST_LUCK = 3


@dataclass
class Reruns:
    rival: Rerun | None = None
    """The one that differed, or failed."""
    matching: list[Rerun] = field(default_factory=list)
    hazard: str | None = None
    """What may have made them match by luck."""
    runs_twice: bool = True
    """Whether the command can run over the files that it left."""


def used_leftovers(rerun: Rerun) -> bool:
    """Looking a file up counts, since a C library may then read it unseen."""
    return any(rerun.recording.clues("leftover-read", "leftover-seen"))


def rerun_until_different(experiments: Experiments, runs: int) -> Reruns:
    found = Reruns()
    held: frozenset[Knob] = frozenset()
    purpose = "a second run, with all that can vary set otherwise"
    while True:
        rerun = experiments.holding(held, purpose)
        if _saves_timings(experiments, rerun):
            continue
        failed_by_itself = rerun.trial.failed and not rerun.trial.was_killed
        if failed_by_itself and not rerun.difference and experiments.lab.has_leftovers and not held:
            found.runs_twice = False
            held, purpose = frozenset({FILES}), "a second run, from the original files"
            continue
        if rerun.matches and not found.matching and experiments.noise.find_random_timers(rerun):
            rerun = experiments.rejudge(rerun)
        if not rerun.matches:
            found.rival = rerun
            return found

        found.matching.append(rerun)
        checks_cache = not held and used_leftovers(rerun)  # A cache can hide what varies in making it.
        if (
            checks_cache
            and (fresh := experiments.noise.find_launch_holding(frozenset({FILES})))
            and fresh.matches
        ):
            found.matching.append(fresh)
            held, checks_cache = frozenset({FILES}), False
        others = [other.recording for other in found.matching]
        found.hazard = next(races.hazards(experiments.reference.recording, others), None)
        found.hazard = found.hazard or experiments.noise.find_late_draw(rerun)
        if checks_cache:
            held, purpose = frozenset({FILES}), "from the original files, as the last run read the first's"
        elif len(found.matching) + 1 < runs:
            purpose = "another run"
        elif found.hazard and len(found.matching) <= LAUNCHES_AGAINST_LUCK:
            purpose = f"another run, as {found.hazard} can agree by luck"
        else:
            return found
        experiments.reshuffle()


def _saves_timings(experiments: Experiments, rerun: Rerun) -> bool:
    """If a save differs only by measured durations, it is a log, and counts no longer."""
    difference = rerun.difference
    if (
        difference is None
        or difference.outcome.kind != "saved"
        or difference.outcome.site in experiments.policy.timing_sites
    ):
        return False
    used = uses(experiments.reference.recording)
    timers = {k for k in used if k.source is Source.CLOCK and purpose_at(k.site) in ("duration", "display")}
    if not timers:
        return False
    timed = experiments.holding(
        rerun.held | timers, f"testing whether {difference.outcome.site} saves timings"
    )
    if timed.comparison.covers(difference):
        experiments.policy.timing_sites.add(difference.outcome.site)
        return True
    return False
