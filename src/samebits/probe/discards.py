"""Decides from the call stack and the script's source whether a call's result is discarded.

NumPy reads a tensor through the buffer protocol, where no hook sees it. So only the source can show that a
result is unused. Python 3.10 has no column offsets, and there no call counts as discarded.
"""

import ast
import inspect
import linecache
import sys
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from types import CodeType, FrameType

from samebits import syntax
from samebits.notebook.names import file_and_cell, prompt_of
from samebits.probe.sites import Sites
from samebits.probe.value_flow import Usage, ValueFlow

_PROBE_MODULES = ("samebits.", "wrapt.")
_ENTRY_METHODS = ("__call__", "forward", "call")


def is_result_discarded(sites: Sites, wrapper_modules: tuple[str, ...]) -> bool:
    """Whether the result of the running call is unused.

    `wrapper_modules` are the prefixes of the modules whose frames only return the result to their caller.
    """
    for frame in iterate_frames():
        code = frame.f_code
        if sites.user_file(code.co_filename):
            usage = _get_usage(code, frame.f_lasti, _is_main(frame))
            if usage is not Usage.RETURNED:
                return usage is Usage.DISCARDED
        elif code.co_filename == "<timeit-src>":
            return "_stmt" in code.co_varnames  # Otherwise the statement is a string, whose source is gone.
        elif not f"{frame.f_globals.get('__name__')}.".startswith(_PROBE_MODULES + wrapper_modules):
            return False
    return False


def is_only_awaited(frame: FrameType) -> bool:
    """Whether the call that `frame` is making is passed to `block_until_ready`, and then discarded."""
    return _is_only_awaited(frame.f_code, frame.f_lasti, _is_main(frame))


def iterate_frames() -> Iterator[FrameType]:
    """Yields the caller's frame, and then the outer ones."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def has_side_effects(sites: Sites, layers: Iterable[object]) -> bool:
    """Whether user code in one of `layers` may store or print a value while the layer is called."""
    return any(_class_has_side_effects(sites, layer_class) for layer_class in set(map(type, layers)))


@lru_cache(maxsize=1024)
def _class_has_side_effects(sites: Sites, layer_class: type) -> bool:
    """Follows the entry methods to the methods and the global functions that they name."""

    def get_methods(names: Iterable[str]) -> list[object]:
        return [vars(base).get(name) for name in names for base in layer_class.__mro__]

    pending, visited = get_methods(_ENTRY_METHODS), set[CodeType]()
    while pending:
        function = pending.pop()
        if not (inspect.isfunction(function) or isinstance(function, staticmethod | classmethod)):
            continue
        function = inspect.unwrap(function)  # type: ignore[arg-type]
        code = getattr(function, "__code__", None)
        if code is None or code in visited or not sites.user_file(code.co_filename):
            continue
        visited.add(code)
        flow = _analyze_file(code.co_filename, False)
        if flow is None or flow.has_side_effects(code.co_firstlineno):
            return True
        pending += [*get_methods(code.co_names), *map(function.__globals__.get, code.co_names)]
    return False


def _is_main(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "__main__"


@lru_cache(maxsize=4096)
def _get_usage(code: CodeType, offset: int, is_main: bool) -> Usage:
    flow, end = _analyze_file(code.co_filename, is_main), syntax.end_of_instruction(code, offset)
    return flow.get_usage(end) if flow and end else Usage.USED


@lru_cache(maxsize=4096)
def _is_only_awaited(code: CodeType, offset: int, is_main: bool) -> bool:
    flow, end = _analyze_file(code.co_filename, is_main), syntax.end_of_instruction(code, offset)
    return bool(flow and end and flow.is_only_awaited(end))


@cache
def _analyze_file(file: str, is_main: bool) -> ValueFlow | None:
    if file_and_cell(file)[1] or prompt_of(file):  # A cell's value is displayed, or read by a later cell.
        return None
    try:
        return ValueFlow(ast.parse("".join(linecache.getlines(file))), is_main)
    except SyntaxError:  # The file was edited after the process started.
        return None
