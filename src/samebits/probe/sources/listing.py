"""The order in which a folder is listed."""

import glob
import os
import pathlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from samebits.probe.patches import patch
from samebits.probe.sources.order import reorder
from samebits.recording.digest import digest_bytes
from samebits.recording.events import Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_HOUSEKEEPERS = ("import", "importlib", "shutil")


class _Entries:
    """Behaves like the result of `os.scandir`."""

    def __init__(self, entries: list[os.DirEntry[Any]]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[os.DirEntry[Any]]:
        return self

    def __next__(self) -> os.DirEntry[Any]:
        return next(self._entries)

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _digest(names: list[str]) -> str:
    return f"{digest_bytes(os.fsencode('/'.join(names))):x}"


def _order(probe: "Probe") -> str:
    return probe.settings.get("file_order", "natural")


def _is_watched(probe: "Probe") -> bool:
    return bool(probe.plan.knobs or probe.plan.evidence)


def arranged(probe: "Probe", items: list[Any], name: Callable[[Any], Any] = lambda name: name) -> list[Any]:
    """A listing in the order that this launch gives it."""
    order = _order(probe)
    if order != "natural":
        items = sorted(items, key=name, reverse=order == "reversed")
    if not _is_watched(probe) or len(items) < 2 or probe.sites.via() in _HOUSEKEEPERS:
        return items
    names = [os.fsdecode(name(item)) for item in items]
    with probe.observing():
        if not probe.chooses("listing", _digest(names), subject=_digest(sorted(names))):
            return sorted(items, key=name)
    if probe.knobs and order == "natural":
        knob = probe.knobs.at_this_line(Source.LISTING)
        if probe.knobs.has_room(knob):
            return reorder(probe.knobs, knob, items, names) or items
    return items


def install(probe: "Probe") -> None:
    @patch(os, "listdir")
    def listdir(original: Callable[..., list[Any]], path: Any = None) -> list[Any]:
        return arranged(probe, original(path))

    @patch(os, "scandir")
    def scandir(original: Callable[..., Any], path: Any = None) -> Any:
        if _order(probe) == "natural" and not _is_watched(probe):
            return original(path)
        with original(path) as entries:
            return _Entries(arranged(probe, list(entries), lambda entry: entry.name))

    if hasattr(os, "fwalk"):
        os.supports_fd.update((os.listdir, os.scandir))
    # Python 3.10 and 3.13 copied the functions into classes, before they were patched.
    for holder in (getattr(pathlib, "_NormalAccessor", None), getattr(glob, "_StringGlobber", None)):
        for name in ("listdir", "scandir"):
            if type(getattr(holder, name, None)) is type(len):
                setattr(holder, name, getattr(os, name))
