"""`samebits spread`: runs each side under several seeds, and keeps what each run gave and wrote."""

import math
import shutil
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from samebits.diagnosis.experiments import in_lab
from samebits.diagnosis.luck.judgement import Published, judge
from samebits.diagnosis.luck.ledger import Ledger, unused
from samebits.diagnosis.luck.metric import Metric
from samebits.diagnosis.luck.readings import NoValue
from samebits.diagnosis.observations import why_failed
from samebits.diagnosis.sides.setup import Side
from samebits.errors import say
from samebits.launch.command import NOT_REACHED, environment_for
from samebits.launch.lab import Lab, Launch
from samebits.launch.options import RunOptions
from samebits.probe import accesses
from samebits.recording.environment import describe_host, printable
from samebits.recording.reader import stream
from samebits.report.luck import Run, Sample
from samebits.report.result import Result
from samebits.report.wording import count, duration

_HOPELESS_RUNS = 2


def spread(
    lab: Lab,
    sides: Sequence[Side],
    metric: Metric,
    seeds: int,
    against: Published | Sample | None,
    margin: float | None,
    resume: bool,
) -> Result:
    def investigate() -> Result:
        series = [_Series(lab, side, metric, seeds, resume) for side in sides]
        if failure := _run_missing(series):
            return failure
        samples = [one.sample() for one in series]
        if isinstance(against, Sample):
            result = judge([*samples, against], None, margin)
        else:
            result = judge(samples, against, margin)
        result.notes += dict.fromkeys(
            notice for one in series for notice in (*one.ledger.notes, *one.notices)
        )
        folders = " and ".join(str(lab.workspace.shown(one.ledger.folder)) for one in series)
        result.notes.append(f"{lab.workspace.assurance}What each seed wrote is kept in {folders}.")
        return result

    return in_lab(lab, investigate)


class _Series:
    """The runs of one side."""

    def __init__(self, lab: Lab, side: Side, metric: Metric, seeds: int, resume: bool) -> None:
        self.side, self._lab, self._metric = side, lab, metric
        self.ledger = Ledger(lab.workspace, side.command, (sorted(side.settings.items()), metric), resume)
        self._runs, self._seeds = self.ledger.stored.runs, range(1, seeds + 1)
        # A crash may have been the machine's fault. NaN would only come again.
        self.missing = [seed for seed in self._seeds if seed not in self._runs or self._runs[seed].failed]
        self.kept = seeds - len(self.missing)
        self.notices: list[str] = []
        self.output = ""

    @property
    def seconds(self) -> float | None:
        times = [run.seconds for run in self._runs.values() if not run.failed]
        return statistics.mean(times) if times else None

    def sample(self) -> Sample:
        runs = [self._runs[seed] for seed in self._seeds]
        environment = self.ledger.stored.environment
        return Sample(label=self.side.label, metric=str(self._metric), runs=runs, environment=environment)

    def run(self, seed: int, purpose: str) -> Run:
        plan = RunOptions("repeatable", seed, self.side.settings).plan()
        plan = msgspec.structs.replace(plan, outcomes=True, evidence=True)
        launch = Launch(
            purpose, plan, {accesses.ENABLE_VARIABLE: "1"}, None, self.seconds, command=self.side.command
        )
        folder, began = unused(self.ledger.folder / f"seed-{seed}"), time.time_ns()
        folder.mkdir()
        trial, written = self._lab.apart(launch, folder / "files", self._metric.paths)
        shown = printable(str(self._lab.workspace.shown(folder)))
        run = Run(seed=seed, seconds=round(trial.seconds, 1), folder=shown)
        try:
            if failure := why_failed(trial, self._lab.timeout, "it"):
                raise NoValue(failure.summary.rstrip("."))
            if not trial.recording.processes:  # Then it got no seed either.
                raise NoValue(NOT_REACHED.rstrip("."))
            value, note = self._metric.read(trial, written)
            if note and note not in self.ledger.stored.notes:
                self.ledger.stored.notes.append(note)
            run.value, run.problem = (value, None) if math.isfinite(value) else (None, f"it gave {value}")
        except NoValue as problem:
            run.problem, run.failed = printable(str(problem)), True
        self.output = trial.output_tail()
        self.notices += trial.recording.notices
        trial.keep_output(folder)
        if not (run.failed or self.ledger.stored.environment):
            self.ledger.stored.environment = environment = describe_host(Path.cwd(), environment_for(plan))
            environment.learn(stream(trial.recording.folder))
        self.ledger.add(run, trial, written, began)
        self.missing.remove(seed)
        shutil.rmtree(trial.folder)
        return run


def _run_missing(series: Sequence[_Series]) -> Result | None:
    """Seed by seed, so that pairs are whole at an interruption. A result if a side cannot work at all."""
    queue = sorted((seed, index) for index, one in enumerate(series) for seed in one.missing)
    if kept := sum(one.kept for one in series):
        say(f"resuming with {count(kept, 'earlier run')}")
    for seed, index in queue:
        one, name = series[index], f"side {'AB'[index]}, " * (len(series) > 1) + f"seed {seed}"
        run = one.run(seed, name + _time_left(series))
        for other in series:
            if other is not one:
                other.ledger.refresh_outputs()
        say(f"{name}: {run.problem or format(run.value, 'g')}")
        if one.seconds is None and seed >= _HOPELESS_RUNS:
            summary = f"No run has given a value. In {name}, {run.problem}."
            notes = [f"Its output and files are in {run.folder}."]
            return Result(verdict="inconclusive", summary=summary, output=one.output, notes=notes, error=True)
    return None


def _time_left(series: Sequence[_Series]) -> str:
    guess = next((one.seconds for one in series if one.seconds), None)
    if guess is None:
        return f", with {count(sum(len(one.missing) for one in series), 'run')} to go"
    return f", about {duration(sum(len(one.missing) * (one.seconds or guess) for one in series))} left in all"
