"""`transfers --fix`: applies the safe rewrites, and keeps them only if the outcomes stay the same."""

import linecache
import os
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from samebits.diagnosis import observations
from samebits.diagnosis.experiments import as_far_as, state_of
from samebits.diagnosis.matching import compare
from samebits.launch.lab import Launch, uninterrupted
from samebits.launch.trial import Trial
from samebits.lint.rewrites import Rewrite, fix_file
from samebits.probe.plan import Limit, Plan
from samebits.report.transfers import Fix, Transfers
from samebits.report.wording import count
from samebits.settings import with_mode
from samebits.transfers.audit import Audit


def fixed(audit: Audit, before: Transfers) -> Transfers:
    """The audit after the rewrites or, if they were not kept, `before` with the reason."""
    rewrites = _rewrites(before)
    lines = [f"{rewrite.path.as_posix()}:{line}" for rewrite in rewrites for line in rewrite.lines]

    def unfixed(why: str, output: str = "") -> Transfers:
        return replace(before, fix=Fix(False, why, lines, before.waste), output=output)

    if not rewrites:
        return unfixed("No line has a safe rewrite, so nothing was edited.")
    lab, plan = audit.lab, _repeatable(audit, before)
    reference = lab.again(Launch("the outcomes before the edit", plan, {}, audit.limits.seconds), True)
    if unusable := observations.why_unusable(reference, lab.timeout, "In repeatable mode the command"):
        return unfixed(f"Nothing was edited, as it could not be checked. {unusable.summary}", unusable.output)

    with lab.editing([rewrite.path for rewrite in rewrites]), ExitStack() as edits:
        for rewrite in rewrites:
            with uninterrupted():
                rewrite.apply()
                edits.callback(uninterrupted()(rewrite.undo))
        rerun = lab.again(as_far_as(reference, plan, "the outcomes after the edit", audit.limits), True)
        if doubt := _doubt(reference, rerun, lab.timeout):
            return unfixed(f"The edit was undone. {doubt}", rerun.output_tail() if rerun.failed else "")
        linecache.clearcache()
        after = audit.again("watching transfers after the edit")
        if after.verdict == "inconclusive":
            return unfixed(f"The edit was undone. {after.summary}", after.output)
        edits.pop_all()
    extent = observations.extent(reference.recording)
    verdict = f"Rewrote {count(len(lines), 'line')}. In repeatable mode the outcomes are the same {extent}."
    return replace(after, fix=Fix(True, verdict, lines, before.waste, after.waste))


def _rewrites(result: Transfers) -> list[Rewrite]:
    lines = defaultdict(set)
    for finding in result.findings:
        if finding.avoidable and finding.file and finding.line:
            lines[Path(finding.file)].add(finding.line)
    # A file outside the project may be another project's too.
    own = (path for path in lines if not path.is_absolute() and path.is_file())
    return [rewrite for path in own if (rewrite := fix_file(path, lines[path]))]


def _repeatable(audit: Audit, result: Transfers) -> Plan:
    most = audit.limits.steps
    return replace(
        audit.plan("off"),
        seed=0,
        settings=with_mode("repeatable", audit.settings, os.environ),
        outcomes=True,
        evidence=True,  # It notes that the code differs, so that outcomes are not paired by their lines.
        limit=Limit(calls=most) if result.counted_by == "call" else Limit(steps=most),
    )


def _doubt(reference: Trial, rerun: Trial, timeout: float) -> str | None:
    if unusable := observations.why_unusable(rerun, timeout, "With it the command"):
        return unusable.summary
    comparison = compare(reference.recording, rerun.recording, (state_of(reference), state_of(rerun)))
    if difference := comparison.first:
        outcome = difference.outcome
        return (
            f"With it the {observations.name_of(outcome)} changed, at step {outcome.step}. "
            "`samebits check samebits run CMD` tells whether the command repeats at all."
        )
    if rerun.ending != reference.ending:
        return "With it the command did not end where it did before."
    return observations.why_no_proof(comparison)
