"""Collects a stream of entries by name. Columns are stored in a temporary file, which bounds the memory."""

import marshal
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import IO, Any

from samebits.diagnosis.files.buffers import spool_blocks
from samebits.diagnosis.files.contents import Entries
from samebits.diagnosis.tensors.arrays import Array


@dataclass
class Column:
    spool: IO[bytes]
    length: int = 0
    """In cells, or in bytes for the chunks of an array."""
    extents: list[tuple[int, int]] = field(default_factory=list)
    """The offset and the size of each chunk in `spool`."""

    def append_chunk(self, chunk: list[str] | bytes) -> None:
        self.extents.append((self.spool.seek(0, 2), self.spool.write(marshal.dumps(chunk))))
        self.length += len(chunk)

    def read_chunks(self) -> Iterator[Any]:
        for offset, size in self.extents:
            self.spool.seek(offset)
            yield marshal.loads(self.spool.read(size))

    def read_cells(self) -> Iterator[str]:
        return chain.from_iterable(self.read_chunks())


Field = Array | float | str | Column


def collect_fields(entries: Entries, spool: IO[bytes]) -> dict[str, Field]:
    fields: dict[str, Field] = {}
    array_columns: dict[str, Column] = {}
    for name, entry in entries:
        # Different fields can have one name, such as the dataset `a.b` and the field `b` of `a`.
        while name in fields and not _is_continuation(fields[name], entry):
            name += " (repeated)"
        first = fields.setdefault(name, Column(spool) if isinstance(entry, list) else entry)
        if isinstance(first, Column) and isinstance(entry, list):
            first.append_chunk(entry)
        elif isinstance(first, Array) and isinstance(entry, Array) and first is not entry:
            if name not in array_columns:
                array_columns[name] = Column(spool)
                array_columns[name].append_chunk(first.stored.tobytes())
            array_columns[name].append_chunk(entry.stored.tobytes())
    # One mapping serves all arrays, since each mapping holds a file descriptor.
    data = spool_blocks(block for column in array_columns.values() for block in column.read_chunks())
    for name, column in array_columns.items():
        first = fields[name]
        assert isinstance(first, Array)
        fields[name] = Array(first.dtype, data[: column.length].view(first.stored.dtype))
        data = data[column.length :]
    return fields


def _is_continuation(first: Field, entry: object) -> bool:
    if isinstance(first, Array) and isinstance(entry, Array):
        return first.stored.ndim == entry.stored.ndim == 1 and first.stored.dtype == entry.stored.dtype
    return isinstance(first, Column) and isinstance(entry, list)
