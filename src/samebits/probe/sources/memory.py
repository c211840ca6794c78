"""What uninitialised memory holds. It is often zero by luck, so diagnosis decides."""

from typing import TYPE_CHECKING, Any

from samebits.probe import arrays
from samebits.recording.events import Knob, Site, Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

# Small, exact in every float type, and unlikely as a result. Integers must be valid indices.
HELD_FLOAT, FREE_FLOAT = 0.011779785156250, -0.02331542968750
# A replay buffer counts on pages that it never touches costing nothing.
_MAX_FILLED = 1 << 24


def _fillings(array: Any) -> tuple[Any, Any]:
    dtype = str(array.dtype)
    return (HELD_FLOAT, FREE_FLOAT) if "float" in dtype or "complex" in dtype else (0, 1)


def _front(array: Any) -> Any:
    """The part of an array that gets filled, free of any gradient."""
    array = array.detach() if hasattr(array, "detach") else array
    size = 1
    for length in array.shape[1:]:
        size *= length
    return array[: max(1, _MAX_FILLED // max(1, size))] if array.shape else array


class Memory:
    def __init__(self, probe: "Probe") -> None:
        self._probe = probe
        self._shapes: set[tuple[str, tuple[int, ...]]] = set()
        self._unverified: list[tuple[Site, Any, Any]] = []

    def fill(self, allocated: Any, site: Site) -> None:
        knobs = self._probe.knobs
        assert knobs
        knob = Knob(Source.MEMORY, site)
        first = not knobs.use(knob)
        # A model's state leaves out the buffers that are not saved.
        found = (
            [*allocated.parameters(), *allocated.buffers()] if hasattr(allocated, "buffers") else allocated
        )
        for _, array in arrays.arrays_in(found):
            if not any(kind in str(array.dtype) for kind in ("float", "int", "bool", "complex")):
                continue
            held, free = _fillings(array)
            front, value = _front(array), held if knobs.is_held(knob) else free
            try:
                front[...] = value
            except RuntimeError:  # Sparse and quantised tensors cannot be assigned to.
                continue
            self._shapes.add((str(array.dtype), tuple(array.shape)))
            if first and value:
                self._unverified.append((site, front, value))

    def look_for_unwritten(self) -> None:
        """By the time a model is called, what is going to be initialised usually has been."""
        unverified, self._unverified = self._unverified, []
        for site, front, value in unverified:
            if arrays.read(front) and (front == value).any():
                self._probe.clue("never-written", site)

    def without_filling(self, buffer: Any) -> Any:
        """The unused end of a memory bank makes no two runs differ. If it is read, the weights show it."""
        if not self._shapes or (str(buffer.dtype), tuple(buffer.shape)) not in self._shapes:
            return buffer
        held, free = _fillings(buffer)
        return buffer * ((buffer != held) & (buffer != free)) + 0
