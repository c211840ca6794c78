"""OpenCV's generator.

Each thread has its own, which starts from a constant, so results vary only where scheduling assigns tasks to
the workers of a pool: a task continues the sequence of the worker's previous task.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from samebits.probe.patches import patch
from samebits.probe.supply import as_seed, derive
from samebits.recording.events import Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_RANDOM_FUNCTIONS = ("randu", "randn", "randShuffle", "kmeans", "grabCut")
_SEED_BYTES = 3  # `setRNGSeed` takes a C int.


class _ThreadState(threading.local):
    is_seeded = False
    """Whether the script has called `setRNGSeed` in this thread, outside a task or in the current one."""
    first_task_name: str | None = None
    """The first task that drew in this thread."""


def install(probe: "Probe", cv2: Any) -> None:
    if not hasattr(cv2, "setRNGSeed") or hasattr(cv2.setRNGSeed, "__wrapped__"):
        return  # The package imports its extension module under the same name.
    state, set_seed = _ThreadState(), cv2.setRNGSeed

    @patch(cv2, "setRNGSeed")
    def record_seed(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        state.is_seeded = True
        if probe.knobs:
            probe.clue("seeded", probe.sites.here(), Source.OPENCV_RANDOM.value)

    @contextmanager
    def seed_task(task_name: str) -> Iterator[None]:
        was_seeded = state.is_seeded
        if probe.seeding and not was_seeded:
            set_seed(as_seed(derive(_SEED_BYTES, probe.seeding.seed, task_name, Source.OPENCV_RANDOM.value)))
        try:
            yield
        finally:
            state.is_seeded = was_seeded

    def draw_numbers(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        task_name, knobs = probe.tasks.get_task_name(), probe.knobs
        if task_name and knobs and not (state.is_seeded or probe.seeding):
            knob = knobs.at_this_line(Source.OPENCV_RANDOM)
            knobs.use(knob)
            state.first_task_name = state.first_task_name or task_name
            is_constant = state.first_task_name == task_name
            occurrence = probe.tasks.increment_count(knob)
            set_seed(as_seed(knobs.derive_value(knob, task_name, occurrence, _SEED_BYTES, is_constant)))
        return original(*args, **kwargs)

    probe.tasks.thread_hooks.append(seed_task)
    if probe.knobs:
        for name in _RANDOM_FUNCTIONS:
            patch(cv2, name)(draw_numbers)
