"""Turns `same` into `inconclusive` where the comparison did not cover everything."""

import shlex
from collections.abc import Callable
from dataclasses import replace

from samebits.diagnosis.artifacts.description import describe_difference, get_example
from samebits.diagnosis.artifacts.differences import FieldDifference
from samebits.diagnosis.experiments import Limits
from samebits.diagnosis.matching import Comparison
from samebits.diagnosis.observations import POOLS
from samebits.launch.lab import Lab
from samebits.launch.trial import Trial
from samebits.report.result import Result

SHORT_EPOCH_BATCHES = 8
_SHOWN_EXAMPLES = 5


def mark_inconclusive(result: Result, gap: str) -> None:
    """`gap` is a sentence that says what was not covered. The summary keeps what did match."""
    if result.verdict == "same":
        result.summary = (
            f"Inconclusive. {gap} In what was compared: {result.summary[0].lower()}{result.summary[1:]}"
        )
        result.verdict = "inconclusive"
    elif result.verdict == "inconclusive":
        result.notes.insert(0, gap)


def suggest_exclusion(difference: FieldDifference) -> str:
    """Returns the option that leaves `difference` out of the comparison."""
    if difference.field and not difference.field.is_line and difference.field.label != "none":
        return shlex.join(["--ignore-pattern", difference.field.name.replace(" ", ".")])
    if difference.artifact.kind == "file":
        return shlex.join(["--ignore-file", difference.artifact.name])
    return (
        shlex.join(["--ignore-line", str(difference.site)]) if difference.site else "--ignore-pattern REGEX"
    )


def list_examples(differences: list[FieldDifference]) -> list[tuple[str, str]]:
    examples = filter(None, map(get_example, differences[: 10 * _SHOWN_EXAMPLES]))
    return list(dict.fromkeys(examples))[:_SHOWN_EXAMPLES]


def report_undecided(result: Result, undecided: list[FieldDifference]) -> None:
    if not undecided or result.verdict != "same":
        return
    first = undecided[0]
    if error := next((artifact.error for artifact in first.artifacts if artifact and artifact.error), None):
        gap = f"The file {first.artifact.name} has other bytes in each run, and it {error}."
    else:
        gap = f"The runs differ in the {describe_difference(first)}, and nothing shows whether that is noise."
    mark_inconclusive(result, gap)
    result.printed = list_examples(undecided)
    result.notes.append(f"If that is no result, exclude it: {suggest_exclusion(first)}")


def report_comparison(result: Result, comparison: Comparison) -> None:
    """Adds to a `same` result what `comparison` left out, or could not decide."""
    report_undecided(result, comparison.get_fields("undecided"))
    if unpaired := comparison.get_fields("unpaired"):
        gap = f"Not compared, as the two programs do not share it: the {describe_difference(unpaired[0])}."
        if comparison.matched:
            result.notes.append(gap)
        else:
            mark_inconclusive(result, gap)
    if comparison.skipped_pools and result.verdict == "same":
        mark_inconclusive(result, POOLS)
    result.printed = result.printed or list_examples(comparison.get_fields("noise", "timer"))


def report_unobserved(result: Result, command_lines: list[str]) -> None:
    if command_lines:
        mark_inconclusive(
            result,
            f"The Python process `{command_lines[0]}` ran unobserved, so its weights were not compared.",
        )
        result.notes.append(
            "samebits needs to be installed in each Python, and to stay on PYTHONPATH: extend that variable "
            "in place of replacing it, and run Python without -I, -E and -S."
        )


def _is_cut_by_default(reference: Trial | None, limits: Limits) -> bool:
    if not (reference and reference.ending == "cut" and limits.is_default_time):
        return False
    return not any(ended.cut == "steps" and ended.steps == limits.steps for ended in reference.recording.cuts)


def investigate_fully(
    lab: Lab, limits: Limits, investigate: Callable[[Limits], Result], shortens_epochs: bool = True
) -> Result:
    """Calls `investigate` and, if the default time limit cut its runs, again with short epochs."""
    result = investigate(limits)
    reference = lab.reference
    if result.verdict == "same" and reference and _is_cut_by_default(reference, limits):
        if shortens_epochs and _has_epochs(reference):
            shortened = investigate(replace(limits, max_batches=SHORT_EPOCH_BATCHES))
            how = f"With each epoch shortened to {SHORT_EPOCH_BATCHES} batches"
            if shortened.verdict == "differs":
                shortened.complete = False
                shortened.notes.insert(0, f"{how}, the runs differ. Unshortened: {result.summary}")
                return shortened
            result.notes.insert(0, f"{how}: {shortened.summary}")
        mark_inconclusive(result, f"The default time limit of {limits.seconds:g} s stopped the runs.")
        result.notes.append(
            "To settle it, add --time 0. To accept a limit, give it: --time SECONDS or --steps N."
        )
    if result.verdict == "same":
        report_unobserved(result, lab.unobserved)
    return result


def _has_epochs(reference: Trial) -> bool:
    frameworks = (
        loaded.framework for process in reference.recording.processes.values() for loaded in process.loaded
    )
    return any(reference.recording.clues("epoch")) or "keras" in frameworks
