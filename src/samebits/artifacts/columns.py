"""Digests the values of one field as they stream by, and keeps the first of them."""

import math
from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from samebits.artifacts.masking import RunContext
from samebits.diagnosis.tensors.arrays import Array
from samebits.recording.artifacts import VALUE_SEPARATOR, Field, FieldLabel

ALWAYS_KEPT_BYTES = 256
_HASHED_ELEMENTS = 1 << 22
_UINT64_MODULUS = 1 << 64


class ValueBudget:
    """The number of bytes of values that all fields together may still keep."""

    def __init__(self, total_bytes: int, field_bytes: int) -> None:
        self._remaining_bytes, self._field_bytes = total_bytes, field_bytes

    def reserve(self, kept_bytes: int, requested_bytes: int) -> int:
        """Returns how many of `requested_bytes` a field may keep, beside the `kept_bytes` that it has."""
        limit = max(ALWAYS_KEPT_BYTES, min(self._field_bytes, kept_bytes + self._remaining_bytes))
        granted_bytes = max(0, min(requested_bytes, limit - kept_bytes))
        self._remaining_bytes -= granted_bytes
        return granted_bytes


class Column:
    def __init__(self, context: RunContext, budget: ValueBudget, tracks_order: bool = False) -> None:
        self._context, self._budget = context, budget
        self._hash = xxh3_64()
        self._unordered_digest = 0 if tracks_order else None
        self._values = bytearray()
        self._is_complete = self._is_run_specific = True
        self._dtype = "text"
        self._shape: tuple[int, ...] = ()
        self.count = 0

    def add_texts(self, texts: Sequence[str]) -> None:
        self._add_bytes((VALUE_SEPARATOR.join(texts) + VALUE_SEPARATOR).encode(errors="backslashreplace"))
        self.count += len(texts)
        if self._is_run_specific:
            self._is_run_specific = all(map(self._context.is_run_specific, filter(None, texts)))
        if self._unordered_digest is not None:
            self._unordered_digest += sum(map(xxh3_64_intdigest, map(str.encode, texts)))

    def add_array(self, array: Array) -> None:
        """Further arrays continue the first along its first axis."""
        stored = array.stored
        self._dtype = array.dtype
        self._shape = (self._shape[0] + len(stored), *stored.shape[1:]) if self._shape else stored.shape
        self.count += stored.size
        flags = ["external_loop", "buffered", "zerosize_ok"]
        native_dtype = stored.dtype.newbyteorder("=")
        for chunk in np.nditer(stored, flags, None, [native_dtype], "C", buffersize=_HASHED_ELEMENTS):  # type: ignore[call-overload]
            self._add_bytes(np.ascontiguousarray(chunk).view(np.uint8).data)
        if self._is_run_specific:
            is_plain = stored.dtype.kind in "iufM" and stored.dtype.name == array.dtype
            numbers = (float(value.astype(np.float64)) for value in stored.flat) if is_plain else [math.nan]
            self._is_run_specific = all(map(self._context.is_run_specific, numbers))

    def _add_bytes(self, data: bytes | memoryview) -> None:
        self._hash.update(data)
        if self._is_complete:
            granted_bytes = self._budget.reserve(len(self._values), len(data))
            self._values += data[:granted_bytes]
            self._is_complete = granted_bytes == len(data)

    def to_field(self, key: str, name: str, label: FieldLabel) -> Field:
        digest = xxh3_64_intdigest(f"{self._dtype}{self._shape}".encode() + self._hash.digest())
        unordered_digest = self._unordered_digest
        has_values = self.count and self._values.strip(VALUE_SEPARATOR.encode())
        return Field(
            key=key,
            name=name,
            label="run-specific" if self._is_run_specific and has_values else label,
            digest=digest,
            count=self.count,
            dtype=self._dtype,
            shape=self._shape,
            values=bytes(self._values),
            is_complete=self._is_complete,
            unordered_digest=None if unordered_digest is None else unordered_digest % _UINT64_MODULUS,
        )
