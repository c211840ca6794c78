"""Reads a notebook's code to run it, or to look up a line of one of its cells."""

from functools import lru_cache
from pathlib import Path

from samebits.errors import SamebitsError
from samebits.lint.notebooks import Cell
from samebits.lint.sources import Source
from samebits.notebook.names import file_and_cell
from samebits.recording.digest import conceal
from samebits.recording.events import Site


@lru_cache(maxsize=16)
def notebook_at(file: str) -> Source:
    """Empty if it is gone."""
    path = Path(file)
    return Source(path, path.read_bytes() if path.is_file() else b"")


def read_notebook(path: Path) -> Source:
    try:
        notebook = Source(path, path.read_bytes())
    except OSError as error:
        raise SamebitsError(f"cannot read {path}: {error.strerror}") from None
    if not notebook.cells:
        reason = notebook.errors[0][1] if notebook.errors else "it has no Python code cells"
        raise SamebitsError(f"cannot run {path}: {reason}")
    return notebook


def in_whole_text(site: Site) -> Site:
    """A cell's line as a line of all the notebook's code. A script's line stays as it is."""
    file, cell = file_and_cell(site.file)
    return Site(file, notebook_at(file).cell_starts.get(cell, 0) + site.line) if cell else site


def digest_of(cell: Cell) -> str:
    """It stands in for that of the file, which changes with the outputs that it holds."""
    return conceal(cell.text)


def digest_of_cell(file: str, number: int) -> str | None:
    return next((digest_of(cell) for cell in notebook_at(file).cells if cell.number == number), None)
