"""`samebits transfers`: launches the command, cuts it after enough steps, and says what it found."""

import os
import re
import time
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from samebits.diagnosis.experiments import Limits
from samebits.diagnosis.observations import why_failed, why_unusable
from samebits.frameworks import FRAMEWORKS
from samebits.launch.lab import Lab, Launch
from samebits.launch.trial import Trial
from samebits.probe.plan import Plan
from samebits.recording.events import Beat
from samebits.recording.hardware import gpu_utilisation
from samebits.recording.reader import Recording
from samebits.report.transfers import Finding, Transfers, Utilisation
from samebits.report.wording import count
from samebits.transfers.cadence import Cadence, steps_in
from samebits.transfers.findings import findings_of, worst_first

_ENOUGH_STEPS = 12
"""To tell what happens in each step from what happens in every tenth."""
_PATIENCE = 4
_FOREIGN_SECONDS = 30
_ABOUT_THE_GPU = re.compile(r"cuda|gpu|device|triton|nccl|accelerator", re.IGNORECASE).search
_LIMITS = (
    "It ran on a simulated GPU, which refuses what CUDA refuses, such as mixing devices. It cannot run "
    "CUDA graphs, nor kernels from extensions or Triton. Those need a real GPU."
)


@dataclass
class Audit:
    lab: Lab
    settings: dict[str, str]
    limits: Limits
    simulate: bool
    products_are_calls: bool = False

    def plan(self, transfers: Literal["off", "beats", "costs"]) -> Plan:
        return Plan(
            root=os.getcwd(),
            settings=self.settings,
            simulate="always" if self.simulate else "without-gpu",
            transfers=transfers,
            products_are_calls=self.products_are_calls,
        )

    def first(self) -> Transfers:
        result = self._judge(self.lab.first(self._launch("costs", "watching transfers")))
        # Only as a last resort, since set-up has loops of products too.
        self.products_are_calls = result.complete and not result.steps
        return self.again("looking for a loop that calls no module") if self.products_are_calls else result

    def again(self, purpose: str) -> Transfers:
        return self._judge(self.lab.again(self._launch("costs", purpose), from_original_files=True))

    def _launch(self, transfers: Literal["beats", "costs"], purpose: str) -> Launch:
        began = time.monotonic()

        def answered(recording: Recording) -> bool:
            # A PyTorch script may import another framework too, and take long over its set-up.
            patience = _FOREIGN_SECONDS * (_PATIENCE if "torch" in _loaded(recording) else 1)
            is_foreign = _other_frameworks(recording) and time.monotonic() - began > patience
            return bool(is_foreign) or self._has_seen_enough(recording)

        return Launch(purpose, self.plan(transfers), {}, None, answered=answered)

    def _has_seen_enough(self, recording: Recording) -> bool:
        seconds, most = self.limits.seconds, self.limits.steps
        for process in recording.processes.values():
            steps = len(_steps(process.beats, recording))
            elapsed = process.beats[-1].time - process.beats[0].time if process.beats else 0
            is_late = seconds and elapsed >= seconds * (1 if steps >= _ENOUGH_STEPS else _PATIENCE)
            if is_late or (most and steps >= most):
                return True
        return False

    def _judge(self, trial: Trial) -> Transfers:
        recording = trial.recording
        result = Transfers(verdict="inconclusive", summary="", simulated=any(recording.clues("simulated")))
        if obstacle := self._obstacle(trial, result):
            return obstacle
        result.complete, result.notes = trial.ending == "exited", recording.notices
        found: dict[object, Finding] = {}
        used_device = False
        for process in recording.processes.values():
            beats, steps = process.beats, _steps(process.beats, recording)
            if self.limits.steps and len(steps) > self.limits.steps:
                beats, result.complete = beats[: steps[self.limits.steps - 1] + 1], False
            if (cadence := Cadence(beats)).clocks:
                main = cadence.clocks[0]
                used_device |= any(beat.used_device for beat in beats[main.ticks[0] + 1 : main.ticks[-1] + 1])
                result.steps, result.counted_by = max(result.steps, len(main.ticks)), main.kind
                for finding in findings_of(beats, cadence, timed=not result.simulated):
                    found.setdefault((finding.rule, finding.file, finding.line, finding.kind), finding)
        result.findings = worst_first(list(found.values()))
        _conclude(result, used_device)
        if result.verdict != "inconclusive" and not result.simulated:
            result.utilisation = self._utilisation()
        return result

    def _obstacle(self, trial: Trial, result: Transfers) -> Transfers | None:
        recording = trial.recording
        problem = why_failed(trial, self.lab.timeout, "The command")
        if not recording.processes or recording.failure:
            problem = why_unusable(trial, self.lab.timeout)
        if problem:
            notes = [_LIMITS] if result.simulated and _ABOUT_THE_GPU(problem.output) else []
            return replace(
                result, summary=problem.summary, output=problem.output, error=problem.error, notes=notes
            )
        if (others := _other_frameworks(recording)) or "torch" not in _loaded(recording):
            uses = f"uses {' and '.join(others)}" if others else "does not import it"
            return replace(
                result, summary=f"`transfers` is for PyTorch only, and the command {uses}.", error=True
            )
        return None

    def _utilisation(self) -> Utilisation | None:
        """From a launch of its own, since watching each op keeps the CPU busy."""
        samples: list[tuple[float, float]] = []

        def sample(recording: Recording) -> bool:
            if (busy := gpu_utilisation()) is not None:
                samples.append((time.time(), busy))
            return self._has_seen_enough(recording)

        launch = self._launch("beats", "measuring utilisation")
        launch.answered = sample
        recording = self.lab.again(launch, from_original_files=True).recording
        beats = max((process.beats for process in recording.processes.values()), key=len, default=[])
        if not (clocks := Cadence(beats).clocks):
            return None
        spans = [(beats[start], beats[end]) for start, end in clocks[0].spans()]
        seconds = sum(end.time - start.time for start, end in spans)
        busy = [value for when, value in samples if spans[0][0].time <= when <= spans[-1][1].time]
        return Utilisation(
            seconds_per_step=seconds / len(spans),
            cpu=sum(end.cpu_seconds - start.cpu_seconds for start, end in spans) / seconds,
            gpu=sum(busy) / len(busy) if busy else None,
        )


def _loaded(recording: Recording) -> set[str]:
    return {loaded.framework for process in recording.processes.values() for loaded in process.loaded}


def _other_frameworks(recording: Recording) -> list[str]:
    """Those that were imported, unless PyTorch is at work."""
    if any(beat.kind != "end" for process in recording.processes.values() for beat in process.beats):
        return []
    return [FRAMEWORKS[name].title for name in sorted(_loaded(recording) - {"torch"})]


def _steps(beats: list[Beat], recording: Recording) -> list[int]:
    return steps_in(beats, will_train=any(recording.clues("optimizer")))


def _conclude(result: Transfers, used_device: bool) -> None:
    if not result.steps:
        result.summary = (
            "Inconclusive. No loop was seen: it takes 3 optimizer steps, backward passes, calls of a model "
            "or matrix products from one line."
        )
    elif not used_device:
        result.summary = (
            "Inconclusive. The steps use no CUDA device, though one was on offer. "
            'Have the command use "cuda".'
        )
    else:
        lines = len({(finding.file, finding.line) for finding in result.findings if finding.avoidable})
        result.verdict = "differs" if lines else "same"
        extent = f"in {count(result.steps, 'step')}{' on a simulated GPU' if result.simulated else ''}"
        waste = f"Avoidable transfers at {count(lines, 'line')}" if lines else "No avoidable transfers"
        result.summary = f"{waste}, {extent}."
        if not result.complete:
            result.notes.append("The run was cut short. Raise --steps and --time to see what comes later.")
