"""Decides whether a differing field is a result, noise, or undecided."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from samebits.artifacts.exclusions import Exclusions
from samebits.artifacts.labels import split_words
from samebits.diagnosis.artifacts.differences import FieldDifference, FieldKey
from samebits.recording.events import Site

Status = Literal["result", "undecided", "unpaired", "timer", "noise"]
"""timer: noise by its name, unless an experiment shows that it follows a random source.
unpaired: only one of two different programs has it."""

_BOOLEANS = frozenset({"true", "false"})


@dataclass
class MatchPolicy:
    exclusions: Exclusions = field(default_factory=Exclusions)
    tests_noise: bool = False
    """Whether experiments follow. Then a field is a result until one has shown it to be noise."""
    noise_keys: set[FieldKey] = field(default_factory=set)
    result_keys: set[FieldKey] = field(default_factory=set)
    """Fields that an experiment has shown not to be noise, whatever their names suggest."""
    timing_sites: set[Site | None] = field(default_factory=set)
    """Lines whose saved tensors an experiment has shown to be timings."""
    setting_words: frozenset[str] = frozenset()
    """The names and values of the settings and arguments in which two sides differ."""
    pairs_only: bool = False
    """Whether the sides are two programs, so that only what both print or write is compared."""

    def get_status(self, difference: FieldDifference) -> Status:
        if self._is_excluded(difference) or difference.key in self.noise_keys:
            return "noise"
        if difference.key in self.result_keys:
            return "result"
        aspect, artifact = difference.aspect, difference.artifact
        if difference.label == "run-specific" or self._echoes_setting(difference):
            return "noise"
        if difference.label == "timer":
            return "timer"
        if self.pairs_only and not _has_equal_counts(difference):
            return "unpaired"
        if self.tests_noise and aspect != "unreadable":
            return "result"
        if aspect == "unreadable" or (aspect == "presence" and not artifact.is_attributed):
            return "undecided"
        is_wordy = difference.field and difference.field.name == "text" and not all(difference.fields)
        if artifact.is_log and aspect == "presence" and is_wordy:
            return "noise"  # Each side announces its own configuration.
        is_message = artifact.is_log and aspect in ("presence", "order") and difference.field
        return "undecided" if is_message or difference.label in ("measurement", "name") else "result"

    def _is_excluded(self, difference: FieldDifference) -> bool:
        exclusions, artifact = self.exclusions, difference.artifact
        return (
            difference.site in exclusions.sites
            or (artifact.kind == "file" and exclusions.matches_file(artifact.name))
            or bool(difference.field and exclusions.matches_field(difference.field.name))
        )

    def _echoes_setting(self, difference: FieldDifference) -> bool:
        """Whether the field is named like a setting in which the sides differ, and holds its values."""
        a, b = difference.fields
        if not (a and b and self.setting_words.intersection(split_words(a.name))):
            return False
        values = {text.strip("'\"").lower() for text in (*a.get_texts(), *b.get_texts())}
        # A side that leaves the setting at its default has a value that no option names.
        is_single = a.count == b.count == 1 and all(value.isdigit() for value in values)
        known_values = values & (self.setting_words | _BOOLEANS)
        return (
            a.is_complete and b.is_complete and bool(known_values) and (is_single or known_values == values)
        )


def get_setting_words(names: Iterable[str], values: Iterable[str]) -> frozenset[str]:
    """Returns the value of `MatchPolicy.setting_words` for the settings that two sides differ in."""
    return frozenset({*(word for name in names for word in split_words(name)), *map(str.lower, values)})


def _has_equal_counts(difference: FieldDifference) -> bool:
    a, b = difference.fields
    return bool(a and b and a.key == b.key and a.count == b.count) or difference.aspect == "unreadable"
