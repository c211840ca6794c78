"""The types that every format is read into."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samebits.diagnosis.tensors.arrays import Array

Entry = Array | float | str | list[str]
"""A `str` is one scalar that is not a float. A `list[str]` is a chunk of a text column."""

Entries = Iterator[tuple[str, Entry]]
"""A repeated name continues a column: its `list[str]` or one-dimensional `Array` chunks are concatenated."""

Contents = dict[str, Entry]
"""By dotted name. That of a file's one unnamed tensor is empty."""

COLUMN_NAMES = "(columns)"
"""The name of the entry that lists a table's columns in order."""

CHUNK_CELL_COUNT = 1 << 17
_USER_DEFINED_DTYPE = 2


class Source(NamedTuple):
    """A file or an archive member."""

    data: NDArray[np.uint8]
    name: str
    path: Path | None = None
    """None for an archive member."""
    start: int = 0
    """The byte offset of the first row that counts."""
    archive_depth: int = 0

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()


def from_numpy(values: NDArray[Any]) -> Array:
    # The name of a record's or a string's dtype gives only its size.
    is_named = values.dtype.kind not in "VSU"
    return Array(values.dtype.name if is_named else str(values.dtype.newbyteorder("=")), values)


def from_library_array(values: NDArray[Any]) -> Array:
    """As `from_numpy`, where the dtype can be one that ml_dtypes registers, such as bfloat16."""
    if values.dtype.isbuiltin == _USER_DEFINED_DTYPE:
        return Array(values.dtype.name, values.view(f"u{values.itemsize}"))
    return from_numpy(values)


def join_names(parent: str, child: str, separator: str = ".") -> str:
    return f"{parent}{separator}{child}" if parent and child else parent or child


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Appends a number to each repeated name."""
    repeat_counts: dict[str, int] = {}
    for name in names:
        unique_name = name
        while unique_name in repeat_counts:
            repeat_counts[name] += 1
            unique_name = f"{name} ({repeat_counts[name]})"
        repeat_counts[unique_name] = 1
    return list(repeat_counts)


def split_structured_arrays(entries: Iterable[tuple[str, Entry]]) -> Entries:
    """Yields a structured array by field, since its padding bytes are uninitialised."""
    for name, entry in entries:
        if isinstance(entry, Array) and (fields := entry.stored.dtype.names):
            yield from split_structured_arrays(
                (join_names(name, field), from_numpy(entry.stored[field])) for field in fields
            )
        else:
            yield name, entry
