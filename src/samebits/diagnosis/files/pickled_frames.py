"""Splits the blocks of a pickled pandas DataFrame into named columns."""

from itertools import pairwise
from typing import Any

import numpy as np

from samebits.diagnosis.files.contents import COLUMN_NAMES, deduplicate_names
from samebits.diagnosis.files.pickled_arrays import build_array
from samebits.diagnosis.files.pickles import Record, TextColumn

FRAME_KINDS = "pandas.DataFrame", "pandas.core.frame.DataFrame"
_OFFSET_DTYPES = {"string": "<i4", "large_string": "<i8"}


def split_frame(frame: Record) -> list[tuple[str, Any]] | None:
    """None for a layout that pandas before 1.3 wrote."""
    state = dict(frame.state.items)
    if not ("_mgr" in state and state["_mgr"].args):
        return None
    blocks, (column_index, row_index) = state["_mgr"].args[:2]
    columns: dict[int, Any] = {}
    for block in blocks:
        values, placement = block.args[:2]
        indexes = build_array(placement)
        if indexes is None:
            start, stop, step = placement.args
            indexes = range(start, -1 if stop is None else stop, step)
        columns.update(zip(indexes, _split_block(values, len(indexes)), strict=True))
    labels = _read_labels(column_index, len(columns))
    names = labels or [f"column {index + 1}" for index in range(len(columns))]
    return [
        (COLUMN_NAMES, TextColumn(labels) if labels else column_index),
        ("(index)", row_index),
        ("(attrs)", state.get("attrs")),
        *((name, columns[index]) for index, name in enumerate(deduplicate_names(names))),
    ]


def _split_block(values: Record, column_count: int) -> list[Any]:
    if (array := build_array(values)) is not None:
        return list(array.reshape(column_count, array.size // column_count))
    if values.kind.endswith("__pyx_unpickle_NDArrayBacked") and isinstance(values.state, tuple):
        # Datetimes and time deltas, of which one block can hold several columns.
        array = next((part for part in map(build_array, values.state) if part is not None), None)
        if array is not None and array.ndim == 2:
            return list(array)
    return [values] * column_count


def _read_labels(index: Record, column_count: int) -> list[str] | None:
    fields = dict(index.args[1].items)
    if "start" in fields:
        return [str(fields["start"] + position * fields["step"]) for position in range(column_count)]
    if "levels" in fields:
        levels = [_read_labels(level, column_count) or [] for level in fields["levels"]]
        codes = [build_array(code) for code in fields["codes"]]
        if not all(levels) or any(code is None or code.min(initial=0) < 0 for code in codes):
            return None
        rows = zip(*codes, strict=True)
        return [".".join(level[code] for level, code in zip(levels, row, strict=True)) for row in rows]
    data = fields.get("data")
    if not isinstance(data, Record):
        return None
    if data.kind.endswith("__pyx_unpickle_NDArrayBacked") and "StringArray" in data.args[0].name:
        data = data.state[1]
    labels = read_arrow_strings(data) if (array := build_array(data)) is None else array.tolist()
    return (
        list(map(str, labels)) if labels and all(isinstance(x, str | int | float) for x in labels) else None
    )


def read_arrow_strings(record: Record) -> list[str | None] | None:
    """Decodes an ArrowStringArray, whose buffers can hold unused bytes. None for any other record."""
    if "ArrowStringArray" not in record.kind or not isinstance(record.state, Record):
        return None
    state = dict(record.state.items)
    array = state.get("_pa_array", state.get("_data"))
    if not (isinstance(array, Record) and array.kind == "pyarrow.lib._restore_array"):
        return None
    arrow_type, length, _, start, buffers = array.args[0][:5]
    if arrow_type.args[0] not in _OFFSET_DTYPES:
        return None
    validity, offsets, text = (bytes(buffer.args[0]) if buffer else b"" for buffer in buffers)
    bounds = np.frombuffer(offsets, _OFFSET_DTYPES[arrow_type.args[0]])[start : start + length + 1].tolist()
    is_valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[start:]
    return [
        text[begin:end].decode() if not validity or is_valid[index] else None
        for index, (begin, end) in enumerate(pairwise(bounds))
    ]
