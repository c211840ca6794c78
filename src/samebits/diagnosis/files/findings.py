"""Collects what was compared, and words the verdict."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from samebits.diagnosis.tensors.gaps import Tolerance
from samebits.report.result import Gap, Picture, Result, inconclusive
from samebits.report.wording import count

Drawer = Callable[[], tuple[float, Picture] | None]

_PICTURES = 4
_VALUES_IN_NOTE = 6
_VALUE = "other value"
_NOUNS = "image", "frame", "tensor", "column", _VALUE, "text file", "binary file", "file"


class _Difference(NamedTuple):
    noun: str
    gap: Gap
    drawer: Drawer | None

    def rank(self) -> tuple[bool, bool, bool, float]:
        """What fails the tolerance first. Then structure before values, and large before small."""
        error = math.inf if self.gap.relative_error is None else self.gap.relative_error
        return not self.gap.outside, not self.gap.mismatch, self.noun == _VALUE, -error


@dataclass
class Findings:
    compared: Counter[str] = field(default_factory=Counter)
    differences: list[_Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    stored_paths: list[str] = field(default_factory=list)
    """The names of the fields that differ only in a stored path."""
    read_errors: list[str] = field(default_factory=list)
    noisy_files: list[str] = field(default_factory=list)
    """Those that differ only in time stamps, timings and generated names."""
    undecided: list[str] = field(default_factory=list)
    """The fields that differ, and may be timings."""

    @property
    def may_be_noise(self) -> bool:
        """Whether something differs, and all of that is text, a column or a single value."""
        nouns = {difference.noun for difference in self.differences if difference.gap.outside}
        return bool(nouns) and nouns <= {"column", _VALUE, "text file"}

    def add(self, noun: str, gap: Gap | None, drawer: Drawer | None = None) -> None:
        self.compared[noun] += 1
        if gap:
            self.differences.append(_Difference(noun, gap, drawer if gap.differing else None))

    def add_unpaired(self, noun: str, name: str, *, in_a: bool) -> None:
        self.add(noun, Gap(name=name, outside=1, mismatch=f"only in {'A' if in_a else 'B'}"))

    def merge(self, other: "Findings") -> None:
        self.compared += other.compared
        self.differences += other.differences
        self.stored_paths += other.stored_paths
        self.read_errors += other.read_errors
        self.noisy_files += other.noisy_files
        self.undecided += other.undecided
        self.notes += [note for note in other.notes if note not in self.notes]

    def result(self, sides: tuple[str, str], tolerance: Tolerance | None) -> Result:
        ranked = sorted(self.differences, key=_Difference.rank)
        result = self._verdict(tolerance)
        result.complete, result.sides = not self.read_errors, sides
        result.gaps, result.notes = [difference.gap for difference in ranked], list(self.notes)
        for _, gap, drawer in [difference for difference in ranked if difference.drawer][:_PICTURES]:
            if drawer and (drawn := drawer()):
                gap.psnr, picture = drawn
                result.pictures.append(picture)
        # A terminal shows only the first gaps.
        if values := [f"{gap.name} ({gap.mismatch})" for noun, gap, _ in ranked if noun == _VALUE]:
            label = "Other values" if self.compared["tensor"] else "Values"
            result.notes.append(f"{label} that differ: {_join_first(values)}.")
        if self.stored_paths:
            result.notes.append(f"Stored paths differ, and do not count: {_join_first(self.stored_paths)}.")
        if self.noisy_files:
            result.notes.append(f"Only times, rates and names differ in {_join_first(self.noisy_files)}.")
        result.notes += [f"Not compared: {error}" for error in self.read_errors]
        return result

    def _verdict(self, tolerance: Tolerance | None) -> Result:
        allowed = tolerance and f"the tolerance (rtol {tolerance.rtol:g}, atol {tolerance.atol:g})"
        if beyond := [difference for difference in self.differences if difference.gap.outside]:
            how = f" beyond {allowed}" if allowed else ""
            return Result(verdict="differs", summary=f"They differ{how} in {self._share(beyond)}.")
        if self.read_errors:
            matched = f" No difference was found in {self._count_all()}." if self.compared else ""
            return inconclusive(f"{count(len(self.read_errors), 'file')} could not be read.{matched}")
        if self.undecided:
            return inconclusive(
                f"Only the {_join_first(self.undecided)} differs, and nothing shows whether that is noise. "
                "If it is no result, exclude it with --ignore-pattern or --ignore-file."
            )
        if not (self.compared or self.stored_paths):
            return inconclusive("Neither side holds anything to compare.")
        if self.differences:
            summary = f"Same within {allowed}. The bits differ in {self._share(self.differences)}."
            return Result(verdict="same", summary=summary)
        if not self.stored_paths:
            exception = ", apart from noise" if self.noisy_files else ""
            return Result(verdict="same", summary=f"Same bits in {self._count_all()}{exception}.")
        weights = "Equal weights. " if self.compared["tensor"] else ""
        matched = f"Same bits in {self._count_all()}. " if self.compared else ""
        return Result(verdict="same", summary=f"{weights}{matched}Only stored paths differ.")

    def _count_all(self) -> str:
        return " and ".join(
            count(self.compared[noun], self._label(noun)) for noun in _NOUNS if self.compared[noun]
        )

    def _label(self, noun: str) -> str:
        return "value" if noun == _VALUE and not self.compared["tensor"] else noun

    def _share(self, differences: list[_Difference]) -> str:
        numbers = Counter(difference.noun for difference in differences)
        return " and ".join(
            # Of files, only those that could not be paired are counted.
            count(numbers[noun], "unmatched file")
            if noun == "file"
            else f"{numbers[noun]:,} of {count(self.compared[noun], self._label(noun))}"
            for noun in _NOUNS
            if numbers[noun]
        )


def _join_first(items: list[str]) -> str:
    more = f" and {len(items) - _VALUES_IN_NOTE:,} more" if len(items) > _VALUES_IN_NOTE else ""
    return ", ".join(items[:_VALUES_IN_NOTE]) + more
