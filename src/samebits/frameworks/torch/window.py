"""Switches the dispatch mode on while ops are recorded, in every thread and loader worker."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from samebits.frameworks.torch import internals
from samebits.frameworks.torch.ops import Recorder, buffer_of
from samebits.probe.patches import patch
from samebits.probe.plan import WINDOW_OPEN
from samebits.probe.window import OpWindow

if TYPE_CHECKING:
    from samebits.probe.outcomes import Outcomes


class Recorders:
    def __init__(self, window: OpWindow, outcomes: "Outcomes", module_path: Callable[[], str | None]) -> None:
        self._window, self._outcomes, self._module_path = window, outcomes, module_path
        self._recorders = threading.local()
        window.buffers.append(lambda value: buffer_of(value) if isinstance(value, torch.Tensor) else None)
        outcomes.at_boundary.append(self._follow_window)
        window.probe.after_fork.append(self._forked)
        internals.keep_modes_from_guards(self._step_aside)
        internals.keep_modes_from_forward_ad(self._step_aside)
        self._follow_window()

        @patch(threading.Thread, "start")
        def start(original: Callable[..., None], thread: threading.Thread) -> None:
            if not window.is_over:
                patch(thread, "run")(self._run_recorded)
            original(thread)

        def fetch(original: Callable[..., Any], /, *args: Any) -> Any:
            """A loader worker makes no steps, so it goes by whether its parent's window is open."""
            if outcomes.active or torch.utils.data.get_worker_info() is None:
                return original(*args)
            window.open = window.probe.signalled(WINDOW_OPEN)
            return self._run_recorded(original, *args) if window.open else original(*args)

        for fetcher in internals.FETCHERS:
            patch(fetcher, "fetch")(fetch)

    def _recorder(self) -> Recorder:
        if not hasattr(self._recorders, "own"):
            self._recorders.own = Recorder(self._window, self._window.log, self._module_path)
        recorder: Recorder = self._recorders.own
        return recorder

    def _switch(self, on: bool) -> None:
        recorder = self._recorder()
        recorder.wanted, on = on, on and not recorder.aside
        if on and not recorder.pushed:
            internals.push_mode(recorder)
            recorder.pushed = True
        elif recorder.pushed and not on:
            recorder.pushed = not internals.pop_mode(recorder)

    def _step_aside(self) -> Callable[[], None]:
        def shift(by: int) -> None:
            with self._window.probe.observing():
                recorder = self._recorder()
                recorder.aside += by
                self._switch(recorder.wanted)

        shift(1)
        return lambda: shift(-1)

    def _run_recorded(self, function: Callable[..., Any], *args: Any) -> Any:
        with self._window.probe.observing():
            self._recorder().move_to(self._window.position)
            self._switch(True)
        try:
            return function(*args)
        finally:
            with self._window.probe.observing():
                self._switch(False)
                self._recorder().move_to(self._window.position)

    def _forked(self) -> None:
        self._switch(False)
        self._recorders = threading.local()
        self._follow_window()

    def _follow_window(self) -> None:
        if self._outcomes.active:
            self._recorder().move_to(self._window.position)
            # Leaving inference mode restores the thread's dispatch keys, whatever the stack holds.
            if not torch.is_inference_mode_enabled():
                self._switch(self._window.open)
