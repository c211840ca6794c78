"""Reads CSV and TSV files by column. Cells remain text."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from samebits.diagnosis.files.buffers import open_text
from samebits.diagnosis.files.contents import (
    CHUNK_CELL_COUNT,
    COLUMN_NAMES,
    Entries,
    Source,
    deduplicate_names,
)
from samebits.diagnosis.files.refusals import MAX_TEXT

_SAMPLE_LINE_COUNT = 50
_DELIMITERS = "\t;,|"
"""By priority: a file with semicolons can have decimal commas."""
_WHITESPACE = " "
_NUMBER_OR_TIME = re.compile(
    r"\s*([-+]?((\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)|\d{4}-\d\d-\d\d[ T]\d.*|\d+:\d\d.*)\s*",
    re.IGNORECASE,
)


def read_delimited(source: Source) -> Entries:
    csv.field_size_limit(MAX_TEXT)
    sample = list(islice(open_text(source.data), _SAMPLE_LINE_COUNT))
    comments = list(takewhile(lambda line: line.startswith("# ") or not line.strip(), sample))
    delimiter = _detect_delimiter(sample[len(comments) :])
    sample_rows = list(_parse_rows(sample[len(comments) :], delimiter))
    title_count = _count_title_rows(sample_rows)
    titles, sample_rows = sample_rows[:title_count], sample_rows[title_count:]
    column_count = len(sample_rows[0]) if sample_rows else 0
    has_header = _has_header(sample_rows)
    header = sample_rows[0] if has_header else []
    if comments and not header:  # numpy.savetxt writes its header as a comment.
        cells = next(_parse_rows([comments[-1][2:]], delimiter), [])
        header = cells if len(cells) == column_count else []
    preamble = [line.strip() for line in comments] + [delimiter.join(row) for row in titles]
    if preamble := [line for line in preamble if line]:
        yield "(preamble)", preamble
    if header:
        yield COLUMN_NAMES, header
    names = deduplicate_names(
        (header[index].strip() if header else "") or _name_column(index) for index in range(column_count)
    )
    lines = islice(open_text(source.data, source.start), 0 if source.start else len(comments), None)
    rows = islice(_parse_rows(lines, delimiter), 0 if source.start else title_count + has_header, None)
    # In a single column, a blank line is a missing value.
    yield from _transpose_rows(
        filter(None, rows) if column_count > 1 else (row or [""] for row in rows), names
    )


def _name_column(index: int) -> str:
    return f"column {index + 1}"


def _parse_rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return map(str.split, lines) if delimiter == _WHITESPACE else csv.reader(lines, delimiter=delimiter)


def _detect_delimiter(lines: list[str]) -> str:
    """Selects the delimiter that splits the most rows equally. `csv.Sniffer` can select a digit or a dot."""

    def count_regular_rows(delimiter: str) -> int:
        lengths = Counter(len(row) for row in _parse_rows(lines, delimiter) if len(row) > 1)
        return max(lengths.values(), default=0)

    delimiter = max(_DELIMITERS, key=count_regular_rows)
    if count_regular_rows(delimiter):
        return delimiter
    cells = lines[-1].split() if lines else []
    return _WHITESPACE if len(cells) > 1 and all(map(_NUMBER_OR_TIME.fullmatch, cells)) else ","


def _count_title_rows(rows: list[list[str]]) -> int:
    """Counts the rows of at most one cell above a table of several columns."""
    return next((index for index, row in enumerate(rows) if len(row) > 1), 0)


def _has_header(rows: list[list[str]]) -> bool:
    if not rows:
        return False
    first, second = ([bool(_NUMBER_OR_TIME.fullmatch(cell)) for cell in row] for row in (rows * 2)[:2])
    # pandas leaves the name of its index column empty.
    is_label = [not first[index] and bool(cell or not index) for index, cell in enumerate(rows[0])]
    return not any(first) or any(label and number for label, number in zip(is_label, second, strict=False))


def _transpose_rows(rows: Iterator[list[str]], names: list[str]) -> Entries:
    row_count = 0
    while chunk := list(islice(rows, max(1, CHUNK_CELL_COUNT // max(16, len(names))))):
        if set(map(len, chunk)) == {len(names)}:
            yield from zip(names, map(list, zip(*chunk, strict=True)), strict=True)
        else:
            columns = defaultdict(list)
            for row_number, row in enumerate(chunk, row_count + 1):
                if len(row) != len(names):
                    columns["(irregular rows)"].append(f"row {row_number} has {len(row)} cells")
                for index, cell in enumerate(row):
                    columns[names[index] if index < len(names) else f"({_name_column(index)})"].append(cell)
            yield from columns.items()
        row_count += len(chunk)
