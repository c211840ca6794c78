"""Reads a TensorBoard event file by tag. Wall times and the records that describe the writer do not count.

The field numbers are those of event.proto, summary.proto and tensor.proto in TensorBoard.
"""

import json
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from samebits.diagnosis.files.buffers import Buffer, cut, describe_bytes
from samebits.diagnosis.files.contents import CHUNK_CELL_COUNT, Entries, Source
from samebits.diagnosis.files.nested_values import split_column
from samebits.diagnosis.files.protobuf import decode_message

_RECORD_HEADER = struct.Struct("<Q4x")
_CHECKSUM_BYTES = 4
_EVENT_STEP, _EVENT_GRAPH, _EVENT_SUMMARY = 2, 4, 5
_VALUE_TAG, _VALUE_SCALAR, _VALUE_TENSOR, _VALUE_METADATA = 1, 2, 8, 9
_TENSOR_DTYPE, _TENSOR_CONTENT, _TENSOR_STRINGS = 1, 4, 8
_FLOAT_TENSORS = {1: ("<f4", 5), 2: ("<f8", 6)}
"""From a DataType to its NumPy dtype and the field with its values."""


def read_events(source: Source) -> Entries:
    columns: dict[str, list[Any]] = defaultdict(list)
    for index, record in enumerate(_read_records(source.data), 1):
        for name, value in _read_event(decode_message(record)):
            columns[name].append(value)
        if index % (CHUNK_CELL_COUNT // 16) == 0:
            yield from _flush_columns(columns)
    yield from _flush_columns(columns)


def _flush_columns(columns: dict[str, list[Any]]) -> Entries:
    for name, values in columns.items():
        yield from split_column(name, values)
    columns.clear()


def _read_records(data: Buffer) -> Iterator[bytes]:
    offset = 0
    while offset < len(data):
        (size,) = _RECORD_HEADER.unpack_from(data.data, offset)
        yield cut(data, offset + _RECORD_HEADER.size, size).tobytes()
        offset += _RECORD_HEADER.size + size + _CHECKSUM_BYTES


def _read_event(event: dict[int, list[Any]]) -> Iterator[tuple[str, Any]]:
    for node in _decode_path(event, _EVENT_GRAPH, 1):
        yield "(graph)", b" ".join(node[1] + node[2] + node[3]).decode()  # Name, op and inputs.
    for value in _decode_path(event, _EVENT_SUMMARY, 1):
        tag = b"".join(value.pop(_VALUE_TAG, [])).decode()
        if tag.startswith("_hparams_/"):
            # plugin_data.content.session_start_info.hparams. The other fields hold times and run names.
            for item in _decode_path(value, _VALUE_METADATA, 1, 2, 3, 1):
                yield f"(hparams).{item[1][0].decode()}", item[2]
        else:
            yield tag, _read_value(value)
            yield f"{tag} (steps)", (event[_EVENT_STEP] or [0])[-1]


def _decode_path(message: dict[int, list[Any]], *field_numbers: int) -> list[dict[int, list[Any]]]:
    messages = [message]
    for number in field_numbers:
        messages = [decode_message(child) for parent in messages for child in parent.get(number, [])]
    return messages


def _read_value(value: dict[int, list[Any]]) -> Any:
    if _VALUE_SCALAR in value:
        return struct.unpack("<f", value[_VALUE_SCALAR][-1])[0]
    for tensor in _decode_path(value, _VALUE_TENSOR):
        if float_type := _FLOAT_TENSORS.get((tensor[_TENSOR_DTYPE] or [0])[-1]):
            dtype, field_number = float_type
            numbers = np.frombuffer(b"".join(tensor[_TENSOR_CONTENT] + tensor[field_number]), dtype)
            return numbers.item() if numbers.size == 1 else describe_bytes(value[_VALUE_TENSOR][-1])
        if len(tensor[_TENSOR_STRINGS]) == 1:
            return _parse_text(tensor[_TENSOR_STRINGS][0].decode(errors="backslashreplace"))
    payload = (part for number in sorted(value) if number != _VALUE_METADATA for part in value[number])
    return describe_bytes(b"".join(payload))


def _parse_text(text: str) -> Any:
    """The Hugging Face Trainer logs its arguments as JSON, in which the run name is one key."""
    try:
        return json.loads(text)
    except ValueError:
        return text
