"""Words a differing field for a report, and expresses it as a pair of outcomes."""

from contextlib import suppress

import numpy as np

from samebits.artifacts.lines import PLACEHOLDER
from samebits.diagnosis.artifacts.differences import FieldDifference
from samebits.recording.artifacts import Artifact, Field
from samebits.recording.events import Outcome, Part

_SHOWN_CHARACTERS = 60


def _shorten(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 3] + "..."


def _get_line(artifact: Artifact, field: Field) -> Field:
    return next((line for line in artifact.fields if line.key == field.line_key), field)


def get_outcome_name(difference: FieldDifference) -> str:
    """Returns a file's path, or the template of a printed line."""
    artifact, field = difference.artifact, difference.field
    if artifact.kind == "file" or field is None:
        return artifact.name
    line = _get_line(difference.artifacts[0 if difference.fields[0] else 1] or artifact, field)
    return _shorten(line.template.replace(PLACEHOLDER, "#") or line.name)


def describe_difference(difference: FieldDifference) -> str:
    """Returns a noun phrase, such as `field 'loss' of file metrics.json`."""
    name, field = get_outcome_name(difference), difference.field
    is_file = difference.artifact.kind == "file"
    subject = f"file {name}" if is_file else f"printed line {name!r}"
    if field and field.is_line and is_file:
        subject = f"text of {subject}"
    elif field and field.name and not field.is_line:
        subject = f"field {_shorten(field.name)!r} of {subject}"
    match difference.aspect:
        case "presence" if not all(difference.fields):
            return f"{subject}, which only one run has"
        case "path":
            return f"name of {subject}"
        case "order":
            return f"order of the values in {subject}"
    return (
        f"number of lines in {subject}"
        if field and field.is_line and difference.aspect == "length"
        else subject
    )


def _find_first_unequal(a: Field, b: Field) -> int:
    texts = a.get_texts(), b.get_texts()
    pairs = enumerate(zip(*texts, strict=False))
    return next((index for index, (x, y) in pairs if x != y), 0)


def _render_line(artifact: Artifact, field: Field, index: int) -> str:
    line = _get_line(artifact, field)
    columns = (column for column in artifact.fields if column.line_key == line.key and column is not line)
    values = [(column.get_texts()[index : index + 1] or ["#"])[0] for column in columns]
    literals = line.template.split(PLACEHOLDER)
    return "".join(literal + value for literal, value in zip(literals, [*values, ""], strict=False)).strip()


def get_example(difference: FieldDifference) -> tuple[str, str] | None:
    """Returns the first differing line or value of each run, if the runs kept it."""
    (artifact_a, artifact_b), (a, b) = difference.artifacts, difference.fields
    if not (artifact_a and artifact_b):
        return None
    if not (a and b):
        return (artifact_a.name, artifact_b.name) if difference.aspect == "path" else None
    index = _find_first_unequal(a, b)
    if _get_line(artifact_a, a).template:
        example = _render_line(artifact_a, a, index), _render_line(artifact_b, b, index)
    else:
        x, y = (f"{a.name}: {''.join(field.get_texts()[index : index + 1])}" for field in (a, b))
        example = x, y
    return example if example[0] != example[1] else None


def _to_part(field: Field) -> Part:
    dtype, shape, data = field.dtype, field.shape, field.values or b""
    if dtype == "text":
        data = b""
        with suppress(ValueError):
            if texts := field.get_texts():
                data = np.array([text or "nan" for text in texts], dtype=np.float64).tobytes()
                dtype, shape = "float64", (field.count,)
    return Part(
        field.name, dtype, shape, field.digest, data[:64], data if field.is_complete and data else None
    )


def to_outcome(difference: FieldDifference, side: int) -> Outcome | None:
    """Returns run `side`'s outcome, with only the differing field. None if that run lacks the field."""
    artifact, field = difference.artifacts[side], difference.fields[side]
    if artifact is None or (difference.field and field is None):
        return None
    name = get_outcome_name(difference)
    step, time = (field.step, field.time) if field else (0, artifact.time)
    parts = [_to_part(field)] if field else []
    digest = field.digest if field else artifact.byte_digest or 0
    return Outcome(artifact.kind, name, step, step, difference.site, 0, time, digest, [], parts, False)
