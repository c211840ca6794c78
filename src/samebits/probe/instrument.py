"""Runs the user's own files in instrumented form. Nothing on disk changes, bytecode caches included."""

import ast
import builtins
import os
import runpy
import sys
import threading
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any

from samebits.probe.patches import on_audit, patch
from samebits.probe.plan import Assignment
from samebits.probe.rewrite import HELPER_PREFIX, TRACING_HELPERS, instrument
from samebits.probe.sources import arrival, calls, sets
from samebits.probe.sources.library_calls import CallTracer
from samebits.recording.events import Site

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


def install(probe: "Probe", assignment: Assignment) -> None:
    @patch(threading.Thread, "start")
    def start(original: Callable[..., None], thread: threading.Thread) -> None:
        if probe.sites.via() in (None, "concurrent", "multiprocessing", "joblib"):
            probe.clue("thread", probe.sites.here(), probe.sites.via() or "")
        original(thread)

    @patch(BaseProcess, "start")
    def start_process(original: Callable[..., None], process: BaseProcess) -> None:
        if probe.sites.via() != "torch":  # A loader's workers keep the order.
            probe.clue("process", probe.sites.here())
        original(process)

    def variable_set(name: bytes | str, value: bytes | str) -> None:
        if os.fsdecode(name) == "PYTHONHASHSEED" and os.fsdecode(value) != assignment.hash_seed:
            probe.clue("hash-seed-set", probe.sites.here())

    on_audit("os.putenv", variable_set)
    if assignment.instrument:
        _publish_helpers(probe)
        if trace := probe.plan.call_trace:
            tracer = CallTracer(probe, trace)
            for name in TRACING_HELPERS:
                setattr(builtins, HELPER_PREFIX + name, getattr(tracer, name))
        _intercept_compilation(probe)


def _publish_helpers(probe: "Probe") -> None:
    # Each returns early in a way that torch.compile can trace without breaking the graph.
    def iterate(value: Any, file: str, line: int) -> Any:
        if isinstance(value, (set, frozenset)) and not probe.is_compiling():
            return sets.iterated(probe, value, Site(file, line))
        return value

    def pass_on(value: Any, file: str, line: int) -> Any:
        if isinstance(value, (set, frozenset)) and not probe.is_compiling():
            sets.passed(probe, value, Site(file, line))
        return value

    def call(function: Any, file: str, line: int) -> Any:
        if probe.is_compiling() or (watcher := calls.watcher_for(function)) is None:
            return function
        return lambda *args, **kwargs: watcher(probe, Site(file, line), function, args, kwargs)

    def share(value: Any, file: str, line: int) -> Any:
        if not probe.is_compiling():
            arrival.written(probe, value, Site(file, line))
        return value

    for name, helper in {"iterate": iterate, "pass": pass_on, "call": call, "share": share}.items():
        setattr(builtins, HELPER_PREFIX + name, helper)


def _intercept_compilation(probe: "Probe") -> None:
    def instrumented(path: str) -> CodeType | None:
        name = probe.sites.user_file(path)
        if name is None or path.endswith(".pyc"):
            return None
        tree = instrument(ast.parse(Path(path).read_bytes(), path), name)
        return compile(tree, path, "exec", dont_inherit=True)

    @patch(SourceFileLoader, "get_code")  # Imports, and `python -m`.
    def get_code(original: Callable[..., Any], loader: SourceFileLoader, name: str) -> Any:
        return instrumented(loader.get_filename(name)) or original(loader, name)

    # A spawned child runs the main script through runpy, which then finds this before the built-in.
    def compile_script(source: bytes, path: str, mode: str, **options: Any) -> Any:
        return instrumented(path) or compile(source, path, mode, **options)

    vars(runpy)["compile"] = compile_script

    waiting = False

    def expect_script(path: str) -> None:
        nonlocal waiting
        waiting = True

    def run_script(code: CodeType) -> None:
        """The interpreter compiles the main script with no hook, so this runs it first and then exits."""
        nonlocal waiting
        if waiting:
            waiting = False
            if replacement := instrumented(code.co_filename):
                _run_as_main(replacement)

    on_audit("cpython.run_file", expect_script)
    on_audit("exec", run_script)


def _run_as_main(code: CodeType) -> None:
    try:
        exec(code, vars(sys.modules["__main__"]))
    except Exception as error:  # Shown as Python would, without the probe's frames above the script's.
        assert error.__traceback__
        error.__traceback__ = error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        raise SystemExit(1) from None
    raise SystemExit
