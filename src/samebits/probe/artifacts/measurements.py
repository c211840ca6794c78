"""Logs readings of timers and memory counters, and replays those of a reference launch.

That shows which printed or written values follow from them, also where a library takes the reading. In
`check`, the clock readings of the user's own lines are factors of their own: see `sources/calls.py`.
"""

import pickle
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

from samebits.probe.artifacts.log import CaptureLog, Measurement, read_capture_log
from samebits.probe.patches import patch
from samebits.probe.sites import package_of
from samebits.recording.environment import printable
from samebits.recording.events import Site
from samebits.recording.writer import event_file

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_Caller = tuple[Site, int]

MAX_READINGS_PER_CALLER = 20_000
_CLOCKS = tuple(
    name + unit for name in ("time", "monotonic", "perf_counter", "process_time") for unit in ("", "_ns")
)
_COUNTERS = {
    "os": ("times",),
    "resource": ("getrusage",),
    "tracemalloc": ("get_traced_memory",),
    "psutil": (
        *("virtual_memory", "cpu_percent"),
        *(f"Process.{name}" for name in ("memory_info", "memory_full_info", "memory_percent", "cpu_times")),
    ),
    "torch": (
        *(f"cuda.{prefix}memory_{name}" for prefix in ("", "max_") for name in ("allocated", "reserved")),
        "cuda.Event.elapsed_time",
    ),
}
# These read the clock for timeouts, caches and progress bars, and must keep the real one.
_UNWATCHED_PACKAGES = frozenset(
    {*sys.stdlib_module_names, "samebits", "filelock", "tqdm", "rich", "psutil", "joblib", "loky"}
    | {"urllib3", "requests", "httpx", "httpcore", "grpc", "zmq", "tensorboard", "tensorboardX"}
    | {"torch", "triton", "tensorflow", "jax", "numba", "llvmlite", "keras", "orbax"}
)
_WATCHED_MODULES = frozenset({"timeit", "joblib.memory", "joblib.logger"})
"""These only measure durations, although their packages also have timeouts."""


def install(probe: "Probe", log: CaptureLog, reference: str | None) -> None:
    recorder = _MeasurementRecorder(probe, log, reference)
    register_post_import_hook(partial(_patch_functions, _CLOCKS, recorder.read_clock), "time")
    for module_name, names in _COUNTERS.items():
        register_post_import_hook(partial(_patch_functions, names, recorder.read_counter), module_name)


def _patch_functions(names: tuple[str, ...], replacement: Callable[..., Any], module: Any) -> None:
    for dotted_name in names:
        *owner_names, name = dotted_name.split(".")
        owner = reduce(lambda outer, inner: getattr(outer, inner, None), owner_names, module)
        if hasattr(owner, name):
            patch(owner, name)(replacement)


class _MeasurementRecorder:
    def __init__(self, probe: "Probe", log: CaptureLog, reference: str | None) -> None:
        self._probe, self._log, self._reference = probe, log, reference
        self._reset()
        probe.after_fork.append(self._reset)

    def _reset(self) -> None:
        self._counts: Counter[_Caller] = Counter()
        self._clock_offsets: dict[object, Any] = {}
        vars(self).pop("_reference_values", None)

    @cached_property
    def _reference_values(self) -> dict[_Caller, list[bytes]]:
        values = defaultdict(list)
        if self._reference and (path := event_file(self._reference, self._probe.role)).exists():
            for record in read_capture_log(path):
                if isinstance(record, Measurement):
                    values[record.site, record.instruction_offset].append(record.pickled_value)
        return values

    def read_clock(self, original: Callable[[], Any]) -> Any:
        value = original()
        if self._probe.is_compiling() or (caller := self._get_caller(is_clock=True)) is None:
            return value
        # Past the reference's readings the clock goes on from the last replayed one, so no timeout fires.
        result = self._replay(caller, value + self._clock_offsets.get(original, 0))
        self._clock_offsets[original] = result - value
        return result

    def read_counter(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        value = original(*args, **kwargs)
        caller = None if self._probe.is_compiling() else self._get_caller(is_clock=False)
        return value if caller is None else self._replay(caller, value)

    def _get_caller(self, is_clock: bool) -> _Caller | None:
        """Returns a key for the line that takes the reading, or None if it must get the real value."""
        frame = sys._getframe(2).f_back  # Behind the wrapper that `patch` installs.
        if frame is None:
            return None
        package, path = package_of(frame), frame.f_code.co_filename
        if (user_file := self._probe.sites.user_file(path)) or package == "__main__":
            if is_clock and self._probe.knobs:
                return None
        elif package in _UNWATCHED_PACKAGES and frame.f_globals.get("__name__") not in _WATCHED_MODULES:
            return None
        return Site(user_file or printable(path), frame.f_lineno or 0), frame.f_lasti

    def _replay(self, caller: _Caller, value: Any) -> Any:
        index = self._counts[caller]
        if index < MAX_READINGS_PER_CALLER:
            self._counts[caller] += 1
            reference_values = self._reference_values.get(caller, ())
            if index < len(reference_values):
                value = pickle.loads(reference_values[index])
            self._log.append(Measurement(*caller, pickle.dumps(value)))
        return value
