"""An IPython shell that behaves like Jupyter's kernel, and compiles each line under its cell and number."""

import ast
import linecache
import os
import re
import sys
import traceback
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from IPython.core.compilerop import CachingCompiler
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from samebits.lint.sources import Source, split_lines
from samebits.notebook.names import cell_name, file_and_cell, is_notebook, remember_lines
from samebits.notebook.reading import digest_of, read_notebook
from samebits.probe import rewrite, startup
from samebits.probe.sites import Sites
from samebits.recording.events import Read

_RUNS_ITS_CODE = re.compile(r"(?P<below>^\s*%%(?:time|timeit|capture)\b)|%time(?:it)?\b")
_UNPLACED = "<magic>"
"""Code that stands in no cell. What it does counts for the line that ran it."""


class _Place(NamedTuple):
    name: str
    lines_above: int = 0


def _on_their_lines(python: list[str], raw: list[str]) -> list[str]:
    """IPython drops a cell's leading blank lines, and joins the lines of a magic. This undoes both."""
    continued = {number for number, line in enumerate(raw, 1) if line.rstrip().endswith("\\")}
    lines = list(takewhile(str.isspace, raw))
    for line in python:
        lines.append(line)
        while len(lines) in continued and not line.rstrip().endswith("\\"):
            lines.append("\n")
    return lines


class _Compiler(CachingCompiler):  # type: ignore[misc]
    place = _Place(_UNPLACED)

    def cache(self, *args: Any, **kwargs: Any) -> str:
        return self.place.name

    def __call__(self, source: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
        is_timed = filename.startswith("<timed ")
        return super().__call__(source, self.place.name if is_timed else filename, *args, **kwargs)


class NotebookShell(InteractiveShell):  # type: ignore[misc]
    system = InteractiveShell.system_raw  # Through subprocess, so that a Python in it gets a role.

    @classmethod
    def start(cls) -> "NotebookShell":
        os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
        config = Config(HistoryManager={"enabled": False})
        shell: NotebookShell = cls.instance(config=config, compiler_class=_Compiler, colors="nocolor")
        shell.extension_manager.load_extension("storemagic")
        return shell

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._probe = startup.running
        self._sites = self._probe.sites if self._probe else Sites(os.getcwd())
        self._context: list[ast.stmt] = []
        self._next: _Place | None = None
        self._errors: list[BaseException] = []
        # A magic that runs a cell, like %%capture, does not pass its error on.
        self.events.register("post_run_cell", self._note_error)

    def run_to_end(self, notebook: Source) -> int:
        """The exit code."""
        try:
            self._run(notebook)
        except Exception as error:
            self._report(error)
            return 1
        return 0

    def _run(self, notebook: Source) -> None:
        self._context += rewrite.context_in(notebook.tree)
        for cell in notebook.cells:
            name = cell_name(str(notebook.path), cell.number)
            remember_lines(name, split_lines(cell.text + "\n"))
            if self._probe and self._probe.plan.evidence:
                self._probe.write(Read(self._sites.user_file(name) or name, digest_of(cell), None))
            if "skip-execution" not in cell.tags and cell.text.strip():
                self._next = _Place(name)
                self.run_cell(cell.text, store_history=True)
                errors, self._errors = self._errors, []
                if errors and "raises-exception" not in cell.tags:
                    raise errors[0]

    def _note_error(self, result: Any) -> None:
        self._errors += filter(None, (result.error_before_exec, result.error_in_exec))

    def _report(self, error: Exception) -> None:
        """Without IPython's frames, and with the cell in the last line."""
        shown = traceback.TracebackException.from_exception(error)
        shown.stack[:] = [
            frame
            for frame in shown.stack
            if "IPython" not in Path(frame.filename).parts and frame.filename != __file__
        ]
        places = [(frame.filename, frame.lineno) for frame in shown.stack]
        places += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
        in_cells = (place for place in reversed(places) if file_and_cell(place[0])[1])
        name, line = next(in_cells, (self.compile.place.name, 1))
        sys.stdout.flush()
        print(
            *shown.format(),
            f"The notebook failed at {self._sites.user_file(name)}:{line}.",
            sep="",
            file=sys.stderr,
        )

    def _place_of_magic(self) -> _Place:
        for frame, line in traceback.walk_stack(sys._getframe()):
            if file_and_cell(name := frame.f_code.co_filename)[1]:
                magic = _RUNS_ITS_CODE.search(linecache.getline(name, line))
                return _Place(name, line - (not magic["below"])) if magic else _Place(_UNPLACED)
        return _Place(_UNPLACED)

    # The rest overrides IPython's methods.

    def transform_cell(self, raw_cell: str) -> str:
        self.compile.place, self._next = self._next or self._place_of_magic(), None
        python = _on_their_lines(split_lines(super().transform_cell(raw_cell)), split_lines(raw_cell))
        return "".join(["\n"] * self.compile.place.lines_above + python)

    def transform_ast(self, node: ast.Module) -> ast.Module:
        tree: ast.Module = super().transform_ast(node)
        knobs, name = self._probe and self._probe.plan.knobs, self._sites.user_file(self.compile.place.name)
        return rewrite.instrument(tree, name, self._context) if knobs and knobs.instrument and name else tree

    def safe_execfile_ipy(self, fname: str, *args: Any, **kwargs: Any) -> None:
        """`%run other.ipynb`."""
        if is_notebook(str(fname)):
            self._run(read_notebook(Path(fname).absolute()))
        else:
            super().safe_execfile_ipy(fname, *args, **kwargs)

    def enable_matplotlib(self, gui: str | None = None) -> Any:
        return super().enable_matplotlib("inline")

    def ask_exit(self) -> None:
        raise SystemExit

    def _do_nothing(self, *args: Any, **kwargs: Any) -> None:
        """There is no screen, $VIRTUAL_ENV may be another Python's, and `_report` shows errors."""

    enable_gui = init_virtualenv = showtraceback = showsyntaxerror = showindentationerror = _do_nothing
