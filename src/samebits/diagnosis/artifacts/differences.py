"""Finds every field in which the artifacts of two runs differ, whether or not it is noise."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from samebits.diagnosis.artifacts.pairing import pair_files, remove_numbers
from samebits.recording.artifacts import Artifact, Field, FieldLabel
from samebits.recording.events import Site

FieldKey = tuple[str, str]
"""Identifies a field in every launch of one command: its artifact, and its key there."""

Aspect = Literal["value", "text", "order", "presence", "length", "path", "unreadable"]
"""value: other values. text: other words. order: the same values in another order. presence: only one run
has the file, field or line. length: one run has the other's values, after further ones. path: a file has
another name. unreadable: a file has other bytes, and was not read by content."""

STRUCTURAL_ASPECTS: tuple[Aspect, ...] = ("presence", "length", "path")


@dataclass(frozen=True)
class FieldDifference:
    aspect: Aspect
    label: FieldLabel
    artifacts: tuple[Artifact | None, Artifact | None]
    fields: tuple[Field | None, Field | None] = (None, None)

    @property
    def artifact(self) -> Artifact:
        return next(filter(None, self.artifacts))

    @property
    def field(self) -> Field | None:
        return self.fields[0] or self.fields[1]

    @property
    def site(self) -> Site | None:
        return (self.field and self.field.site) or self.artifact.site

    @property
    def key(self) -> FieldKey:
        """Lines whose words differ have another template in each run, so their key is their source line."""
        name, field = remove_numbers(self.artifact.name), self.field
        if self.aspect in ("value", "order", "length") and field:
            return name, f"{field.key} {self.aspect == 'length'}"
        if self.aspect == "presence" and field and not field.line_key:
            return name, f"{field.key} presence"
        return name, f"{self.aspect} {self.label} {field and field.site}"


def find_differences(a: list[Artifact], b: list[Artifact], is_cut: bool) -> Iterator[FieldDifference]:
    """In runs that were cut, buffers and workers may be ahead or behind, so only what both have counts."""
    files_a, files_b = ([artifact for artifact in side if artifact.kind == "file"] for side in (a, b))
    for file_a, file_b in pair_files(files_a, files_b):
        if file_a and file_b:
            yield from _compare_files(file_a, file_b, is_cut)
        elif not is_cut:
            yield FieldDifference("presence", "other", (file_a, file_b))
    printed_a, printed_b = ({x.name: x for x in side if x.kind == "printed"} for side in (a, b))
    for name in printed_a | printed_b:
        # A loader worker runs ahead of the loop that consumes its batches.
        yield from _compare_fields(printed_a.get(name), printed_b.get(name), is_cut or "/worker" in name)


def has_matching_values(a: list[Artifact], b: list[Artifact]) -> bool:
    """Whether the runs share a file or a printed value. Equal messages alone show nothing."""

    def list_digests(artifacts: list[Artifact]) -> Iterator[tuple[str, int | None]]:
        for artifact in artifacts:
            if artifact.kind == "file" and not artifact.is_log and (artifact.fields or artifact.error):
                yield "", artifact.byte_digest
            for field in artifact.fields:
                is_native_message = field.is_library and field.site is None
                if not (field.is_line or is_native_message or field.label in ("timer", "run-specific")):
                    yield field.key, field.unordered_digest or field.digest

    return not set(list_digests(a)).isdisjoint(list_digests(b))


def _compare_files(a: Artifact, b: Artifact, is_cut: bool) -> Iterator[FieldDifference]:
    if a.name != b.name:
        has_same_name = posixpath.basename(a.name) == posixpath.basename(b.name)
        yield FieldDifference("path", "name" if has_same_name else "other", (a, b))
    if a.byte_digest == b.byte_digest is not None:
        return
    if not (a.error or b.error):
        yield from _compare_fields(a, b, is_cut)
    elif not is_cut:
        yield FieldDifference("unreadable", "other", (a, b))


def _compare_fields(a: Artifact | None, b: Artifact | None, is_cut: bool) -> Iterator[FieldDifference]:
    artifacts = a, b
    fields_a, fields_b = ({field.key: field for field in x.fields} if x else {} for x in artifacts)
    is_concurrent = any(artifact.is_concurrent for artifact in filter(None, artifacts))
    for key, field_a in fields_a.items():
        if (field_b := fields_b.get(key)) and (
            aspect := _get_aspect(field_a, field_b, is_cut, is_concurrent)
        ):
            labels = {field_a.label, field_b.label}
            # A count can equal a process id by chance, but not in both runs.
            label = field_a.label if len(labels) == 1 else min(labels - {"run-specific"})
            yield FieldDifference(aspect, label, artifacts, (field_a, field_b))
    only_a, only_b = (
        [
            f
            for key, f in own.items()
            if key not in other and (f.is_line or not f.line_key) and not f.is_library
        ]
        for own, other in ((fields_a, fields_b), (fields_b, fields_a))
    )
    yield from _compare_unpaired(artifacts, only_a, only_b, is_cut)


def _get_aspect(a: Field, b: Field, is_cut: bool, is_concurrent: bool) -> Aspect | None:
    if a.digest == b.digest:
        return None
    if a.count == b.count:
        if a.unordered_digest is not None and a.unordered_digest == b.unordered_digest:
            return None if is_concurrent else "order"
        return None if is_cut and is_concurrent and a.is_library else "value"
    if a.is_library and (a.is_line or is_concurrent):
        return None
    shorter, longer = (field.values or b"" for field in sorted((a, b), key=lambda field: field.count))
    if is_cut:
        common_length = min(len(shorter), len(longer))
        return None if is_concurrent or shorter[:common_length] == longer[:common_length] else "value"
    is_suffix = a.is_complete and b.is_complete and longer.endswith(shorter)
    return "length" if a.is_line or is_suffix else "value"


def _compare_unpaired(
    artifacts: tuple[Artifact | None, Artifact | None], only_a: list[Field], only_b: list[Field], is_cut: bool
) -> Iterator[FieldDifference]:
    """A message with no value that only one run has, such as a remark about a cache, is no result."""
    artifact = next(filter(None, artifacts))
    lines_b = {field.site: field for field in reversed(only_b) if field.is_line}
    reworded_sites = set()
    for field in only_a:
        counterpart = lines_b.get(field.site) if field.is_line else None
        if counterpart and field.site not in reworded_sites and not (is_cut and artifact.is_concurrent):
            reworded_sites.add(field.site)
            # The lines of a log file come from many source lines.
            aspect: Aspect = "presence" if artifact.kind == "file" and artifact.is_log else "text"
            yield FieldDifference(aspect, field.label, artifacts, (field, counterpart))
    if is_cut:
        return
    for side, fields in enumerate((only_a, only_b)):
        own = artifacts[side]
        keys_with_values = {f.line_key for f in own.fields if not f.is_line} if own else set()
        for field in fields:
            is_remark = artifact.is_log and field.is_line and field.key not in keys_with_values
            is_reworded = field.is_line and field.site in reworded_sites
            if not (is_reworded or (is_remark and not (only_a and only_b))):
                yield FieldDifference(
                    "presence", field.label, artifacts, (None, field) if side else (field, None)
                )
