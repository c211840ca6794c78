"""The report as JSON."""

import json
import math
import sys
from typing import Any

import msgspec

from samebits.notebook.names import file_and_cell
from samebits.report.lint import LintReport
from samebits.report.result import EnvironmentReport, Result


def as_json(report: Result | EnvironmentReport | LintReport) -> str:
    fields = msgspec.to_builtins(report)
    fields.pop("pictures", None)
    # The standard encoder, because it escapes the bytes of a path that are not text.
    return json.dumps(_finite(_with_cells(fields)), indent=2) + "\n"


def _with_cells(value: Any) -> Any:
    """A place in a notebook gets the notebook as its `file`, and a `cell`."""
    if isinstance(value, list | tuple):
        return [_with_cells(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("file"), str) and "line" in value:
        file, cell = file_and_cell(value["file"])
        return value | {"file": file, "cell": cell} if cell else value
    return {key: _with_cells(item) for key, item in value.items()}


def _finite(value: Any) -> Any:
    """JSON has no infinity, and null would read as "not measured"."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return -sys.float_info.max if value < 0 else sys.float_info.max
    return value
