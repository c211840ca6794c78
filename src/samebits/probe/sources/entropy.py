"""Randomness that comes from the operating system."""

import linecache
import os
import random
import re
import sys
import tempfile
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

from samebits.notebook.names import file_and_cell
from samebits.probe.patches import patch
from samebits.probe.sites import package_of
from samebits.probe.supply import as_seed
from samebits.recording.events import Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

# These make names with a generator of their own, and the same name twice would be the wrong file.
# Copying or unpickling builds a generator only to overwrite its state.
_LEFT_ALONE = {"tempfile", "datasets.fingerprint", "copy"}
_NAME_THEIR_CODE = {"tensorflow.python.autograph.pyct.loader"}


def fresh_seed(probe: "Probe", size: int) -> int | None:
    """A seed for a generator that was given none, or None to leave that to the system."""
    if not (probe.seeding or probe.knobs):
        return None
    requester = probe.sites.requester()
    module = requester.f_globals.get("__name__")
    if module in _LEFT_ALONE:
        return None
    if probe.seeding:
        return as_seed(probe.seeding.for_generator(module, size))
    assert probe.knobs
    knob = probe.knobs.at_this_line(Source.NEW_GENERATOR)
    occurrence = probe.knobs.use(knob, lambda: "seeded" if passes_a_seed(requester) else probe.sites.via())
    return as_seed(probe.knobs.value(knob, occurrence, size))


def passes_a_seed(frame: FrameType) -> bool:
    """NumPy's RandomState asks for entropy even when it is given a seed, and then discards it."""
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    given = re.search(r"RandomState\((?:seed=)?(\w+)\)", line)
    return bool(given and (given[1].isdigit() or isinstance(frame.f_locals.get(given[1]), int)))


def _supplied_bytes(probe: "Probe", size: int, via: str | None = None) -> bytes | None:
    """`os.urandom` stays real unless a line is pinned, or held for an experiment under a secret key."""
    if not (probe.plan.pins or probe.knobs) or not isinstance(size, int) or size <= 0:
        return None
    requester = probe.sites.requester()
    while package_of(requester) == via and requester.f_back:
        requester = requester.f_back
    if package_of(requester) in sys.stdlib_module_names and not probe.sites.user_file(
        requester.f_code.co_filename
    ):
        return None  # Authentication keys and the names of shared memory.
    if requester.f_globals.get("__name__") in _NAME_THEIR_CODE:
        return None
    site = probe.sites.here()
    if probe.seeding and site and site in probe.plan.pins:
        probe.clue("pinned", site)
        return probe.seeding.value(f"pin in {file_and_cell(site.file)[0]}", size)
    if probe.knobs:
        knob = probe.knobs.at_this_line(Source.URANDOM)
        occurrence = probe.knobs.use(knob)
        if probe.knobs.is_held(knob):
            return probe.knobs.value(knob, occurrence, size)
    return None


def install(probe: "Probe") -> None:
    if not (probe.plan.pins or probe.knobs):
        return

    def urandom(original: Callable[[int], bytes], size: int) -> bytes:
        return _supplied_bytes(probe, size) or original(size)

    patch(os, "urandom")(urandom)
    patch(random, "_urandom")(urandom)  # Behind SystemRandom and `secrets`.

    @patch(vars(tempfile)["_RandomNameSequence"], "__next__")
    def next_name(original: Callable[..., str], names: Any) -> str:
        supplied = _supplied_bytes(probe, 8, via="tempfile")
        return (
            "".join(names.characters[byte % len(names.characters)] for byte in supplied)
            if supplied
            else original(names)
        )

    def watch_uuid1(uuid: Any) -> None:
        @patch(uuid, "uuid1")
        def uuid1(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            supplied = _supplied_bytes(probe, 16)
            return uuid.UUID(bytes=supplied, version=1) if supplied else original(*args, **kwargs)

    register_post_import_hook(watch_uuid1, "uuid")
