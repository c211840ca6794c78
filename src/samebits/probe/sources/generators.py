"""What the global generators of Python, NumPy and the frameworks have in common.

`run` seeds a global generator once. Diagnosis instead reseeds it before each draw for as long as the script
has not seeded it, from the knob of the line that draws. Lines then depend on each other no longer, and one
can be held while another is free.
"""

import secrets
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from samebits.probe import arrays
from samebits.probe.fingerprints import content_digest
from samebits.probe.roles import is_pool_worker
from samebits.probe.sources.arrival import Sharing
from samebits.probe.sources.entropy import fresh_seed
from samebits.probe.supply import Knobs, as_seed, rekey
from samebits.recording.events import Knob, Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

NOTED_DRAWS = 8
_SMALL_DRAW = 16
# Reseeding costs microseconds, too much for a tight loop. After this many draws, a line reseeds only when
# another line has drawn in between.
_RESEEDED_DRAWS = 2000


class Controls(NamedTuple):
    """A generator's own methods, unpatched."""

    seed: Callable[[int], object]
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    state_key: Callable[[Any], object]
    """Something hashable that tells states apart."""


class GlobalGenerator:
    def __init__(self, probe: "Probe", source: Source, controls: Controls, name: str | None = None) -> None:
        self._probe = probe
        self._source = source
        self._controls = controls
        self._name = name or source.value
        self.seeded = False
        # A script that restores a state must get the same draws again, so seeds are kept once it reads one.
        self._seeds: list[int | None] = []
        self._cursor = 0
        self._states: dict[object, int] = {}
        probe.generators.append(self)
        probe.after_fork.append(self._begin)
        self._begin()

    def _begin(self) -> None:
        self._lock = threading.RLock()
        self._sharing = Sharing(self._probe, f"the global generator of {self._source.value}")
        self._last: Knob | None = None
        if not self.seeded:
            self.supply_seed()

    def supply_seed(self) -> None:
        self.seeded = False
        if self._probe.seeding:
            self._controls.seed(as_seed(self._probe.seeding.value(self._name, 4)))

    def start_task(self) -> None:
        """Detaches an unseeded generator from the previous tasks of this worker process."""
        self._sharing.start_task()
        self._seeds, self._cursor, self._states, self._last = [], 0, {}, None
        if not self.seeded:
            self.supply_seed()

    def has_comparable_states(self) -> bool:
        """Returns whether `get_state_key` gives equal keys for equal states."""
        return self._source in (Source.PYTHON_RANDOM, Source.NUMPY_RANDOM, Source.TORCH_RANDOM)

    def get_state_key(self) -> object:
        return self._controls.state_key(self._controls.get_state())

    def start_afresh(self) -> None:
        """As if its library had only now been imported."""
        self._controls.seed(secrets.randbits(32))
        self.supply_seed()

    def snapshot(self) -> Callable[[], None]:
        """Returns what puts the generator back as it is now."""
        state, seeded = self._controls.get_state(), self.seeded

        def restore() -> None:
            self._controls.set_state(state)
            self.seeded = seeded

        return restore

    def script_seeds(self, seed: Any) -> Any:
        """The seed to use when the script asks for `seed`."""
        self.seeded = True
        if seed is None:
            return fresh_seed(self._probe, 4)
        if self._probe.knobs:
            self._sharing.reseeded()
            self._probe.clue("seeded", self._probe.sites.here(), self._source.value)
        return rekey(seed, self._probe.seeding.seed) if self._probe.seeding else seed

    def draw(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Makes one of the script's draws, in a diagnostic launch."""
        self._sharing.drawing()
        knobs = self._unseeded()
        if knobs is None:
            if is_pool_worker(self._probe.role):
                self._sharing.drawing_in_pool()
            return function(*args, **kwargs)
        with self._lock:
            if self._cursor < len(self._seeds):
                self._replay()
                return function(*args, **kwargs)
            knob, occurrence, seed = self._reseed(knobs)
            if self._states:
                self._seeds.append(seed)
                self._cursor += 1
            result = function(*args, **kwargs)
        if occurrence < NOTED_DRAWS:
            # A draw with few possible results can agree by luck, which the analysis must get to see.
            drawn = args[0] if result is None and args else result
            knobs.note(knob, content_digest(drawn if _is_small(drawn) else seed))
        return result

    def script_reads(self, read: Callable[[], Any], is_state: bool) -> Any:
        """A state or an initial seed is as good as a draw: scripts make seeds from them."""
        knobs = self._unseeded()
        if knobs is None:
            return read()
        with self._lock:
            self._reseed(knobs)
            if is_state:
                self._states[self.get_state_key()] = self._cursor
            self._last = None
            return read()

    def script_set_state(self) -> None:
        if self._probe.knobs and self._states:
            cursor = self._states.get(self.get_state_key())
            self.seeded, self._cursor = cursor is None, cursor or 0
        else:
            self.seeded = True

    def _unseeded(self) -> Knobs | None:
        return None if self.seeded or self._probe.seeding else self._probe.knobs

    def _replay(self) -> None:
        if (seed := self._seeds[self._cursor]) is not None:
            self._controls.seed(seed)
        self._cursor += 1
        self._last = None

    def _reseed(self, knobs: Knobs) -> tuple[Knob, int, int | None]:
        knob, seed = knobs.at_this_line(self._source), None
        occurrence = knobs.use(knob)
        if knobs.get_index_in_task(knob, occurrence) < _RESEEDED_DRAWS or knob != self._last:
            seed = as_seed(knobs.value(knob, occurrence, 4))
            self._controls.seed(seed)
        self._last = knob
        return knob, occurrence, seed


def _is_small(result: Any) -> bool:
    if arrays.is_array(result):
        return bool(sum(result.shape) <= _SMALL_DRAW)
    return not isinstance(result, list | tuple) or len(result) <= _SMALL_DRAW


def watched_copy(
    original: Any, generator: GlobalGenerator, new: Callable[[type], Any], own: dict[str, Callable[..., Any]]
) -> Any:
    """An instance of a subclass that passes each draw on to `original` through `generator`.

    Libraries get hold of the global instance and check its type, so patching functions would not do.
    """

    def method(name: str) -> Callable[..., Any]:
        function = own.get(name) or getattr(original, name)

        def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs) if name in own else generator.draw(function, args, kwargs)

        call.__name__ = call.__qualname__ = name
        # By this torch.compile knows NumPy's draws, which it replaces with PyTorch's.
        call.__module__ = type(original).__module__
        return call

    names = [
        name for name in dir(type(original)) if not name.startswith("_") and callable(getattr(original, name))
    ]
    members: dict[str, Any] = {name: method(name) for name in names}
    members["__reduce__"] = lambda self: original.__reduce__()
    return new(type(type(original).__name__, (type(original),), members))


def redirect(modules: list[Any], original: Any, watched: Any) -> None:
    """Points the modules' references to `original`, and to its methods, at `watched`."""
    for module in modules:
        for name, value in list(vars(module).items()):
            if value is original:
                setattr(module, name, watched)
            elif getattr(value, "__self__", None) is original:
                setattr(module, name, getattr(watched, value.__name__))
