"""`samebits diff`: tells what it was given, and hands it to the comparison for that kind."""

import json
import math
from pathlib import Path

from samebits.artifacts.exclusions import Exclusions
from samebits.diagnosis.tensors.gaps import Tolerance
from samebits.errors import SamebitsError
from samebits.recording.manifest import FILE_NAME, host_folders
from samebits.report.result import Result

_MAX_REPORT_BYTES = 10 << 20


def diff(
    a: Path, b: Path, rtol: float | None, atol: float | None, exclusions: Exclusions | None = None
) -> Result:
    tolerance = None if rtol is None and atol is None else Tolerance(rtol or 0.0, atol or 0.0)
    if tolerance and not all(map(math.isfinite, tolerance)):
        raise SamebitsError("--rtol and --atol take finite numbers")
    kinds = _kind_of(a), _kind_of(b)
    if "other" in kinds and kinds[0] != kinds[1]:
        side = kinds.index("other")
        raise SamebitsError(f"{(b, a)[side]} is {kinds[1 - side]}, and {(a, b)[side]} is not")
    # Each imports only what it needs: comparing two checkpoints takes about as long as importing everything.
    if kinds[0] == "other":
        from samebits.diagnosis.files.comparison import diff_files

        return diff_files(a, b, tolerance, exclusions)
    if kinds[0] == "the report of a spread":
        from samebits.diagnosis.luck.exchange import diff_spreads

        return diff_spreads(a, b, margin=atol)
    from samebits.diagnosis import apart

    result = (
        apart.diff_recordings(a, b, tolerance, exclusions)
        if kinds == ("a recording",) * 2
        else apart.diff_environments(a, b)
    )
    result.sides = str(a), str(b)
    return result


def _kind_of(path: Path) -> str:
    if not path.exists():
        raise SamebitsError(f"there is no {path}")
    if not path.is_dir():
        return _detect_json_kind(path) if path.suffix.lower() == ".json" else "other"
    # Other tools write a manifest.json too.
    is_recording = any(path.glob("*.events")) or any(
        any(directory.glob("*.events")) or _detect_json_kind(directory / FILE_NAME) != "other"
        for directory in host_folders(path)
    )
    return "a recording" if is_recording else "other"


def _detect_json_kind(path: Path) -> str:
    """Returns "other" for a JSON file that samebits did not write, and for one that cannot be parsed."""
    try:
        is_candidate = path.is_file() and path.stat().st_size <= _MAX_REPORT_BYTES
        document = json.loads(path.read_bytes()) if is_candidate else None
    except (OSError, ValueError, RecursionError):
        return "other"
    match document:
        case {"format": int(), "verdict": _, "samples": [_, *_]}:
            return "the report of a spread"
        case {"format": int(), "environment": {"hardware": _, "variables": _}}:
            return "an env file"
    return "other"
