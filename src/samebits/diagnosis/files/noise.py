"""Decides whether two logs or tables that differ do so only in time stamps, timings and generated names."""

from pathlib import Path

from samebits.artifacts.columns import ValueBudget
from samebits.artifacts.exclusions import Exclusions
from samebits.artifacts.files import digest_file_fields, has_log_name
from samebits.artifacts.masking import RunContext
from samebits.diagnosis.artifacts.description import describe_difference
from samebits.diagnosis.artifacts.differences import find_differences
from samebits.diagnosis.artifacts.policy import MatchPolicy
from samebits.diagnosis.files.findings import Findings
from samebits.recording.artifacts import Artifact

_MAX_RUN_SECONDS = 14 * 86400
"""How long before a file's last change its run may have begun."""
_VALUE_BYTES = 1 << 20


def excuse_noise(
    findings: Findings, a: list[Path], b: list[Path], name: str, exclusions: Exclusions
) -> Findings:
    """Returns `findings` of the files `a` and `b`, or others in their place if no result differs."""
    policy = MatchPolicy(exclusions)
    artifact_a, artifact_b = (_digest_file(paths, name, exclusions) for paths in (a, b))
    differences = list(find_differences([artifact_a], [artifact_b], is_cut=False))
    statuses = [policy.get_status(difference) for difference in differences]
    if "result" in statuses:
        return findings
    undecided = [d for d, status in zip(differences, statuses, strict=True) if status == "undecided"]
    return Findings(
        compared=findings.compared,
        noisy_files=[] if undecided else [name],
        undecided=list(map(describe_difference, undecided[:1])),
    )


def _digest_file(paths: list[Path], name: str, exclusions: Exclusions) -> Artifact:
    end_time, is_log = max(path.stat().st_mtime for path in paths), has_log_name(paths[0])
    context = RunContext(end_time - _MAX_RUN_SECONDS, end_time=end_time)
    fields = digest_file_fields(
        paths, 0, is_log, context, ValueBudget(_VALUE_BYTES, _VALUE_BYTES), exclusions
    )
    return Artifact(kind="file", name=name, role="", fields=fields, is_log=is_log)
