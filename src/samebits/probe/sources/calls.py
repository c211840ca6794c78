"""Functions that are watched where the user's own code calls them, and nowhere else.

Libraries keep the real clock, so no timeout is disturbed.
"""

import json
import time
from collections.abc import Callable
from datetime import date, datetime, timedelta
from numbers import Integral
from typing import TYPE_CHECKING, Any

from samebits.probe.sources import arrival, sets
from samebits.recording.events import Knob, Site, Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

Watcher = Callable[["Probe", Site, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


def _replayed(source: Source) -> Watcher:
    def watch(probe: "Probe", site: Site, function: Any, args: Any, kwargs: Any) -> Any:
        value, knobs, knob = function(*args, **kwargs), probe.knobs, Knob(source, site)
        assert knobs and probe.plan.knobs
        if not knobs.has_room(knob):
            return value
        occurrence, is_date = knobs.use(knob), isinstance(value, date)
        if not knobs.is_held(knob):
            if knob in probe.plan.knobs.shifted:
                value = another_day(value, args)
        elif noted := knobs.in_reference(knob, occurrence):
            value = type(value).fromisoformat(json.loads(noted)) if is_date else json.loads(noted)
        knobs.note(knob, json.dumps(value.isoformat() if is_date else value).encode())
        return value

    return watch


def another_day(reading: Any, args: Any) -> Any:
    """Two launches are seconds apart, which a seed made from the date or the hour would not show."""
    if isinstance(reading, str):
        return (
            time.strftime(args[0], (datetime.now() - _SHIFT).timetuple())
            if len(args) == 1 and isinstance(args[0], str)
            else reading
        )
    if isinstance(reading, date):
        return reading - _SHIFT
    return reading + int(_SHIFT.total_seconds()) * (10**9 if isinstance(reading, int) else 1)


def _allocation(probe: "Probe", site: Site, function: Any, args: Any, kwargs: Any) -> Any:
    allocated = function(*args, **kwargs)
    probe.memory.fill(allocated, site)
    return allocated


def _constructor(probe: "Probe", site: Site, function: Any, args: Any, kwargs: Any) -> Any:
    """`Tensor(2, 3)` allocates, and `Tensor([2, 3])` copies."""
    allocates = args and all(isinstance(a, Integral) or type(a).__name__ == "Size" for a in args)
    return _allocation(probe, site, function, args, kwargs) if allocates else function(*args, **kwargs)


def _array_constructor(probe: "Probe", site: Site, function: Any, args: Any, kwargs: Any) -> Any:
    wraps_buffer = len(args) > 2 or "buffer" in kwargs
    return function(*args, **kwargs) if wraps_buffer else _allocation(probe, site, function, args, kwargs)


def _resize(probe: "Probe", site: Site, function: Any, args: Any, kwargs: Any) -> Any:
    tensor = function.__self__
    kept = tensor.untyped_storage().nbytes() // tensor.element_size() - tensor.storage_offset()
    resized = function(*args, **kwargs)
    if resized.numel() > kept and resized.is_contiguous():
        probe.memory.fill(resized.view(-1)[kept:], site)
    return resized


def _masked_ufunc(probe: "Probe", site: Site, function: Any, args: Any, kwargs: Any) -> Any:
    """Without `out`, NumPy leaves the elements outside `where` unwritten."""
    result = function(*args, **kwargs)
    if (
        "where" not in kwargs
        or kwargs.get("out") is not None
        or len(args) > function.nin
        or function.nout > 1
    ):
        return result
    out = result.copy()
    probe.memory.fill(out, site)
    return function(*args, **kwargs | {"out": out}) if out.ndim else result


def _set_pop(probe: "Probe", site: Site, function: Any, args: Any, kwargs: Any) -> Any:
    owner = function.__self__
    if not isinstance(owner, set) or not 1 < len(owner) <= _MAX_POPPED or not sets.varies(owner):
        return function()
    item = next(iter(sets.iterated(probe, owner, site)))
    owner.remove(item)
    return item


def _draw(probe: "Probe", site: Site, function: Any, args: Any, kwargs: Any) -> Any:
    if (owner := getattr(function, "__self__", None)) is not None:
        arrival.own_generator_drawn(probe, owner, id(owner))
    return function(*args, **kwargs)


def _one_arrival(probe: "Probe", site: Site, function: Any, args: Any, kwargs: Any) -> Any:
    item = function(*args, **kwargs)
    arrival.arrived(probe, item, site)
    return item


def _arrivals(probe: "Probe", site: Site, function: Any, args: Any, kwargs: Any) -> Any:
    return arrival.Arrivals(probe, function(*args, **kwargs), site)


def _awaited_arrivals(probe: "Probe", site: Site, function: Any, args: Any, kwargs: Any) -> Any:
    arrival.written(probe, None, site)
    return function(*args, **kwargs)


_SHIFT = timedelta(days=400, hours=1, minutes=1, seconds=1)
_MAX_POPPED = 5000  # Each pop notes the whole set.
_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "clock_gettime")
_DRAWS = (
    *("random", "rand", "randn", "randint", "randrange", "integers", "uniform", "normal", "standard_normal"),
    *("gauss", "choice", "choices", "sample", "shuffle", "permutation"),
)
_TENSOR_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Byte", "Bool", "")

# By top-level package and name.
WATCHERS: dict[tuple[str, str], Watcher] = {
    **{("time", name + unit): _replayed(Source.CLOCK) for name in _CLOCKS for unit in ("", "_ns")},
    **{("time", name): _replayed(Source.CLOCK) for name in ("strftime", "ctime")},
    **{("datetime", name): _replayed(Source.CLOCK) for name in ("now", "utcnow", "today")},
    ("pandas", "now"): _replayed(Source.CLOCK),
    **{(package, "getpid"): _replayed(Source.IDENTITY) for package in ("posix", "nt")},
    ("builtins", "id"): _replayed(Source.IDENTITY),
    ("builtins", "hash"): _replayed(Source.HASH),
    ("builtins", "pop"): _set_pop,
    **{("numpy", name): _allocation for name in ("empty", "empty_like")},
    **{
        ("torch", name): _allocation for name in ("empty", "empty_like", "new_empty", "to_empty", "skip_init")
    },
    **{("torch", f"{kind}Tensor"): _constructor for kind in _TENSOR_TYPES},
    ("torch", "new"): _constructor,
    ("torch", "resize_"): _resize,
    ("numpy", "ndarray"): _array_constructor,
    **{(package, name): _draw for package in ("random", "numpy") for name in _DRAWS},
    **{(package, "get"): _one_arrival for package in ("queue", "_queue", "multiprocessing")},
    ("multiprocessing", "recv"): _one_arrival,
    ("multiprocessing", "imap_unordered"): _arrivals,
    ("concurrent", "as_completed"): _arrivals,
    ("asyncio", "as_completed"): _awaited_arrivals,
}
WATCHED_NAMES = frozenset({"default_timer", *(name for _, name in WATCHERS)})


def watcher_for(function: Any) -> Watcher | None:
    if type(function).__name__ == "ufunc":
        return _masked_ufunc
    home = getattr(function, "__module__", None)
    if home is None:  # A method written in C.
        owner = getattr(function, "__self__", None)
        home = (owner if isinstance(owner, type) else type(owner)).__module__
    return WATCHERS.get((str(home).partition(".")[0], getattr(function, "__name__", "")))
