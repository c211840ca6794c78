"""Scheduling cannot be held equal, so the probe gathers evidence of it and makes it vary."""

import multiprocessing
import random
import sys
import threading
import time
from typing import TYPE_CHECKING, Any

from samebits.probe.fingerprints import content_digest
from samebits.recording.events import Knob, Site, Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_NOTED_ARRIVALS = 2000
_WATCHED_GENERATORS = 1000
_JITTERED_USES = 100
_JITTER_SECONDS = 0.003
_jitter = random.Random()


def _jostle(probe: "Probe", uses: int) -> None:
    """A race that an idle machine always resolves one way is still a race."""
    if uses < _JITTERED_USES and probe.plan.knobs and probe.plan.knobs.held is not None:
        time.sleep(_JITTER_SECONDS * _jitter.random())


class Sharing:
    """Notices threads that take turns at one generator."""

    def __init__(self, probe: "Probe", name: str) -> None:
        self._probe = probe
        self._name = name
        self._last: threading.Thread | None = None
        self._sites: dict[threading.Thread, Site | None] = {}
        self._seeded_here = False
        self._draws_in_threads = 0

    def reseeded(self) -> None:
        self._seeded_here = True

    def start_task(self) -> None:
        self._seeded_here = False

    def drawing(self) -> None:
        thread = threading.current_thread()
        if thread is not threading.main_thread():
            self._draws_in_threads += 1
            _jostle(self._probe, self._draws_in_threads)
        last, self._last = self._last, thread
        if last is None or last is thread:
            return
        # A thread that comes back after another has drawn, or that cuts in on a worker still running.
        overlaps = last is not threading.main_thread() and last.is_alive()
        site = self._probe.sites.here()
        if overlaps or (thread in self._sites and thread is not threading.main_thread()):
            self._probe.clue("shared-generator", self._sites.get(last) or site, self._name)
        self._sites = {known: at for known, at in self._sites.items() if known.is_alive()} | {thread: site}

    def drawing_in_pool(self) -> None:
        if not self._seeded_here:
            self._seeded_here = True
            self._probe.clue("shared-generator", self._probe.sites.here(), self._name)


# Each is kept alive, so that a later generator cannot be taken for it.
_own_generators: dict[int, tuple[object, Sharing]] = {}


def own_generator_drawn(probe: "Probe", generator: object, key: int) -> None:
    """A draw from a generator that the script built, and may have handed to several threads."""
    if threading.active_count() > 1:
        if len(_own_generators) > _WATCHED_GENERATORS:
            _own_generators.clear()
        _own_generators.setdefault(key, (generator, Sharing(probe, "one generator")))[1].drawing()


def arrived(probe: "Probe", item: Any, site: Site, is_writer: bool = False) -> None:
    assert probe.knobs
    knob = Knob(Source.ARRIVAL, site)
    earlier = probe.knobs.use(knob, lambda: "writer" if is_writer else None)
    if is_writer:
        _jostle(probe, earlier)
    if earlier < _NOTED_ARRIVALS:
        with probe.observing():
            probe.knobs.note(knob, content_digest(item))


class Arrivals:
    """Stands in for an iterator of results, and notes each."""

    def __init__(self, probe: "Probe", items: Any, site: Site) -> None:
        self._probe, self._items, self._site = probe, items, site

    def __getattr__(self, name: str) -> Any:
        return getattr(self._items, name)

    def __iter__(self) -> "Arrivals":
        return self

    def __next__(self) -> Any:
        item = next(self._items)
        arrived(self._probe, item, self._site)
        return item


def written(probe: "Probe", item: Any, site: Site) -> None:
    """An item goes into something that other threads, tasks or processes may reach."""
    in_thread = threading.current_thread() is not threading.main_thread()
    in_task = "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop()
    if in_thread or in_task:
        arrived(probe, item, site, is_writer=True)
    elif probe.knobs and multiprocessing.parent_process():  # Only a reader can see in which order.
        _jostle(probe, probe.knobs.use(Knob(Source.ARRIVAL, site), lambda: "writer"))
