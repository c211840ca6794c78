"""Reads JSON and JSON Lines by key. The `json` module accepts the NaN and Infinity that it writes."""

import json
from typing import Any

from samebits.diagnosis.files.buffers import open_text, read_line_chunks
from samebits.diagnosis.files.contents import Entries, Source
from samebits.diagnosis.files.nested_values import split_column, split_value
from samebits.diagnosis.files.refusals import MAX_ENTRIES, MAX_JSON_BYTES, check_limit


def read_json(source: Source) -> Entries:
    if _is_json_lines(source):
        return read_json_lines(source)
    check_limit(len(source.data), MAX_JSON_BYTES, "bytes in a JSON document")
    return split_value("", json.load(open_text(source.data)))


def read_json_lines(source: Source) -> Entries:
    names = set()
    for lines in read_line_chunks(source.data, source.start):
        if rows := _parse_lines([line for line in lines if line.strip()]):
            for name, entry in split_column("", rows):
                names.add(name)
                check_limit(len(names), MAX_ENTRIES, "entries")
                yield name, entry


def _parse_lines(lines: list[str]) -> list[Any]:
    """One call of `json.loads` for all lines is several times faster than one call per line."""
    rows: list[Any] = json.loads(f"[{','.join(lines)}]")
    if len(rows) != len(lines):
        raise ValueError("a line does not hold exactly one JSON document")
    return rows


def _is_json_lines(source: Source) -> bool:
    """JSON Lines often has the suffix `.json`: its first line is a document, and another line follows."""
    file = open_text(source.data)
    first_line = file.readline(MAX_JSON_BYTES)
    if not any(line.strip() for line in file):
        return False
    try:
        json.loads(first_line)
    except ValueError:
        return False
    return True
