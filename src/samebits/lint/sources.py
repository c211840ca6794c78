"""A script or a notebook as one text and one tree, and the way back to its bytes."""

import ast
import io
import json
import re
import tokenize
import warnings
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from samebits.lint import notebooks

Located = ast.expr | ast.stmt

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_SUPPRESSION = re.compile(
    r"#\s*(?:samebits:\s*ignore(?P<file>-file)?(?:\s*\[(?P<rules>[^]]*)\])?|noqa(?:\s*:(?P<codes>[^#]*))?)(?![\w-])"
)


class Place(NamedTuple):
    """Each counts from 1, and the line within the cell."""

    cell: int | None
    line: int
    column: int


class Edit(NamedTuple):
    """Replaces a range of `Source.text`."""

    start: int
    end: int
    text: str


def split_lines(text: str) -> list[str]:
    """As Python's parser does. `str.splitlines` also breaks at form feeds."""
    return _LINE.findall(text)


class Source:
    """What does not parse is left out of `tree` and noted in `errors`."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self.data = path, data
        self.is_notebook = path.suffix.lower() == ".ipynb"
        self.tree = ast.Module([], [])
        self.errors: list[tuple[Place, str]] = []
        self.lines: list[str] = []
        self.cells: list[notebooks.Cell] = []
        self._starts: list[int] = []
        self._python: list[str] = []
        try:
            self._read()
        except (SyntaxError, ValueError, LookupError, RecursionError) as error:
            self.note(error, None)

    def _read(self) -> None:
        if not self.is_notebook:
            self._encoding = tokenize.detect_encoding(io.BytesIO(self.data).readline)[0]
            self.lines = self._python = split_lines(self.data.decode(self._encoding))
            self.tree = _parse(self.lines)
            return
        self._encoding = json.detect_encoding(self.data)
        self.cells = notebooks.code_cells(self.data.decode(self._encoding))
        for cell in self.cells:
            lines = split_lines(cell.text + "\n")
            try:
                tree, python = notebooks.parse_cell(lines, _parse)
                self.tree.body += ast.increment_lineno(tree, len(self.lines)).body
            except (SyntaxError, ValueError, RecursionError) as error:
                self.note(error, cell.number)
                python = ["\n"] * len(lines)
            self._starts.append(len(self.lines))
            self.lines += lines
            self._python += python

    def note(self, error: Exception, cell: int | None) -> None:
        line, column = getattr(error, "lineno", None) or 1, getattr(error, "offset", None) or 1
        if isinstance(error, UnicodeDecodeError):
            line = error.object.count(b"\n", 0, error.start) + 1
        reason = error.msg if isinstance(error, SyntaxError) else str(error)
        self.errors.append((Place(cell, line, max(column, 1)), reason))

    @cached_property
    def text(self) -> str:
        return "".join(self.lines)

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(map(len, self.lines))]

    def _characters(self, line: int, utf8_bytes: int) -> int:
        return len(self.lines[line - 1].encode()[:utf8_bytes].decode(errors="ignore"))

    def span(self, node: Located) -> tuple[int, int]:
        last, end = node.end_lineno or node.lineno, node.end_col_offset or 0
        return (
            self._offsets[node.lineno - 1] + self._characters(node.lineno, node.col_offset),
            self._offsets[last - 1] + self._characters(last, end),
        )

    def segment(self, node: Located) -> str:
        return self.text[slice(*self.span(node))]

    def place(self, node: Located) -> Place:
        column = self._characters(node.lineno, node.col_offset) + 1
        if not self.is_notebook:
            return Place(None, node.lineno, column)
        index = bisect_right(self._starts, node.lineno - 1) - 1
        return Place(self.cells[index].number, node.lineno - self._starts[index], column)

    @cached_property
    def cell_starts(self) -> dict[int, int]:
        """How many of `lines` come before each cell, by its number."""
        return {cell.number: start for cell, start in zip(self.cells, self._starts, strict=True)}

    def suppresses(self, rule: str, node: Located) -> bool:
        for line, comment in self._suppressions:
            names = comment["rules"] if comment["codes"] is None else comment["codes"]
            if (comment["file"] or line in lines_of(node)) and (
                names is None or rule in re.findall(r"[\w-]+", names)
            ):
                return True
        return False

    @cached_property
    def _suppressions(self) -> list[tuple[int, re.Match[str]]]:
        if not _SUPPRESSION.search(self.text):
            return []
        # Without indentation, which need not be consistent from one cell to the next.
        tokens = tokenize.generate_tokens((line.strip() + "\n" for line in self._python).__next__)
        comments = (token for token in tokens if token.type == tokenize.COMMENT)
        return [(one.start[0], found) for one in comments for found in _SUPPRESSION.finditer(one.string)]

    @cached_property
    def is_editable(self) -> bool:
        """A few encodings have two spellings of a character, and would not give the same bytes back."""
        return self.data.decode(self._encoding).encode(self._encoding) == self.data

    def edited(self, edits: Iterable[Edit]) -> bytes:
        pending = sorted(edits, reverse=True)
        if not self.is_notebook:
            return _apply(self.text, pending).encode(self._encoding)
        document = self.data.decode(self._encoding)
        for cell, line in reversed(list(zip(self.cells, self._starts, strict=True))):
            offset = self._offsets[line]
            inside = (edit for edit in pending if 0 <= edit.start - offset < len(cell.text))
            if own := [Edit(start - offset, end - offset, text) for start, end, text in inside]:
                document = notebooks.with_source(document, cell, split_lines(_apply(cell.text, own)))
        return document.encode(self._encoding)


def lines_of(node: Located) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _parse(lines: list[str]) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Such as those about escapes in the user's strings.
        try:
            return ast.parse("".join(lines).replace("\r\n", "\n").replace("\r", "\n"))
        except MemoryError:
            raise SyntaxError("nested too deeply") from None


def _apply(text: str, last_first: list[Edit]) -> str:
    for edit in last_first:
        text = text[: edit.start] + edit.text + text[edit.end :]
    return text
