"""The Python in a notebook's cells, and where it stands in the file."""

import ast
import json
import json.scanner
import re
from collections.abc import Callable
from typing import Any, NamedTuple

_CELL_MAGIC = re.compile(r"\s*%%(?!(?:time|timeit|capture|prun|debug)\b)")
"""One whose body is not Python that runs in this kernel."""
_AS_PYTHON = {
    # As long as the magic, so that the columns hold.
    re.compile(r"^(\s*)%time(?= +(?!(?:for|while|if|with)\b)\w)"): r"\1if 1:",
    re.compile(r"^(\s*)%(?:set_)?env +(\w+)[ =]\S.*"): r"\1os.environ['\2'] = _",
}
_MAGIC = re.compile(
    r"""(?P<kept>\s*(?:[\w.,\ ]+=\s*(?=[%!]))?)
        (?: [%!?] | [\w.*]+\?\??\s*$
          | (?:pip|conda|cd|ls|cat|mkdir|rm|cp|mv|env|run|load_ext|matplotlib)\s )""",
    re.VERBOSE,
)


class _Literal(str):
    """A string, and its range in the JSON document."""

    start: int
    end: int


class Cell(NamedTuple):
    number: int
    """From 1, among cells of all kinds."""
    source: _Literal | list[_Literal]
    text: str
    tags: list[object]


def code_cells(document: str) -> list[Cell]:
    match _decode(document):
        case {"metadata": {"kernelspec": {"language": str(language)}}} if "python" not in language.lower():
            return []
        case {"cells": list(cells)}:
            pass
        case _:
            raise ValueError("not a notebook of format 4: it has no list of cells")
    found = []
    for number, cell in enumerate(cells, 1):
        match cell:
            case {"cell_type": "code", "source": str() | list() as source} if all(
                isinstance(piece, str) for piece in source
            ):
                found.append(Cell(number, cell["source"], "".join(source), _tags(cell)))
            case {"cell_type": str(kind)} if kind != "code":
                pass
            case _:
                raise ValueError(f"cell {number} lacks its type or its source")
    return found


def _tags(cell: object) -> list[object]:
    match cell:
        case {"metadata": {"tags": list(tags)}}:
            return tags
    return []


def _decode(document: str) -> object:
    def read_string(text: str, start: int, strict: bool) -> tuple[str, int]:
        value, end = plain(text, start, strict)
        literal = _Literal(value)
        literal.start, literal.end = start - 1, end
        return literal, end

    decoder: Any = json.JSONDecoder()
    plain, decoder.parse_string = decoder.parse_string, read_string
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    try:
        return decoder.decode(document)
    except json.JSONDecodeError as error:
        raise SyntaxError(f"not JSON: {error.msg}", (None, error.lineno, error.colno, None)) from None


def parse_cell(lines: list[str], parse: Callable[[list[str]], ast.Module]) -> tuple[ast.Module, list[str]]:
    """The tree, and the lines with IPython's syntax masked.

    Only a line at which the parser stops is masked, since `% x` can also continue an expression or a string.
    """
    first = next((line for line in lines if line.strip()), "")
    if _CELL_MAGIC.match(first):
        return parse([]), ["\n"] * len(lines)
    opening = ["if 1:\n"] if first.startswith((" ", "\t")) else []  # IPython takes an indented cell.
    python = list(lines)
    while True:
        try:
            return ast.increment_lineno(parse(opening + python), -len(opening)), python
        except SyntaxError as error:
            error.lineno = min((error.lineno or 1) - len(opening), len(lines))
            if not _mask(python, error.lineno - 1):
                raise


def _mask(lines: list[str], index: int) -> bool:
    line = lines[index]
    if known := next((pattern for pattern in _AS_PYTHON if pattern.match(line)), None):
        lines[index] = known.sub(_AS_PYTHON[known], line)
    elif magic := _MAGIC.match(line):
        lines[index] = magic["kept"] + "_\n"
        while line.rstrip().endswith("\\") and (index := index + 1) < len(lines):
            line, lines[index] = lines[index], "\n"
    else:
        return False
    return True


def with_source(document: str, cell: Cell, lines: list[str]) -> str:
    """Only the strings that change are spelled anew."""
    old = cell.source if isinstance(cell.source, list) else [cell.source]
    new = lines if len(old) > 1 else ["".join(lines)]
    spelled: dict[str, str] = {piece: document[piece.start : piece.end] for piece in old}
    comma = document[old[0].end : old[1].start] if len(old) > 1 else ""
    escape = all(map(str.isascii, spelled.values()))
    source = comma.join(spelled.get(piece) or json.dumps(piece, ensure_ascii=escape) for piece in new)
    return document[: old[0].start] + source + document[old[-1].end :]
