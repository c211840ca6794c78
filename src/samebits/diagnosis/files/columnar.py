"""Reads Parquet and Arrow (Feather) files by column, with pyarrow or else with Polars."""

import io
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from samebits.diagnosis.files.buffers import open_binary, read_digest
from samebits.diagnosis.files.contents import (
    CHUNK_CELL_COUNT,
    COLUMN_NAMES,
    Entries,
    Source,
    deduplicate_names,
    from_numpy,
)
from samebits.diagnosis.files.nested_values import split_column

PARQUET_SIGNATURE, ARROW_SIGNATURE = b"PAR1", b"ARROW1"
_LIBRARY_METADATA = b"pandas", b"huggingface", b"ARROW:schema"
_MIN_BATCH_ROW_COUNT = 1024


def read_columnar(source: Source) -> Entries:
    if find_spec("pyarrow"):
        return _read_with_pyarrow(source)
    return _read_with_polars(source) if find_spec("polars") else read_digest(source)


def _has_signature(source: Source, signature: bytes) -> bool:
    return source.data[: len(signature)].tobytes() == signature


def _get_batch_row_count(column_count: int) -> int:
    return max(_MIN_BATCH_ROW_COUNT, CHUNK_CELL_COUNT // max(1, column_count))


def _read_with_pyarrow(source: Source) -> Entries:
    import pyarrow as pa
    import pyarrow.parquet

    if _has_signature(source, PARQUET_SIGNATURE):
        file = pyarrow.parquet.ParquetFile(open_binary(source.data), pre_buffer=False)
        schema = file.schema_arrow
        batches = file.iter_batches(_get_batch_row_count(len(schema)), use_threads=False)
    elif _has_signature(source, ARROW_SIGNATURE):
        file = pa.ipc.open_file(pa.py_buffer(source.data))
        schema, batches = file.schema, map(file.get_batch, range(file.num_record_batches))
    else:
        batches = pa.ipc.open_stream(pa.py_buffer(source.data))
        schema = batches.schema
    yield COLUMN_NAMES, schema.names
    for key, value in (schema.metadata or {}).items():
        if key not in _LIBRARY_METADATA:
            yield f"(metadata).{key.decode(errors='backslashreplace')}", repr(value).removeprefix("b")
    names, row_count, step = deduplicate_names(schema.names), 0, _get_batch_row_count(len(schema))
    for batch in (whole.slice(start, step) for whole in batches for start in range(0, len(whole), step)):
        for name, column in zip(names, batch.columns, strict=True):
            if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
                nulls = column.is_null().to_numpy(zero_copy_only=False)
                yield from _read_numbers(name, column.drop_null().to_numpy(), nulls, row_count)
            else:
                is_time = pa.types.is_timestamp(column.type)  # `datetime` has no nanoseconds.
                yield from split_column(name, (column.cast(pa.string()) if is_time else column).to_pylist())
        row_count += len(batch)


def _read_with_polars(source: Source) -> Entries:
    import polars as pl

    file = io.BytesIO(source.data.data)
    if _has_signature(source, PARQUET_SIGNATURE):
        frame = pl.scan_parquet(file)
    else:
        frame = (
            pl.scan_ipc(file) if _has_signature(source, ARROW_SIGNATURE) else pl.read_ipc_stream(file).lazy()
        )
    names, row_count = frame.collect_schema().names(), 0
    yield COLUMN_NAMES, names
    # Each slice decodes whole row groups, so slices are large.
    while len(batch := frame.slice(row_count, 16 * _get_batch_row_count(len(names))).collect()):
        for column in batch:
            if column.dtype.is_float() or column.dtype.is_integer():
                nulls = column.is_null().to_numpy()
                yield from _read_numbers(column.name, column.drop_nulls().to_numpy(), nulls, row_count)
            elif column.dtype.is_temporal():
                yield from split_column(column.name, column.dt.to_string().to_list())
            else:
                yield from split_column(column.name, column.to_list())
        row_count += len(batch)


def _read_numbers(name: str, numbers: NDArray[Any], nulls: NDArray[np.bool_], first_row: int) -> Entries:
    """`numbers` omits the rows that `nulls` marks. Those become 0, and a second entry lists their indexes."""
    values = np.zeros(len(nulls), numbers.dtype)
    values[~nulls] = numbers
    yield name, from_numpy(values)
    if nulls.any():
        yield f"{name} (null rows)", [f"row {index}" for index in np.flatnonzero(nulls) + first_row + 1]
