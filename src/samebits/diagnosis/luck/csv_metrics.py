"""Reads the last value of a metric in a CSV file."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from samebits.diagnosis.luck.readings import NoValue, Reading, format_names, parse_number, select_name
from samebits.diagnosis.luck.text_metrics import read_pattern

_DELIMITERS = "\t;,|"
_NUMBER = re.compile(r"[-+\u2212]?(?:[\d.,]*\d\.?(?:e[-+]?\d+)?|nan|inf) ?%?", re.IGNORECASE)
_TENSOR = re.compile(r"(?:tensor|np\.\w+)\(([^,()]+).*\)")


class CsvFile:
    def __init__(self, name: str, text: str, old_length: int) -> None:
        """The first `old_length` characters precede the run. They may hold the header, but no value."""
        self._name, self._new_text = name, text[old_length:]
        # The delimiter is the one that splits the most rows. `csv.Sniffer` fails on sparse rows.
        tables = {delimiter: _parse_rows(text, delimiter) for delimiter in _DELIMITERS}
        best_delimiter = max(tables, key=lambda delimiter: sum(len(row) > 1 for row in tables[delimiter]))
        self._rows = tables[best_delimiter]
        self._old_row_count = len(_parse_rows(text[:old_length], best_delimiter))

    def read_column(self, name: str) -> Reading:
        columns, name = self._get_columns(), name.strip()
        variants = [column for column in columns if column.casefold() == name.casefold()]
        name = variants[0] if len(variants) == 1 else name
        if values := self._find_values(lambda cell: cell == name):
            return Reading(self._parse_cell(values[name]))
        if name in columns:
            raise NoValue(f"it wrote no number to the column {name!r} of {self._name}")
        hint = f", only {format_names(columns)}" if columns else ""
        raise NoValue(f"{self._name} has no column {name!r}{hint}")

    def read_pattern(self, pattern: str) -> Reading | None:
        regex = re.compile(pattern, re.MULTILINE)
        if regex.groups:
            spans_rows = any("\n" in match[0].strip() for match in regex.finditer(self._new_text))
            if spans_rows and (columns := [name for name in self._get_columns() if name in pattern]):
                raise NoValue(f"--pattern spans rows of {self._name}. Use --metric {columns[-1]}")
            return read_pattern(pattern, self._new_text)
        if values := self._find_values(lambda cell: bool(regex.search(cell))):
            name, note = select_name(values, [*filter(regex.fullmatch, values)])
            return Reading(self._parse_cell(values[name]), note)
        return None

    def _get_columns(self) -> list[str]:
        header = max(self._rows, key=len, default=[])
        return [cell for cell in header if cell and not _NUMBER.fullmatch(cell)]

    def _find_values(self, is_selected: Callable[[str], bool]) -> dict[str, str]:
        """The last cell of each selected column or, failing that, the number after each selected name."""
        by_column: dict[str, str] = {}
        by_row: dict[str, str] = {}
        header: Sequence[str] = ()
        columns: dict[int, str] = {}
        for row_index, row in enumerate(self._rows):
            names = {
                i: cell for i, cell in enumerate(row) if not _NUMBER.fullmatch(cell) and is_selected(cell)
            }
            numbers = {index for index, cell in enumerate(row) if _NUMBER.fullmatch(cell)}
            is_new = row_index >= self._old_row_count
            for index, name in names.items():
                if is_new and index + 1 in numbers and index + 2 not in numbers:
                    by_row[name] = row[index + 1]
            if names and not (columns and numbers):
                header, columns = row, names
                if len({*names.values()}) < len(names):
                    raise NoValue(f"row {row_index + 1} of {self._name} has the metric's name more than once")
            elif is_new and columns:
                if any(row[len(header) :]):
                    raise NoValue(f"row {row_index + 1} of {self._name} has more cells than its header")
                for index, name in columns.items():
                    if index < len(row) and row[index]:
                        by_column[name] = row[index]
        return by_column if any(map(_NUMBER.fullmatch, by_column.values())) else by_row

    def _parse_cell(self, cell: str) -> float:
        if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
            raise NoValue(f"the comma in {cell} in {self._name} may separate decimals or thousands")
        return parse_number(cell.replace(",", "."))


def _parse_rows(text: str, delimiter: str) -> list[list[str]]:
    try:
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        return [[_TENSOR.sub(r"\1", cell.strip()) for cell in row] for row in rows]
    except csv.Error:  # With another delimiter, a row may exceed the limit for one field.
        return []
