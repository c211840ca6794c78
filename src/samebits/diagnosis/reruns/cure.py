"""Tries whether `samebits run` makes a command repeat."""

from samebits.diagnosis.causes import Finding
from samebits.diagnosis.experiments import Experiments
from samebits.diagnosis.observations import extent, framework_of, step_seconds, why_no_proof
from samebits.launch.options import RunOptions
from samebits.recording.reader import Recording
from samebits.report.result import Cause, Result


def try_cure(experiments: Experiments, findings: list[Finding], result: Result) -> None:
    """Fills in the result's command, or notes that there is none."""
    pins = frozenset(finding.site for finding in findings if finding.cure == "pin" and finding.site)
    kernels = [finding.cause for finding in findings if finding.is_kernel]
    # Deterministic mode does not cover every kernel on the CPU.
    for extra in ({}, {"threads": "1"}) if kernels else ({},):
        options = RunOptions("repeatable", settings=experiments.settings | extra, pins=pins)
        first, second = experiments.twice(options.plan(), "trying samebits run")
        if second and second.matches and not why_no_proof(second.comparison):
            result.repeat_command = options.command_line(experiments.lab.command)
            plain = step_seconds(experiments.plain_recordings)
            cured = step_seconds([first.recording, second.recording])
            result.repeat_cost = round(cured / plain, 2) if plain and cured else None
            result.notes += first.recording.notices
            for cause in kernels:
                _prove(cause, bool(extra), first.recording)
            return
    failed = second is None or second.trial.failed
    outcome = "the command failed under it" if failed else "did not make the runs repeat"
    result.notes.append(f"`samebits run` was tried, and {outcome}.")


def _prove(cause: Cause, on_one_thread: bool, recording: Recording) -> None:
    cause.proven = True
    if on_one_thread:
        cause.fix = framework_of(recording).one_thread
    how = "On one thread" if on_one_thread else "With deterministic kernels"
    cause.explanation.append(f"{how}, 2 runs matched {extent(recording)}.")
