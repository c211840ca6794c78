"""Reads what runs are compared with: a published number, or the JSON report of a `spread` elsewhere."""

import math
import os
from contextlib import suppress
from pathlib import Path

from samebits.diagnosis.luck.judgement import Published, judge
from samebits.diagnosis.luck.readings import NoValue, parse_number
from samebits.errors import SamebitsError
from samebits.recording.manifest import load_versioned
from samebits.report.luck import Sample, Spread


def read_against(given: str, mean_of: int) -> Published | Sample:
    with suppress(NoValue):
        if math.isfinite(value := parse_number(given)):
            return Published(value, mean_of, is_percent="%" in given)
    if not os.path.exists(given):
        raise SamebitsError(f"--against takes a number or the --json report of a spread, not {given!r}")
    return _load(Path(given))


def diff_spreads(a: Path, b: Path, margin: float | None) -> Spread:
    return judge([_load(a), _load(b)], None, margin)


def _load(path: Path) -> Sample:
    samples = load_versioned(path, Spread, "report of samebits spread").samples
    if len(samples) != 1:
        raise SamebitsError(f"{path} holds {len(samples)} sides. Bring the report of a spread of one side.")
    if not all(map(math.isfinite, samples[0].values.values())):
        raise SamebitsError(f"{path} is damaged: it has a value that is not finite")
    samples[0].label = str(path)
    return samples[0]
