"""`samebits check`: does the command repeat, and if not, why not and what makes it?"""

from samebits.diagnosis import coverage, observations
from samebits.diagnosis.causes import WORDINGS
from samebits.diagnosis.experiments import Experiments, Limits, Rerun, in_lab
from samebits.diagnosis.hints import source_line
from samebits.diagnosis.observations import extent, why_unusable
from samebits.diagnosis.origin import find_origin
from samebits.diagnosis.replicas import drifted
from samebits.diagnosis.reruns.cure import try_cure
from samebits.diagnosis.reruns.explain import Explainer, Explanation
from samebits.diagnosis.reruns.rival import Reruns, rerun_until_different, used_leftovers
from samebits.diagnosis.suspects import FILES
from samebits.launch.lab import Lab
from samebits.report.result import Cause, Result, inconclusive
from samebits.report.wording import count
from samebits.settings import STEADY_KERNELS


def check(lab: Lab, settings: dict[str, str], limits: Limits, runs: int) -> Result:
    def investigate(limits: Limits) -> Result:
        return _investigate(Experiments(lab, settings, limits), runs)

    return in_lab(lab, lambda: coverage.investigate_fully(lab, limits, investigate))


def causes_of(lab: Lab, settings: dict[str, str], limits: Limits) -> list[Cause]:
    """In a lab that is already open, and without trying a cure."""
    experiments = Experiments(lab, settings, limits)
    rival = None if experiments.reference.failed else rerun_until_different(experiments, runs=2).rival
    findings = _explain(experiments, rival).findings if rival and rival.difference else []
    return [finding.cause for finding in findings]


def _investigate(experiments: Experiments, runs: int) -> Result:
    reference, timeout = experiments.reference, experiments.lab.timeout
    if unusable := why_unusable(reference, timeout):
        return unusable
    reruns = rerun_until_different(experiments, runs)
    if reruns.rival and reruns.rival.difference:
        result = _differing(experiments, reruns.rival, runs, reruns.runs_twice)
    else:
        for rerun in [reruns.rival] if reruns.rival else reruns.matching:
            if unusable := why_unusable(rerun.trial, timeout, "A later run of the command"):
                return unusable
        result = _same(experiments, reruns)

    result.complete = reference.ending == "exited"
    result.steps = observations.steps_of(reference.recording)
    result.replicas = drifted(reference.recording, source_line)
    notes = observations.never_reached(reference)
    if not reruns.runs_twice:
        notes.append("The command fails when it runs over the files that it left.")
    if not experiments.instrumented:
        notes.append(
            "A compiler rejected the watched form of your source, so sets, clocks and memory went unseen."
        )
    notes += [
        f"What {site} saves holds timings, and was not compared." for site in experiments.policy.timing_sites
    ]
    result.notes = list(dict.fromkeys([*notes, *result.notes, *reference.recording.notices]))
    return result


def _same(experiments: Experiments, reruns: Reruns) -> Result:
    reference, rerun = experiments.reference, reruns.matching[0]
    for other in reruns.matching:
        if doubt := observations.why_no_proof(other.comparison):
            return inconclusive(doubt)
    if any(other.trial.ending != reference.ending for other in reruns.matching):
        return inconclusive("A later run did not end where the first did.")
    runs = count(len(reruns.matching) + 1, "run")
    result = Result(
        verdict="same",
        summary=f"Same {extent(reference.recording)}: {runs} matched bit for bit.",
        harmless=observations.harmless(reference.recording, rerun.recording, rerun.held),
    )
    if reruns.hazard:
        result.notes.append(f"Still, {reruns.hazard} can agree by luck. More --runs make that less likely.")
    for other in reruns.matching:
        coverage.report_comparison(result, other.comparison)
    return result


def _differing(experiments: Experiments, rival: Rerun, runs: int, runs_twice: bool) -> Result:
    difference, reference = rival.difference, experiments.reference.recording
    assert difference
    explanation = _explain(experiments, rival)
    if difference.onset and explanation.matching:
        control = explanation.matching.recording
        difference = (
            experiments.judge(experiments.reference, rival.trial, control=control).difference or difference
        )
    origin = explanation.origin or find_origin(reference, rival.recording, difference)
    first = observations.first_difference(difference, origin)
    where = observations.onset(difference, first)
    result = Result(verdict="differs", summary=f"Runs differ {where}.", first_difference=first)
    result.printed = coverage.list_examples(rival.comparison.get_fields("result"))
    if _is_unexplained_doubt(rival, explanation):
        result = Result(verdict="same", summary="The other outcomes match bit for bit.")
        coverage.report_undecided(result, rival.comparison.get_fields("result"))
        return result
    if matching := explanation.matching:
        guilty = {(f.cause.kind, f.cause.file, f.cause.line) for f in explanation.findings}
        harmless = observations.harmless(reference, matching.recording, matching.held)
        result.harmless = [found for found in harmless if (found.kind, found.file, found.line) not in guilty]
    if explanation.untested and explanation.findings[-1].is_kernel:
        _look_behind_kernel(experiments, explanation, runs)
    if hidden := [
        f"{WORDINGS[s.source].kind} at {s.knobs[0].site}" for s in explanation.untested if s.knobs[0].site
    ]:
        result.notes.append(
            f"Check again once that is fixed. It hides whether these matter: {', '.join(hidden)}."
        )
    if runs_twice and all(finding.cure for finding in explanation.findings):
        try_cure(experiments, explanation.findings, result)
    result.causes = [finding.cause for finding in explanation.findings]
    return result


def _is_unexplained_doubt(rival: Rerun, explanation: Explanation) -> bool:
    """Whether no cause was found, and all that differs may be a native timer's or another job's."""
    has_cause = any(f.cause.proven or f.cause.kind == "library-call" for f in explanation.findings)
    return not (has_cause or rival.comparison.differs_in_process) and all(
        difference.label in ("measurement", "name") or not difference.artifact.is_attributed
        for difference in rival.comparison.get_fields("result")
    )


def _explain(experiments: Experiments, rival: Rerun) -> Explanation:
    explanation = Explainer(experiments, rival).explain()
    matching = explanation.matching
    if matching and FILES not in matching.held and used_leftovers(matching):
        fresh = experiments.holding(
            matching.held | {FILES}, "from the original files, as a cache can hide a cause"
        )
        if fresh.difference:
            more = Explainer(experiments, fresh).explain()
            return Explanation(explanation.findings + more.findings, more.matching, None, more.untested)
    return explanation


def _look_behind_kernel(experiments: Experiments, explanation: Explanation, runs: int) -> None:
    """With the kernels steady, the other suspects can be put to the test."""
    steady = Experiments(experiments.lab, experiments.settings | STEADY_KERNELS, experiments.limits)
    if steady.reference.failed:
        return
    rival = rerun_until_different(steady, runs).rival
    behind = _explain(steady, rival) if rival and rival.difference else Explanation()
    if rival is None or behind.matching:
        known = {(finding.cause.kind, finding.site) for finding in explanation.findings}
        explanation.findings += [f for f in behind.findings if (f.cause.kind, f.site) not in known]
        explanation.untested = []
