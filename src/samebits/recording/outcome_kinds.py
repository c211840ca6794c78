"""The table of outcome kinds: how each is digested, stored, paired between two runs and named."""

from typing import Literal, NamedTuple

from samebits.recording.events import OutcomeKind

_EVIDENCE_BYTES = 16 << 20


class OutcomeSpec(NamedTuple):
    label: str
    """The phrase that reports use. `{name}` is the outcome's name."""
    paired_by: Literal["kind", "name", "call_site", "digest", "fields"]
    """What two runs' outcomes must share to be compared. The nth of a group pairs with the nth.

    "digest" pairs in no order. "fields" pairs by name, and compares field by field.
    """
    missing_differs: bool
    """Whether it is a difference in itself that only one run has the outcome."""
    keyed_parts: bool
    """Whether a part's name enters the digest, so that swapped parts differ."""
    is_frequent: bool
    """Whether it can occur in every step, and so lists its parts only in the first steps."""
    full_values: Literal["evidence", "requested", "capped"]
    """When full values are stored: by default, only with `--whole`, or with `--whole` up to 16 MB."""
    is_after_steps: bool = False
    """Whether it is taken when a run has ended, and so sorts after every step."""


OUTCOME_KINDS: dict[OutcomeKind, OutcomeSpec] = {
    "step": OutcomeSpec("weights", "kind", True, False, True, "capped"),
    "update": OutcomeSpec("weights", "kind", True, False, True, "capped"),
    "output": OutcomeSpec("output of {name}", "call_site", False, True, True, "evidence"),
    "saved": OutcomeSpec("tensors given to {name}", "call_site", False, True, False, "requested"),
    "mark": OutcomeSpec("value marked {name!r}", "name", True, True, False, "evidence"),
    "final": OutcomeSpec("final state of module {name}", "digest", False, False, False, "requested", True),
    "file": OutcomeSpec("file {name}", "fields", True, True, False, "requested", True),
    "printed": OutcomeSpec("printed line {name!r}", "fields", True, True, False, "evidence", True),
}


def get_full_value_budgets(requested_bytes: int, keeps_evidence: bool) -> dict[OutcomeKind, int]:
    """Returns how many bytes of full values a recording stores of each kind."""
    budgets = {
        "evidence": max(requested_bytes, _EVIDENCE_BYTES * keeps_evidence),
        "requested": requested_bytes,
        "capped": min(requested_bytes, _EVIDENCE_BYTES),
    }
    return {kind: budgets[spec.full_values] for kind, spec in OUTCOME_KINDS.items()}
