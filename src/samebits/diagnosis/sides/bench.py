"""Launches a command under one set-up after another, each with the same seeds and as far as the first."""

import os
from pathlib import Path

from samebits.artifacts.collector import count_measurements
from samebits.diagnosis.artifacts.differences import FieldDifference
from samebits.diagnosis.artifacts.policy import MatchPolicy
from samebits.diagnosis.contrast.examination import Examination
from samebits.diagnosis.contrast.pairing import Pairing, moment_of
from samebits.diagnosis.experiments import Limits, as_far_as, state_of
from samebits.diagnosis.matching import Difference, State
from samebits.diagnosis.origin import is_traceable
from samebits.diagnosis.sides.setup import Setup
from samebits.launch.command import environment_for
from samebits.launch.lab import Lab, Launch
from samebits.launch.trial import Trial
from samebits.probe.plan import ArtifactCapture, Limit, Plan, Window
from samebits.recording.environment import Environment, describe_host
from samebits.recording.events import Outcome
from samebits.recording.reader import Recording, stream
from samebits.settings import with_mode

_WHOLE_BYTES = 16 << 20
_FROM_THE_START = 2


class Bench:
    def __init__(self, lab: Lab, limits: Limits, first: Setup, purpose: str) -> None:
        self.lab, self.limits = lab, limits
        self.policy = MatchPolicy(lab.collector.exclusions)
        self.from_original_files = True
        """Until it is shown that the first launch's files, its downloads for one, change nothing."""
        self.reference = lab.first(Launch(purpose, self._plan(first), {}, limits.seconds))
        self._environments: dict[Setup, Environment] = {}
        self._trials: dict[tuple[Setup, object], Trial] = {(first, None): self.reference}

    def run(self, setup: Setup, purpose: str, until_unlike: Setup | None = None) -> Trial:
        """Launches it, unless that has been done."""
        for key in ((setup, None), (setup, until_unlike)):
            if key in self._trials:
                return self._trials[key]
        self._trials[setup, until_unlike] = self.rerun(setup, purpose, until_unlike)
        return self._trials[setup, until_unlike]

    def rerun(self, setup: Setup, purpose: str, until_unlike: Setup | None = None) -> Trial:
        launch = as_far_as(self.reference, self._plan(setup), purpose, self.limits)
        if until_unlike:
            other, two_commands = self._trials[until_unlike, None], setup.command != until_unlike.command
            states: tuple[State, State] = state_of(other), "unfinished"
            # Which of two commands' outcomes count shows only at their end.
            launch.answered = lambda running: (
                not two_commands and Pairing(other.recording, running, states).comparison.is_answered
            )
        return self._launch(setup, launch)

    def pair(self, a: Setup, b: Setup, purpose: str, until_unlike: bool = False) -> Pairing | None:
        """None if it tells nothing, as when a launch fails before the two differ."""
        trials = (
            self.run(a, f"side A, {purpose}"),
            self.run(b, f"side B, {purpose}", a if until_unlike else None),
        )
        pairing = self.pair_trials(*trials, a.command != b.command)
        is_finished = "unfinished" not in map(state_of, trials)
        return pairing if pairing.first or (pairing.matches and is_finished) else None

    def agree(self, a: Setup, b: Setup, at: Difference, purpose: str, until_unlike: bool = False) -> bool:
        """Whether they match, also where two others differed."""
        pairing = self.pair(a, b, purpose, until_unlike)
        return bool(pairing and pairing.matches and pairing.reaches(at))

    def repeats(self, setup: Setup, purpose: str) -> bool:
        trial = self.rerun(setup, purpose, until_unlike=setup)
        comparison = self.pair_trials(self._trials[setup, None], trial).comparison
        if not (trial.failed or comparison.differs_in_process):
            self._exclude_clock_fields(setup, setup, comparison.get_fields("result", "undecided"))
        return not (trial.failed or self.pair_trials(self._trials[setup, None], trial).first)

    def pair_trials(self, a: Trial, b: Trial, two_commands: bool = False) -> Pairing:
        return Pairing(a.recording, b.recording, (state_of(a), state_of(b)), two_commands, self.policy)

    def settle_undecided(self, a: Setup, b: Setup) -> None:
        """If the sides differ only in fields that may be timings, tests whether those follow the clock."""
        pairing = self.pair_trials(self._trials[a, None], self._trials[b, None], a.command != b.command)
        if not pairing.first:
            self._exclude_clock_fields(a, b, pairing.comparison.get_fields("undecided"))

    def _exclude_clock_fields(self, a: Setup, b: Setup, differences: list[FieldDifference]) -> None:
        """Launches `b` with the timer readings of `a`. Of `differences`, those that then match are noise."""
        reference = self._trials[a, None]
        if differences and count_measurements(reference.scratch):
            plan = self._plan(b)
            plan.artifacts = ArtifactCapture(
                logs_measurements=True, measurement_reference=str(reference.scratch)
            )
            purpose = "with an earlier launch's clock, to tell noise from results"
            trial = self._launch(b, as_far_as(self.reference, plan, purpose, self.limits))
            comparison = self.pair_trials(reference, trial, a.command != b.command).comparison
            self.policy.noise_keys |= {
                difference.key for difference in comparison.select_matching(differences)
            }

    def examine(self, a: Setup, b: Setup, pairing: Pairing, difference: Difference) -> Examination:
        """Watching ops can change bits, so these launches are compared only with each other."""
        if difference.a and difference.b and is_traceable(difference) and pairing.a.framework:
            trials = (
                self._trace(a, "A", difference.role, difference.a),
                self._trace(b, "B", difference.role_in_b, difference.b),
            )
            traced = self.pair_trials(*trials, a.command != b.command)
            everything = traced.comparison.everything
            for found in sorted(everything, key=lambda found: (not is_at(found, difference), found.when)):
                is_in_window = found.outcome.position >= _window(difference.a).start
                if is_in_window and (examination := Examination.of(traced.a, traced.b, found)).judgement:
                    return examination
        return Examination.of(pairing.a, pairing.b, difference)

    def environment(self, setup: Setup) -> Environment:
        """Kept, since it takes git, nvidia-smi and a scan of the packages."""
        if setup not in self._environments:
            environment = describe_host(Path.cwd(), environment_for(self._plan(setup)))
            environment.learn(stream(self._trials[setup, None].recording.folder))
            self._environments[setup] = environment
        return self._environments[setup]

    def _trace(self, setup: Setup, side: str, role: str, outcome: Outcome) -> Trial:
        key = setup, (role, outcome.kind, outcome.position)

        def has_passed(running: Recording) -> bool:
            seen = running.processes[role].outcomes if role in running.processes else []
            kept = ((moment_of(other), other.digest) for other in seen)
            is_reached = (moment_of(outcome), outcome.digest) in kept
            return is_reached or any(other.position > outcome.position for other in seen)

        if key not in self._trials:
            plan = self._plan(setup)
            plan.ops, plan.artifacts = _window(outcome), None
            launch = as_far_as(self.reference, plan, f"side {side} op by op, against float64", self.limits)
            if not outcome.provisional and outcome.kind != "final":
                launch.answered = has_passed
            self._trials[key] = self._launch(setup, launch)
        return self._trials[key]

    def _plan(self, setup: Setup) -> Plan:
        # Of what `run` holds, the order of files and the kernels are among the things to be compared.
        held = {k: v for k, v in with_mode("repeatable", {}, os.environ).items() if k == "hash_seed"}
        return Plan(
            root=os.getcwd(),
            seed=0,
            settings=held | setup.settings,
            outcomes=True,
            evidence=True,
            whole=_WHOLE_BYTES,
            undone=setup.undone,
            nudge=setup.nudged,
            limit=Limit(self.limits.steps),
            max_batches=self.limits.max_batches,
            artifacts=ArtifactCapture(logs_measurements=True),
        )

    def _launch(self, setup: Setup, launch: Launch) -> Trial:
        launch.command = setup.command
        # A second command may load what the first one saved.
        return self.lab.again(launch, self.from_original_files and not setup.command)


def _window(outcome: Outcome) -> Window:
    # What is saved or marked may come from the model call before.
    start = outcome.position - (outcome.kind in ("saved", "mark", "final"))
    return Window(start if start > _FROM_THE_START else 0, outcome.position + 1, inputs=True, whole=True)


def is_at(one: Difference, other: Difference) -> bool:
    return one.role == other.role and moment_of(one.outcome) == moment_of(other.outcome)
