"""A cell counts as a file of its own, named like `train.ipynb:cell 4`. Only the JSON takes that apart."""

import linecache
import re
import sys

_CELL = re.compile(r"(.*\.ipynb):cell ([0-9]{1,9})", re.IGNORECASE | re.DOTALL)
_OF_A_KERNEL = re.compile(r"^<ipython-input-|ipykernel_[0-9]+.[0-9]+\.py$")
PROMPT = re.compile(r"In\[[0-9]+\]")


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def cell_name(file: str, cell: int | None) -> str:
    return f"{file}:cell {cell}" if cell else file


def file_and_cell(name: str) -> tuple[str, int | None]:
    found = _CELL.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, None)


def prompt_of(path: str) -> str | None:
    """`In[3]` for a cell that Jupyter or IPython runs. A kernel's own name for it holds the process id."""
    if not _OF_A_KERNEL.search(path):
        return None
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    describe = shell and getattr(shell.compile, "format_code_name", None)  # Colab's IPython 7 lacks it.
    _, prompt = (describe and describe(path)) or ("", path)
    remember_lines(prompt, linecache.getlines(path))
    return str(prompt)


def remember_lines(name: str, lines: list[str]) -> None:
    """For tracebacks, `inspect` and the compilers that read a function's source."""
    linecache.cache[name] = sum(map(len, lines)), None, lines, name
