"""Builds NumPy arrays from the records of a pickle."""

import math
from typing import Any

import numpy as np

from samebits.diagnosis.files.buffers import Stream, cut, dense
from samebits.diagnosis.files.pickles import BYTES_TYPES, Record, unpickle

JOBLIB_WRAPPER = "joblib.numpy_pickle.NumpyArrayWrapper"
_RECONSTRUCT = "numpy.core.multiarray._reconstruct"
_FROM_BUFFER = "numpy.core.numeric._frombuffer"
SCALAR = "numpy.core.multiarray.scalar"
ARRAY_KINDS = _RECONSTRUCT, _FROM_BUFFER, SCALAR, JOBLIB_WRAPPER


def build_array(record: Any) -> Any:
    """Returns an ndarray, in which objects remain records, or None for an unknown layout."""
    if not isinstance(record, Record) or record.kind not in ARRAY_KINDS:
        return None
    shape: Any
    order: Any = "C"
    axes = None
    if record.kind == JOBLIB_WRAPPER:
        return record.elements[0]
    if record.kind == SCALAR:
        (dtype_record, data), shape = record.args, ()
    elif record.kind == _FROM_BUFFER:
        data, dtype_record, shape, order, axes = (*record.args, None)[:5]
    else:
        shape, dtype_record, is_fortran, data = record.state[-4:]
        order = "F" if is_fortran else "C"
    dtype = build_dtype(dtype_record)
    if dtype is None or not dtype.itemsize:
        return None
    if isinstance(data, list):
        return np.fromiter(data, object, len(data)).reshape(shape)
    if dtype.hasobject or not isinstance(data, BYTES_TYPES):
        return None
    values = dense(np.frombuffer(data, np.uint8), dtype, shape, order == "F")
    return values if axes is None else values.transpose(axes)


def build_dtype(record: Record) -> np.dtype[Any] | None:
    """None for a dtype that NumPy does not define."""
    if record.kind != "numpy.dtype" or not isinstance(code := record.args[0], str):
        return None
    _, byte_order, subarray, names, fields, item_size = record.state[:6]
    if subarray:
        base = build_dtype(subarray[0])
        return None if base is None else np.dtype((base, subarray[1]))
    if names:
        layouts = [dict(fields.items)[name] for name in names]
        formats = [build_dtype(layout[0]) for layout in layouts]
        if any(field_dtype is None for field_dtype in formats):
            return None
        offsets = [layout[1] for layout in layouts]
        layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": item_size}
        structured: np.dtype[Any] = np.dtype(layout)
        return structured
    if code[0] in "Mm":
        unit, multiple = record.state[8][1][:2]
        code += f"[{multiple}{unit.decode()}]"
    return np.dtype(object if code[0] == "O" else byte_order + code)


def read_joblib_array(wrapper: Record, stream: Stream) -> None:
    """Reads the data that joblib writes after `wrapper`, and stores the array as its only element."""
    if wrapper.kind != JOBLIB_WRAPPER:
        return
    state = dict(wrapper.state.items)
    dtype = build_dtype(state["dtype"])
    if dtype is None and state["dtype"].kind == "numpy.dtype":  # From ml_dtypes: only its size is known.
        dtype = np.dtype(f"V{state['dtype'].state[5]}")
    if dtype is None or dtype.hasobject:
        record = unpickle(stream)
        values = build_array(record)
        wrapper.elements = [values] if values is not None else [None, record]
        return
    if state.get("numpy_array_alignment_bytes") is not None:
        stream.read(stream.read(1)[0])
    data = cut(stream.buffer, stream.tell(), math.prod(state["shape"]) * dtype.itemsize)
    stream.seek(len(data), 1)
    wrapper.elements = [dense(data, dtype, state["shape"], state["order"] == "F")]
