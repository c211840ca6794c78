"""Values that stand in for the operating system's randomness."""

import hashlib
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from samebits.probe.plan import Assignment
from samebits.recording.events import Knob, Reading, Source, Used
from samebits.recording.reader import read_process
from samebits.recording.writer import event_file

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_WORD = 1 << 32
# Past these, a knob goes its natural way and can no longer be held.
_MAX_READINGS = 200_000
_MAX_READING_BYTES = 32 << 20


def derive(size: int, *parts: object) -> bytes:
    return hashlib.shake_128("\0".join(map(str, parts)).encode(errors="replace")).digest(size)


def as_seed(value: bytes) -> int:
    return int.from_bytes(value, "little")


def rekey(seed: Any, run_seed: int) -> Any:
    """The script's own seed as run `run_seed` uses it. Distinct seeds stay distinct, and in range."""
    if run_seed == 0:
        return seed
    offset = as_seed(derive(8, "rekey", run_seed)) % (_WORD - 1) + 1
    if hasattr(seed, "tolist"):
        seed = seed.tolist()
    if isinstance(seed, int):
        # Adding, unlike XOR, does not cancel when a script seeds with `initial_seed()`.
        return seed - seed % _WORD + (seed + offset) % _WORD
    if isinstance(seed, list | tuple):
        return [rekey(word, run_seed) for word in seed]
    return f"{offset}:{seed!r}" if isinstance(seed, str | bytes | bytearray | float) else seed


class Seeding:
    """The values of `run`. They never depend on a line number, so that a comment changes no result."""

    def __init__(self, seed: int, role: str) -> None:
        self.seed = seed
        self._role = role
        self._counts: Counter[str] = Counter()

    def value(self, purpose: str, size: int) -> bytes:
        self._counts[purpose] += 1
        return derive(size, self.seed, self._role, purpose, self._counts[purpose])

    def for_generator(self, module: object, size: int) -> bytes:
        """Counted by module, so that a library that is imported only sometimes shifts no other seed."""
        return self.value(f"generator in {module}", size)


class Knobs:
    """The values of a diagnostic launch. A knob's values depend on no other knob."""

    def __init__(self, probe: "Probe", assignment: Assignment) -> None:
        self._probe = probe
        self._assignment = assignment
        self._counts: Counter[Knob] = Counter()
        self._bytes: Counter[Knob] = Counter()
        self._scope = probe.role
        self._counts_before_task: Counter[Knob] = Counter()
        self._reference: dict[Knob, list[bytes]] | None = None

    def at_this_line(self, source: Source) -> Knob:
        return Knob(source, self._probe.sites.here())

    def is_held(self, knob: Knob) -> bool:
        return self._assignment.held is None or knob in self._assignment.held

    def use(self, knob: Knob, via: Callable[[], str | None] | None = None) -> int:
        """Counts a use, and returns how many came before."""
        earlier = self._counts[knob]
        self._counts[knob] = earlier + 1
        if not earlier:
            self._probe.write(Used(knob, self._probe.now(), (via or self._probe.sites.via)()))
        return earlier

    def start_task(self, task_name: str) -> None:
        """Makes `value` depend on `task_name` and on the uses within that task, instead of on the process."""
        self._scope, self._counts_before_task = task_name, self._counts.copy()

    def get_index_in_task(self, knob: Knob, occurrence: int) -> int:
        return occurrence - self._counts_before_task[knob]

    def value(self, knob: Knob, occurrence: int, size: int) -> bytes:
        return self.derive_value(knob, self._scope, self.get_index_in_task(knob, occurrence), size)

    def derive_value(self, knob: Knob, scope: str, index: int, size: int, is_constant: bool = False) -> bytes:
        """Returns `size` bytes, which are the reference's if `knob` is held or `is_constant` is true."""
        key = self._assignment.held_key if is_constant or self.is_held(knob) else self._assignment.free_key
        return derive(size, key, scope, knob.source.value, knob.site, index)

    def has_room(self, knob: Knob) -> bool:
        return self._counts[knob] < _MAX_READINGS and self._bytes[knob] < _MAX_READING_BYTES

    def note(self, knob: Knob, value: bytes) -> None:
        self._bytes[knob] += len(value)
        self._probe.write(Reading(knob, value))

    def in_reference(self, knob: Knob, occurrence: int) -> bytes | None:
        """What the same process noted at the same use in the reference launch."""
        if self._reference is None:
            folder = self._assignment.reference
            self._reference = read_process(event_file(folder, self._probe.role)).readings if folder else {}
        readings = self._reference.get(knob, ())
        return readings[occurrence] if occurrence < len(readings) else None
