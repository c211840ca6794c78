"""The launches of a check: a reference, and others that hold some of its knobs and free the rest."""

import os
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import msgspec

from samebits.diagnosis.artifacts.policy import MatchPolicy
from samebits.diagnosis.hints import only_seeds
from samebits.diagnosis.matching import Comparison, Difference, State, compare
from samebits.diagnosis.reruns.noise import MEASUREMENTS, NoiseExperiments
from samebits.diagnosis.suspects import FILES, HASH_SEED, uses
from samebits.launch.lab import Lab, Launch
from samebits.launch.trial import Trial
from samebits.probe.plan import ArtifactCapture, Assignment, CallTrace, Limit, Plan, Window
from samebits.probe.rewrite import HELPER_PREFIX
from samebits.probe.supply import as_seed, derive
from samebits.recording.events import Knob, Source
from samebits.recording.reader import Recording
from samebits.report.result import Result
from samebits.settings import variables_for

# A later launch is cut where the reference was. The clock only ends one that never gets there.
_LATER_LAUNCH_TIME = 3


@dataclass(frozen=True)
class Limits:
    seconds: float | None
    steps: int | None
    is_default_time: bool = False
    """Whether `seconds` is the default, and not a limit that the user gave."""
    max_batches: int | None = None
    """The length to which each epoch is shortened."""


@dataclass
class Rerun:
    """A launch, set against the one that it should match."""

    trial: Trial
    comparison: Comparison
    held: frozenset[Knob] = frozenset()

    @property
    def recording(self) -> Recording:
        return self.trial.recording

    @property
    def difference(self) -> Difference | None:
        return self.comparison.first

    @property
    def matches(self) -> bool:
        return not (self.difference or self.trial.failed)


def state_of(trial: Trial) -> State:
    return trial.ending if trial.ending in ("exited", "cut") and not trial.recording.failure else "unfinished"


def in_lab(lab: Lab, investigate: Callable[[], Result]) -> Result:
    with lab.open():
        result = investigate()
    result.launches = lab.launches
    if lab.set_aside:
        shown = lab.workspace.shown(lab.set_aside)
        result.notes.append(f"{lab.workspace.assurance}What a run writes is in {shown}.")
    return result


def as_far_as(reference: Trial, plan: Plan, purpose: str, limits: Limits) -> Launch:
    """A launch that is cut where the reference was."""
    if not plan.ops:
        plan.role_limits = {
            role: Limit(steps=ended.steps) if ended.cut == "steps" else Limit(calls=ended.calls)
            for role, process in reference.recording.processes.items()
            if (ended := process.ended) and ended.cut
        }
    seconds = limits.seconds and _LATER_LAUNCH_TIME * max(limits.seconds, reference.seconds)
    return Launch(purpose, plan, {}, seconds, reference.seconds)


class Experiments:
    def __init__(self, lab: Lab, settings: dict[str, str], limits: Limits) -> None:
        self.lab, self.settings, self.limits = lab, settings, limits
        self.instrumented = True
        self.policy = MatchPolicy(lab.collector.exclusions, tests_noise=True)
        self._shifted: frozenset[Knob] = frozenset()
        self._key = secrets.token_hex(16)
        self._free_key = secrets.token_hex(16)
        fixed = (os.environ | variables_for(settings, os.environ)).get("PYTHONHASHSEED", "")
        self._hash_seed_is_free = not fixed.isdigit()
        purpose = "a new reference" if lab.launches else "the reference"
        self.reference = self._launch_reference(purpose)
        if self.reference.failed and HELPER_PREFIX in self.reference.output_tail():
            self.instrumented = False  # A compiler tripped over the instrumented source.
            self.reference = self._launch_reference("the reference again, without watching your source")
        self.plain_recordings = [self.reference.recording]
        clocks = (knob for knob in uses(self.reference.recording) if knob.source is Source.CLOCK)
        self._shifted = frozenset(knob for knob in clocks if only_seeds(knob.site))
        self.noise = NoiseExperiments(self)

    @property
    def whole_process_knobs(self) -> list[Knob]:
        return [
            knob
            for knob, free in ((HASH_SEED, self._hash_seed_is_free), (FILES, self.lab.has_leftovers))
            if free
        ]

    def reshuffle(self) -> None:
        """Gives the free knobs other values from now on."""
        self._free_key = secrets.token_hex(16)

    def holding(self, held: Iterable[Knob], purpose: str) -> Rerun:
        """Launches with `held` fixed. Fields that it shows to be noise do not count in the result."""
        rerun = self.launch_holding(frozenset(held), purpose)
        return self.rejudge(rerun) if self.noise.classify_fields(rerun) else rerun

    def rejudge(self, rerun: Rerun) -> Rerun:
        """Compares `rerun` with the reference again, by what is now known to be noise."""
        return self.judge(self.reference, rerun.trial, rerun.held)

    def launch_holding(self, held: frozenset[Knob], purpose: str) -> Rerun:
        launch = self._with_knobs(self._later(self._plan(), purpose, self.reference), held)
        trial = self.lab.again(launch, from_original_files=FILES in held)
        self.plain_recordings.append(trial.recording)
        return self.judge(self.reference, trial, held)

    def judge(
        self,
        first: Trial,
        trial: Trial,
        held: frozenset[Knob] = frozenset(),
        control: Recording | None = None,
    ) -> Rerun:
        states = state_of(first), state_of(trial)
        return Rerun(trial, compare(first.recording, trial.recording, states, self.policy, control), held)

    def recording_ops(self, held: frozenset[Knob], window: Window, against: Trial | None) -> Trial:
        launch = self._later(self._plan(ops=window), "recording op by op", against)
        trains = any(outcome.is_change for outcome in self.reference.recording.outcomes)
        assert window.stop
        launch.plan.limit = Limit(steps=window.stop) if trains else Limit(calls=window.stop)
        return self.lab.again(self._with_knobs(launch, held), from_original_files=FILES in held)

    def launch_tracing_calls(
        self, held: frozenset[Knob], trace: CallTrace, purpose: str, against: Trial | None
    ) -> Trial:
        launch = self._with_knobs(self._later(self._plan(), purpose, against), held)
        launch.plan.call_trace = trace
        return self.lab.again(launch, from_original_files=FILES in held)

    def twice(self, plan: Plan, purpose: str) -> tuple[Trial, Rerun | None]:
        """As the user would: from the original files, then over what that left. No knobs are set any more."""
        plan = msgspec.structs.replace(
            plan,
            outcomes=True,
            limit=Limit(self.limits.steps),
            max_batches=self.limits.max_batches,
            artifacts=ArtifactCapture(),
        )
        first = self.lab.first(self._later(plan, purpose, None))
        if first.failed:
            return first, None
        second = self.lab.again(self._later(plan, f"{purpose} again", first))
        states, policy = (state_of(first), state_of(second)), replace(self.policy, tests_noise=False)
        return first, Rerun(second, compare(first.recording, second.recording, states, policy))

    def _launch_reference(self, purpose: str) -> Trial:
        return self.lab.first(self._with_knobs(Launch(purpose, self._plan(), {}, self.limits.seconds), None))

    def _plan(self, ops: Window | None = None) -> Plan:
        return Plan(
            root=os.getcwd(),
            settings=self.settings,
            outcomes=True,
            ops=ops,
            limit=Limit(self.limits.steps),
            max_batches=self.limits.max_batches,
            artifacts=None if ops else ArtifactCapture(logs_measurements=True),
        )

    def _later(self, plan: Plan, purpose: str, against: Trial | None) -> Launch:
        """A launch that goes as far as the reference did, or until it differs from `against`."""
        launch = as_far_as(self.reference, plan, purpose, self.limits)
        if against:
            states: tuple[State, State] = state_of(against), "unfinished"
            launch.answered = lambda running: (
                compare(against.recording, running, states, self.policy).is_answered
            )
        return launch

    def _with_knobs(self, launch: Launch, held: frozenset[Knob] | None) -> Launch:
        hash_seed = None
        if self._hash_seed_is_free:
            key = self._key if held is None or HASH_SEED in held else self._free_key
            launch.variables["PYTHONHASHSEED"] = hash_seed = str(as_seed(derive(4, key, "hash seed")))
        if launch.plan.artifacts and held and MEASUREMENTS in held:
            launch.plan.artifacts.measurement_reference = str(self.reference.scratch)
        reference = None if held is None else str(self.reference.recording.folder)
        launch.plan.knobs = Assignment(
            self._key, self._free_key, held, reference, hash_seed, self.instrumented, self._shifted
        )
        return launch
