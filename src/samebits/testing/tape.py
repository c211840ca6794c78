"""Notes what one call gets from the operating system, line by line, so that another can be given the same.

The stand-ins are in place only during a call. Nothing is instrumented: they replace the originals in their
own modules and in the user's globals.
"""

import inspect
import os
import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import date, datetime
from functools import partial
from typing import Any, TypeVar

from samebits.diagnosis.hints import only_seeds
from samebits.probe.patches import Replacement, replace_member
from samebits.probe.sites import Sites, package_of
from samebits.probe.sources.calls import WATCHERS, another_day
from samebits.probe.sources.entropy import passes_a_seed
from samebits.probe.supply import Seeding
from samebits.recording.events import Knob, Source

Value = TypeVar("Value")

_CALENDAR = ("time", "time_ns", "strftime", "ctime", "now", "utcnow", "today")
_system_bytes = os.urandom
_playing: list["Tape"] = []


class Tape:
    def __init__(self, sites: Sites, reference: "Tape | None" = None, held: Collection[Knob] = ()) -> None:
        self.sites, self._reference, self._held = sites, reference, held
        self.readings: defaultdict[Knob, list[Any]] = defaultdict(list)

    def supply(self, knob: Knob, fresh: Value) -> Value:
        own = self.readings[knob]
        earlier = self._reference.readings[knob] if self._reference and knob in self._held else ()
        own.append(value := earlier[len(own)] if len(own) < len(earlier) else fresh)
        return value

    def entropy(self, source: Source, size: int) -> bytes:
        fresh, requester = _system_bytes(size), self.sites.requester()
        # Python's own are authentication keys and the names of shared memory.
        if (
            package_of(requester) in sys.stdlib_module_names
            or passes_a_seed(requester)
            or self.sites.via() == "import"
        ):
            return fresh
        return self.supply(Knob(source, self.sites.here()), fresh)

    def clock(self, name: str, reading: Any, args: Any) -> Any:
        """Libraries keep the real clock, and so does whatever may be a deadline for one."""
        if not self.sites.user_file(self.sites.requester().f_code.co_filename):
            return reading
        site = self.sites.here()
        if self._reference and (name in _CALENDAR or only_seeds(site)):
            reading = another_day(reading, args)
        return self.supply(Knob(Source.CLOCK, site), reading)

    @contextmanager
    def playing(self, function: object) -> Iterator[None]:
        with ExitStack() as undo:
            _playing.append(self)
            undo.callback(_playing.pop)
            stand_ins = _stand_ins()
            for namespace in (vars(time), vars(os), vars(random), *self._user_globals()):
                for name, value in list(namespace.items()):
                    if id(value) in stand_ins:
                        undo.callback(namespace.__setitem__, name, value)
                        namespace[name] = stand_ins[id(value)]
            for cell in getattr(function, "__closure__", None) or ():
                with suppress(KeyError, ValueError):  # It holds something else, or nothing yet.
                    value, cell.cell_contents = cell.cell_contents, stand_ins[id(cell.cell_contents)]
                    undo.callback(setattr, cell, "cell_contents", value)
            for owner, name in ((datetime, "now"), (datetime, "utcnow"), (date, "today")):
                undo.callback(replace_member, owner, name, original := vars(owner)[name])
                replace_member(owner, name, classmethod(partial(_read_date, original)))
            yield

    def _user_globals(self) -> Iterator[dict[str, Any]]:
        for name, module in list(sys.modules.items()):
            namespace = vars(module) if type(module) is type(sys) or name == "__main__" else {}
            path = namespace.get("__file__")
            if name == "__main__" or (isinstance(path, str) and self.sites.user_file(path)):
                yield namespace


def _read_clock(original: Callable[..., Any], /, *args: Any) -> Any:
    reading = original(*args)
    return _playing[-1].clock(original.__name__, reading, args) if _playing else reading


def _read_date(original: Any, owner: type, /, *args: Any, **kwargs: Any) -> Any:
    reading = original.__get__(None, owner)(*args, **kwargs)
    return _playing[-1].clock(original.__name__, reading, args) if _playing else reading


def _urandom(original: Callable[[int], bytes], size: int) -> bytes:
    return _playing[-1].entropy(Source.URANDOM, size) if _playing else original(size)


def _stand_ins() -> dict[int, Replacement]:
    """By the original's id. What a test has replaced already, such as a frozen clock, stays as it is."""
    clocks = ((time, name, _read_clock) for package, name in WATCHERS if package == "time")
    return {
        id(original): Replacement(f"{module.__name__}:{name}", original, stand_in)
        for module, name, stand_in in [(os, "urandom", _urandom), *clocks]
        if inspect.isbuiltin(original := getattr(module, name, None))
    }


class GlobalSeeding(Seeding):
    """Seeds the global generators, or without a seed lets them vary. All others are left to chance."""

    def __init__(self, tape: Tape, seed: int | None) -> None:
        super().__init__(seed or 0, "main")
        self._tape, self._is_seeded = tape, seed is not None

    def value(self, purpose: str, size: int) -> bytes:
        if self._is_seeded:
            return super().value(purpose, size)
        return self._tape.supply(Knob(Source(purpose.partition(" on ")[0])), _system_bytes(size))

    def for_generator(self, module: object, size: int) -> bytes:
        return self._tape.entropy(Source.NEW_GENERATOR, size)
