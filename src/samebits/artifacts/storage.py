"""Reduces artifacts to what a recording may hold: digests and numbers, and no text of the user's."""

import re

from msgspec.structs import replace

from samebits.artifacts.columns import ALWAYS_KEPT_BYTES
from samebits.recording.artifacts import Artifact, Field
from samebits.recording.digest import conceal, digest_bytes
from samebits.recording.outcome_kinds import get_full_value_budgets
from samebits.recording.redaction import HIDDEN, Redactor, shown_value

_NUMBER = re.compile(r"[-+]?(?:\d{0,12}\.?\d*(?:[eE][-+]?\d+)?|nan|inf)")
_MAX_INTEGER_DIGITS = 12


def prepare_for_storage(artifacts: list[Artifact], full_value_bytes: int) -> list[Artifact]:
    """`full_value_bytes` is the budget that `record --whole` gives, or 0."""
    budgets, redact = get_full_value_budgets(full_value_bytes, True), Redactor.of_this_process().redacted
    return [
        replace(
            artifact,
            name=redact(artifact.name),
            error=redact(artifact.error),
            fields=[
                replace(
                    _strip_field(field, budgets[artifact.kind] > 0),
                    key=redact(field.key),
                    name=redact(field.name),
                )
                for field in artifact.fields
            ],
        )
        for artifact in artifacts
    ]


def _is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) and not (text.isdigit() and len(text) > _MAX_INTEGER_DIGITS)


def _strip_field(field: Field, keeps_full_values: bool) -> Field:
    field = replace(field, template="")
    is_text = field.dtype == "text"
    if is_text and not field.is_line and shown_value(field.name.replace(" ", "_"), "") == HIDDEN:
        # The slow digest does not confirm a guessed password.
        field.digest, field.unordered_digest = digest_bytes(conceal(str(field.digest)).encode()), None
        is_storable = False
    else:
        is_storable = all(map(_is_number, field.get_texts())) if is_text else field.dtype[0] not in "<|["
    is_small = field.is_complete and len(field.values or b"") <= ALWAYS_KEPT_BYTES
    if not (is_storable and (keeps_full_values or is_small)):
        field.values, field.is_complete = None, False
    return field
