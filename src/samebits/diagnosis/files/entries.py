"""Reads a file of any format as a stream of named entries. No code in a file is executed."""

from pathlib import Path

from samebits.diagnosis.files.buffers import map_path
from samebits.diagnosis.files.contents import Entries, Source
from samebits.diagnosis.files.formats import read_source
from samebits.diagnosis.files.refusals import reading


def read_entries(path: Path, start: int = 0) -> Entries | None:
    """Yields one name per field, or returns None for plain text.

    Neither the order of the names nor the chunk boundaries of a column are part of the content.
    In CSV and JSON Lines, only the rows from the byte offset `start` count.
    Raises `SamebitsError`, also during iteration, if the file is damaged or past a limit.
    """
    with reading(path):
        entries = read_source(Source(map_path(path), path.name, path, start))
    return None if entries is None else translate_errors(path, entries)


def translate_errors(path: Path, entries: Entries) -> Entries:
    with reading(path):
        yield from entries
