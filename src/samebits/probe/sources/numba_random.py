"""Numba's generators, which `numpy.random.*` and `random.*` use in compiled code.

Each thread has its own. Numba seeds one at its first use, by calling `os.urandom` from C.
"""

import ctypes
import dis
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any

from samebits.probe.patches import patch
from samebits.probe.supply import derive
from samebits.recording.events import Knob, Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_STATE_WORD_COUNT = 624
_SEED_BYTES = 4 * _STATE_WORD_COUNT


class _RandomState(ctypes.Structure):
    """`rnd_state_t` of Numba's `_random.c`."""

    _fields_ = (
        ("index", ctypes.c_int),
        ("words", ctypes.c_uint * _STATE_WORD_COUNT),
        ("has_gauss", ctypes.c_int),
        ("gauss", ctypes.c_double),
        ("is_initialized", ctypes.c_int),
    )


class _ThreadState(threading.local):
    is_initialized = False
    """Whether one of the thread's generators has requested a seed."""
    is_resetting = False


def install(probe: "Probe", numba: Any) -> None:
    state = _ThreadState()

    @patch(os, "urandom")
    def urandom(original: Callable[[int], bytes], size: int) -> bytes:
        if size != _SEED_BYTES or not (probe.seeding or probe.knobs):
            return original(size)
        if state.is_resetting:
            return bytes(size)
        requester = probe.sites.get_caller_frame()
        if requester and (_calls_urandom(requester) or _is_pinned(probe)):
            return original(size)  # Python code asks for these bytes, and they may be a secret.
        state.is_initialized = True
        return _supply_seed(probe, numba, is_native_thread=requester is None)

    @contextmanager
    def isolate_task(task_name: str) -> Iterator[None]:
        """Discards the states that a task initializes. Those that a worker had before stay in use."""
        was_initialized = state.is_initialized
        try:
            yield
        finally:
            if state.is_initialized and not was_initialized:
                state.is_resetting = True  # Reading the address of a state initializes the state.
                helpers = numba._helperlib
                for address in (helpers.rnd_get_np_state_ptr(), helpers.rnd_get_py_state_ptr()):
                    _RandomState.from_address(address).is_initialized = 0
                state.is_resetting = state.is_initialized = False

    probe.tasks.thread_hooks.append(isolate_task)
    probe.after_fork.append(lambda: setattr(state, "is_initialized", False))


def _calls_urandom(frame: FrameType) -> bool:
    """Returns whether the current line of `frame` refers to `os.urandom`, under any global name."""
    code = frame.f_code
    names = {name for name in code.co_names if name == "urandom" or frame.f_globals.get(name) is os.urandom}
    offsets = [range(start, stop) for start, stop, line in code.co_lines() if line == frame.f_lineno]
    return bool(names) and any(
        instruction.opcode in dis.hasname and instruction.argval in names
        for instruction in dis.get_instructions(code)
        if any(instruction.offset in span for span in offsets)
    )


def _is_pinned(probe: "Probe") -> bool:
    return bool(probe.plan.pins) and probe.sites.here() in probe.plan.pins


def _supply_seed(probe: "Probe", numba: Any, is_native_thread: bool) -> bytes:
    """Derives a seed from the task or the thread, since threads request theirs in a varying order."""
    if is_native_thread:  # A worker of a parallel loop, which the main thread waits for.
        thread_name = f"worker {numba.get_thread_id()}"
        site = probe.sites.get_user_site(sys._current_frames().get(threading.main_thread().ident or 0))
    else:
        thread_name = "" if probe.tasks.get_task_name() else threading.current_thread().name
        site = probe.sites.here()
    scope = f"{probe.tasks.get_scope()}/{thread_name}"
    occurrence = probe.tasks.increment_count((Source.NUMBA_RANDOM, thread_name))
    if probe.seeding:
        return derive(_SEED_BYTES, probe.seeding.seed, scope, Source.NUMBA_RANDOM.value, occurrence)
    assert probe.knobs
    knob = Knob(Source.NUMBA_RANDOM, site)
    probe.knobs.use(knob, lambda: "numba")
    return probe.knobs.derive_value(knob, scope, occurrence, _SEED_BYTES)
