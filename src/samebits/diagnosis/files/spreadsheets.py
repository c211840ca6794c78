"""Reads the worksheets of an .xlsx file by column."""

import re
from collections import defaultdict
from xml.etree import ElementTree

from samebits.diagnosis.files.buffers import Buffer, open_binary
from samebits.diagnosis.files.contents import CHUNK_CELL_COUNT, Entries

_WORKSHEET = re.compile(r"xl/worksheets/([^/]+)\.xml")
_SHARED_STRINGS = "xl/sharedStrings.xml"


def is_cell_data(member_name: str) -> bool:
    return member_name == _SHARED_STRINGS or _WORKSHEET.fullmatch(member_name) is not None


def read_worksheets(members: dict[str, Buffer]) -> Entries:
    """Names a column by its worksheet, its letter and the text in its first row."""
    table = (
        ElementTree.parse(open_binary(members[_SHARED_STRINGS])).getroot()
        if _SHARED_STRINGS in members
        else ()
    )
    shared_strings = ["".join(item.itertext()) for item in table]
    for member_name, data in members.items():
        if match := _WORKSHEET.fullmatch(member_name):
            yield from _read_worksheet(match[1], data, shared_strings)


def _read_worksheet(sheet_name: str, data: Buffer, shared_strings: list[str]) -> Entries:
    names: dict[str, str] = {}
    columns: dict[str, list[str]] = defaultdict(list)
    rows = (
        element for _, element in ElementTree.iterparse(open_binary(data)) if element.tag.endswith("}row")
    )
    for row_count, row in enumerate(rows, 1):
        letters = [cell.get("r", f"#{index}.").rstrip("0123456789") for index, cell in enumerate(row)]
        columns[f"{sheet_name}.(cells)"].append(f"row {row.get('r', row_count)}: {' '.join(letters)}")
        for letter, cell in zip(letters, row, strict=True):
            text = " ".join(cell.itertext())
            text = shared_strings[int(text)] if cell.get("t") == "s" else text
            if row_count == 1 and cell.get("t") in ("s", "inlineStr"):
                names[letter] = f"{letter} ({text})"
            else:
                columns[f"{sheet_name}.{names.get(letter, letter)}"].append(text)
        row.clear()
        if row_count % (CHUNK_CELL_COUNT // 16) == 0:
            yield from columns.items()
            columns.clear()
    yield from columns.items()
    yield f"{sheet_name}.(columns)", list(names.values())
