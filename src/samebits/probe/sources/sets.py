"""The order in which a set is iterated."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from samebits.probe import arrays
from samebits.probe.fingerprints import fingerprint
from samebits.probe.sources.order import reorder
from samebits.recording.events import Knob, Site, Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

AnySet = set[Any] | frozenset[Any]
_INSPECTED = 8


class _Reordered(set[Any]):
    """A copy of a set that iterates in a given order."""

    def __init__(self, items: list[Any]) -> None:
        super().__init__(items)
        self._items = items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)


def _ordered_by(item: Any) -> Source | None:
    """What the item's hash depends on, if on anything but its value."""
    if isinstance(item, str | bytes):
        return Source.STRING_SET
    if isinstance(item, tuple | frozenset):
        found = {_ordered_by(part) for part in item}
        return next((source for source in (Source.OBJECT_SET, Source.STRING_SET) if source in found), None)
    if hash(item) in (object.__hash__(item), id(item)):
        return Source.OBJECT_SET
    return None if isinstance(item, int | float) or arrays.is_array(item) else Source.STRING_SET


def varies(value: AnySet) -> Source | None:
    if len(value) < 2 or type(value).__iter__ not in (set.__iter__, frozenset.__iter__):
        return None
    return _ordered_by(tuple(islice(value, _INSPECTED)))


def iterated(probe: "Probe", value: AnySet, site: Site) -> AnySet:
    source = varies(value)
    if source is None or probe.knobs is None or not probe.knobs.has_room(knob := Knob(source, site)):
        return value
    items = list(value)
    order = reorder(probe.knobs, knob, items, [fingerprint(item) for item in items], [hash(i) for i in items])
    return value if order is None else _Reordered(order)


def passed(probe: "Probe", value: AnySet, site: Site) -> None:
    """A set goes to a function that may iterate over it out of sight."""
    if varies(value):
        probe.clue("set-passed", site)
