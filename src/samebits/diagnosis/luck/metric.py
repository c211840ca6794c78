"""Finds the one number that a run is judged by: in its marks, its output or a file that it wrote."""

import glob
import json
import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from samebits.diagnosis.luck.csv_metrics import CsvFile
from samebits.diagnosis.luck.readings import NoValue, Reading, format_names, parse_number
from samebits.diagnosis.luck.text_metrics import read_pattern
from samebits.diagnosis.tensors.arrays import from_bytes
from samebits.errors import SamebitsError
from samebits.launch.changes import Undone
from samebits.launch.trial import Trial
from samebits.probe.arrays import leaves
from samebits.recording.events import Part
from samebits.report.printable import ESCAPE_CODES

_CSV_SUFFIXES = (".csv", ".tsv")
_CHECKPOINT = re.compile(r"(.*/checkpoint-)(\d+)/[^/]+")


@dataclass(frozen=True)
class Metric:
    name: str | None
    pattern: str | None = None
    file: str | None = None

    def __post_init__(self) -> None:
        if not (self.name or self.pattern):
            raise SamebitsError(
                "name the metric: --metric NAME for a samebits.mark, --pattern REGEX for a printed number, "
                "or --file PATH --metric KEY for one in a JSON or CSV file."
            )
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise SamebitsError(f"cannot read --pattern: {error}") from None

    def __str__(self) -> str:
        return self.name or "the metric"

    @property
    def paths(self) -> list[str]:
        """The file, if its name is known before the run."""
        return [os.path.realpath(self.file)] if self.file and "*" not in self.file else []

    def read(self, trial: Trial, written: Undone) -> Reading:
        """The last one that the run gave. It may be NaN."""
        if self.file:
            path = self._find_written_path(written)
            old_text = _text(Path(path)) if os.path.isfile(path) else ""
            reading = self.read_file(path, _text(written.files[path]), old_text)
        elif self.pattern:
            readings = (
                read_pattern(self.pattern, _text(trial.folder / name)) for name in ("stdout", "stderr")
            )
            reading = next(filter(None, readings), None)
        else:
            reading = self._select_key(_marks(trial), "it marked")
        if reading is None:
            raise NoValue(f"--pattern finds no number in {self.file or 'its output'}")
        return reading

    def read_file(self, path: str, text: str, old_text: str = "") -> Reading | None:
        """If the run appended to `old_text`, only the appended part counts."""
        old_length = len(old_text) if text.startswith(old_text) and text[len(old_text) :].strip() else 0
        if path.lower().endswith(_CSV_SUFFIXES):
            table = CsvFile(self.file or path, text, old_length)
            return table.read_pattern(self.pattern) if self.pattern else table.read_column(self.name or "")
        if self.pattern:
            return read_pattern(self.pattern, text[old_length:])
        return self._select_key(_json_values(text[old_length:]), f"{self.file} has")

    def _select_key(self, found: dict[str, Any], holder: str) -> Reading:
        """A list is a history, whose last entry with the key counts. `log_history` is the Trainer's."""
        name = re.escape(self.name or "")
        for key_pattern in (rf"(\d+\.)?{name}(\.\d+)?", rf"log_history\.\d+\.{name}"):
            if values := [value for key, value in found.items() if re.fullmatch(key_pattern, key)]:
                return Reading(parse_number(values[-1]))
        keys = sorted(found, key=lambda key: not key.startswith("log_history."))
        others = dict.fromkeys(re.sub(r"^(log_history\.)?\d+\.|\.\d+$", "", key) for key in keys)
        hint = f", only {format_names(others)}" if others else ""
        raise NoValue(f"{holder} no {self.name!r}{hint}")

    def _find_written_path(self, written: Undone) -> str:
        """The match that was written last or, among its sibling checkpoints, that of the highest step."""
        # Only `*` is a wildcard: the project's own directory may be called `run [1]`.
        pattern = glob.escape(os.path.realpath(self.file or "")).replace("[*]", "*")
        paths = [path for path, kept in written.files.items() if fnmatch(path, pattern) and kept.is_file()]
        if not paths:
            raise NoValue(f"it did not write {self.file}")
        latest = max(paths, key=lambda path: (written.files[path].stat().st_mtime_ns, len(path), path))
        if checkpoint := _CHECKPOINT.fullmatch(latest):
            siblings = [
                match for match in map(_CHECKPOINT.fullmatch, paths) if match and match[1] == checkpoint[1]
            ]
            return max(siblings, key=lambda match: (int(match[2]), match[0] == latest))[0]
        return latest


def _text(path: Path) -> str:
    data = path.read_bytes()
    text = data.decode(json.detect_encoding(data), errors="replace")  # It knows BOMs and UTF-16.
    return ESCAPE_CODES.sub("", re.sub(r"\r\n?", "\n", text))


def _json_values(text: str) -> dict[str, Any]:
    """By dotted path, from one document or from one on each line."""
    try:
        return dict(leaves(json.loads(text)))
    except ValueError:
        found: dict[str, Any] = {}
    for line in text.splitlines():
        with suppress(ValueError):
            found |= leaves(json.loads(line))
    if not found:
        raise NoValue("the file is not JSON, and its name does not end in .csv or .tsv. Add --pattern")
    return found


def _marks(trial: Trial) -> dict[str, Any]:
    """Where several processes mark one name, the first by role counts, such as rank 0."""
    found: dict[str, Any] = {}
    for process in reversed(trial.recording.processes.values()):
        latest = {outcome.name: outcome.parts for outcome in process.outcomes if outcome.kind == "mark"}
        for name, parts in latest.items():
            found |= {f"{name}.{part.name}" if part.name else name: scalar_of(part) for part in parts}
    return found


def scalar_of(part: Part) -> float | str | None:
    if part.dtype == "text":  # Integers too.
        return part.whole.decode(errors="replace") if part.whole else None
    array = from_bytes(part.sample, part.dtype) if math.prod(part.shape) == 1 else None
    return array.numbers().item() if array and array.stored.size else None
