"""Decodes the Protocol Buffers wire format, for files whose writer's package need not be installed."""

from collections import defaultdict
from typing import Any

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def decode_message(data: bytes) -> dict[int, list[Any]]:
    """Maps each field number to its values: `int` for a varint, else `bytes`."""
    fields: dict[int, list[Any]] = defaultdict(list)
    offset = 0
    while offset < len(data):
        key, offset = _decode_varint(data, offset)
        number, wire_type = divmod(key, 8)
        if wire_type == _VARINT:
            value, offset = _decode_varint(data, offset)
            fields[number].append(value)
            continue
        if wire_type == _LENGTH_DELIMITED:
            size, offset = _decode_varint(data, offset)
        elif wire_type in _FIXED_SIZES:
            size = _FIXED_SIZES[wire_type]
        else:
            raise ValueError(f"protobuf field {number} has the wire type {wire_type}")
        if offset + size > len(data):
            raise ValueError(f"protobuf field {number} extends past the end of its message")
        fields[number].append(data[offset : offset + size])
        offset += size
    return fields


def _decode_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Returns the value and the offset after it."""
    value = 0
    for index, byte in enumerate(data[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    raise ValueError(f"the protobuf varint at offset {offset} has no last byte")
