"""Measures the difference between two scalars, or between two text columns."""

import math
import re
from itertools import islice

import numpy as np

from samebits.diagnosis.files.buffers import spool_blocks
from samebits.diagnosis.files.columns import Column, Field
from samebits.diagnosis.files.contents import CHUNK_CELL_COUNT, from_numpy
from samebits.diagnosis.files.stored_paths import find_relocation
from samebits.diagnosis.tensors.arrays import Array
from samebits.diagnosis.tensors.gaps import Tolerance, measure
from samebits.report.result import Gap

_EXCERPT_LENGTH = 40
# An integer of more than 15 digits is not exact as a float.
_NUMBER = re.compile(r"\s*[-+]?(\d{1,15}|(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d+)?|nan|inf)\s*", re.IGNORECASE)


def describe_mismatch(a: str, b: str) -> str:
    """Shows both texts around their first difference."""
    index = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    start = max(0, index - _EXCERPT_LENGTH // 2) if max(len(a), len(b)) > _EXCERPT_LENGTH else 0
    end = start + _EXCERPT_LENGTH
    return " against ".join(
        "..." * bool(start) + text[start:end] + "..." * (len(text) > end) or "(empty)" for text in (a, b)
    )


def compare_scalars(name: str, a: Field, b: Field, tolerance: Tolerance | None) -> Gap | None:
    texts = [
        "a tensor" if isinstance(x, Array) else "a list" if isinstance(x, Column) else str(x) for x in (a, b)
    ]
    if texts[0] == texts[1] and type(a) is type(b):
        return None
    gap = Gap(name=name, outside=1, mismatch=describe_mismatch(*texts))
    if isinstance(a, float) and isinstance(b, float):
        measured = measure(name, from_numpy(np.array(a)), from_numpy(np.array(b)), tolerance)
        assert measured
        gap.outside, gap.largest = measured.outside, measured.largest
        gap.relative_error = measured.relative_error
    return gap


def compare_columns(name: str, a: Column, b: Column, tolerance: Tolerance | None) -> Gap | None:
    """Compares cells as text. If only numbers differ, the gap has their distance and `tolerance` applies."""
    if a.length != b.length:
        return Gap(name=name, outside=1, mismatch=f"{a.length:,} against {b.length:,} rows")
    differing_count, first_mismatch, text_mismatch = 0, None, None
    for row_number, (x, y) in enumerate(zip(a.read_cells(), b.read_cells(), strict=True), 1):
        if x != y:
            differing_count += 1
            first_mismatch = first_mismatch or f"row {row_number:,}: {describe_mismatch(x, y)}"
            if not (text_mismatch or (_NUMBER.fullmatch(x) and _NUMBER.fullmatch(y))):
                text_mismatch = f"row {row_number:,}: {describe_mismatch(x, y)}"
    if not differing_count:
        return None
    if not text_mismatch and (gap := measure(name, _parse_numbers(a), _parse_numbers(b), tolerance)):
        gap.ulps = None  # The precision in which the numbers were computed is unknown.
        return gap
    # Equal numbers in another notation, such as 1 and 1.0, are within every tolerance.
    outside_count = differing_count if text_mismatch or tolerance is None else 0
    mismatch = text_mismatch or first_mismatch
    return Gap(name=name, size=a.length, differing=differing_count, outside=outside_count, mismatch=mismatch)


def is_relocated(a: Column, b: Column) -> bool:
    """True if one substitution of a directory explains all differences. Reordered paths are a result."""
    if a.length != b.length:
        return False
    relocation = None
    for x, y in zip(a.read_cells(), b.read_cells(), strict=True):
        if x != y:
            current = find_relocation(x, y)
            if current is None or relocation not in (None, current):
                return False
            relocation = current
    if relocation is None:
        return False
    # An unchanged path in either directory shows that both exist on one side.
    prefixes = tuple(f"{directory}/" for directory in relocation)
    return not any(
        x == y and x.startswith(prefixes) for x, y in zip(a.read_cells(), b.read_cells(), strict=True)
    )


def _parse_numbers(column: Column) -> Array:
    """A cell that is not a number becomes NaN."""
    numbers = (float(cell) if _NUMBER.fullmatch(cell) else math.nan for cell in column.read_cells())
    blocks = iter(lambda: np.fromiter(islice(numbers, CHUNK_CELL_COUNT), np.float64).tobytes(), b"")
    return from_numpy(spool_blocks(blocks).view(np.float64))
