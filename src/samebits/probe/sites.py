"""Finds the user's own line on the stack."""

import glob
import os
import re
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import TypeVar

from samebits.notebook.names import cell_name, file_and_cell, prompt_of
from samebits.recording.environment import printable
from samebits.recording.events import Site

Result = TypeVar("Result")

_OWN_CODE = str(Path(__file__).parents[1]) + os.sep
# What AutoGraph, Inductor and `torch.distributed.nn` write, and then import.
_GENERATED = re.compile(r"__autograph_generated_file.*|c[a-z2-7]{51}\.py|_remote_module_.*")
# Where the Hugging Face Hub and `torch.hub` keep the code that they download.
_CACHE_DIRECTORY = os.path.realpath(os.path.expanduser("~/.cache")) + os.sep
_INSTALLED = {"site-packages", "dist-packages"}
_PYTHON_ITSELF = tuple(
    os.path.realpath(sysconfig.get_path(name)) + os.sep for name in ("stdlib", "platstdlib", "scripts")
)
# What merely passes a request for random numbers on.
_GO_BETWEENS = {"random", "secrets", "uuid", "numpy", "contextlib"}
# No line in these explains anything, even where there is none of the user's.
_MACHINERY = {"samebits", "wrapt", "numpy", "torch", "tensorflow", "__main__", *sys.stdlib_module_names}


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def get_source_path(frame: FrameType) -> str:
    """Returns the file of `frame`. cloudpickle replaces a function's file name, but keeps its `__file__`."""
    path = frame.f_code.co_filename
    return str(frame.f_globals.get("__file__", path)) if path == "<dynamic-code>" else path


def on_behalf(line: Site | None, module: str | None, call: Callable[[], Result]) -> Result:
    """Within `call`, the module is this one, and so is the line unless the user's own code runs there."""
    return call()


_ON_BEHALF = on_behalf.__code__


class Sites:
    def __init__(self, root: str) -> None:
        self._root = Path(os.path.realpath(root))
        self._names: dict[str, str | None] = {}
        self._original_lines: dict[str, list[int]] = {}
        self._has_user_file = False
        self._start_time = time.time()
        self.get_start_site: Callable[[], Site | None] = lambda: None
        """Returns the user's line that started the current thread or process."""
        self.has_layers = False
        """Set by whoever uses `on_behalf`."""
        # Where `pip install --target` put packages, unless that is the project itself.
        on_path = (
            os.path.realpath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry
        )
        self._targets = tuple(
            folder + os.sep
            for folder in on_path
            if not self._root.is_relative_to(folder) and glob.glob("*.dist-info", root_dir=folder)
        )

    def is_installed(self, path: str) -> bool:
        return not _INSTALLED.isdisjoint(Path(path).parts) or os.path.realpath(path).startswith(self._targets)

    def user_file(self, path: str) -> str | None:
        """The name under which reports show a file, or None if it is not the user's own."""
        try:
            return self._names[path]
        except KeyError:
            file, cell = file_and_cell(path)
            real = os.path.realpath(self._root / file)  # The current folder may be another, or gone.
            foreign = (
                path.startswith(("<", _OWN_CODE))
                or real.startswith(_PYTHON_ITSELF)
                or self.is_installed(path)
                or _GENERATED.fullmatch(os.path.basename(path))
                or not os.path.isfile(real)
                or self._is_generated(real)
            )
            name = prompt_of(path) or (None if foreign else cell_name(self._shown(real), cell))
            self._names[path] = name
            self._has_user_file |= name is not None
            return name

    def _is_generated(self, path: str) -> bool:
        """Returns whether a library has downloaded the file `path`, or written it as a temporary file."""
        file = Path(path)
        if path.startswith(_CACHE_DIRECTORY) and not self._root.is_relative_to(_CACHE_DIRECTORY):
            return True
        if file.suffix != ".py" or file.stat().st_mtime < self._start_time:
            return False
        temporary_directory = Path(os.path.realpath(tempfile.gettempdir()))
        is_in_project = file.is_relative_to(self._root) and not temporary_directory.is_relative_to(self._root)
        return file.is_relative_to(temporary_directory) and not is_in_project

    def translated(self, path: str, original: str, lines: list[int]) -> None:
        """Says that a compiler made `path` from `original`, and its line n from `lines[n]`."""
        self._names[path], self._original_lines[path] = self.user_file(original), lines

    def here(self) -> Site | None:
        """Returns the user's line or, if the command runs no file of the user's, an installed line."""
        frame: FrameType | None = sys._getframe(1)
        site = self.get_user_site(frame)
        if site or self._has_user_file or self._is_main_user_file():
            return site
        while frame is not None and package_of(frame) in _MACHINERY:
            frame = frame.f_back
        return frame and Site(self._shown(frame.f_code.co_filename), frame.f_lineno)

    def _is_main_user_file(self) -> bool:
        path = getattr(sys.modules.get("__main__"), "__file__", None)
        return bool(path and self.user_file(path))

    def get_user_site(self, frame: FrameType | None = None) -> Site | None:
        """Returns the user's innermost line from `frame` outwards, or the line that started the thread."""
        frame = frame or sys._getframe(1)
        names = self._names
        while frame is not None:
            path = get_source_path(frame)
            name = names[path] if path in names else self.user_file(path)
            if name is not None:
                lines = self._original_lines.get(path)
                return Site(name, lines[frame.f_lineno] if lines else frame.f_lineno)
            if frame.f_code is _ON_BEHALF and (line := frame.f_locals["line"]):
                return Site(line.file, line.line)
            frame = frame.f_back
        return self.get_start_site()

    def get_caller_frame(self) -> FrameType | None:
        """Returns the innermost frame outside samebits, or None in a thread that native code started."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code.co_filename.startswith(_OWN_CODE):
            frame = frame.f_back
        return frame

    def module(self) -> str | None:
        """The path of the innermost layer that is running through `on_behalf`."""
        frame: FrameType | None = sys._getframe(1) if self.has_layers else None
        while frame is not None and frame.f_code is not _ON_BEHALF:
            frame = frame.f_back
        return frame.f_locals["module"] if frame else None

    def requester(self) -> FrameType:
        """The frame that asked for what the probe is now supplying."""
        frame = sys._getframe(1)
        while frame.f_back is not None and self._relays(frame):
            frame = frame.f_back
        return frame

    def via(self) -> str | None:
        """The library that acts for the user's line: None if there is none, "import" during its import."""
        requester = self.requester()
        frame: FrameType | None = requester
        while frame is not None and not self.user_file(get_source_path(frame)):
            if frame.f_code.co_name == "_find_and_load":
                return "import"
            frame = frame.f_back
        return None if frame is requester else package_of(requester)

    def is_inside(self, modules: tuple[str, ...]) -> bool:
        """Whether one of these lies between the user's line and here."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and not self.user_file(get_source_path(frame)):
            if str(frame.f_globals.get("__name__")).startswith(modules):
                return True
            frame = frame.f_back
        return False

    def _relays(self, frame: FrameType) -> bool:
        path = frame.f_code.co_filename
        return path.startswith(_OWN_CODE) or (package_of(frame) in _GO_BETWEENS and not self.user_file(path))

    def _shown(self, path: str) -> str:
        file = Path(path)
        return printable(
            (file.relative_to(self._root) if file.is_relative_to(self._root) else file).as_posix()
        )
