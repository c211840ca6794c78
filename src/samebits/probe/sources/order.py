"""Notes the order in which a collection came, and gives the reference launch's order again."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from samebits.probe.supply import Knobs
from samebits.recording.digest import digest_bytes
from samebits.recording.events import Knob

Item = TypeVar("Item")


class Order(NamedTuple):
    content: bytes
    """A digest of the items, whatever their order."""
    cause: bytes
    """A digest of what decided the order, such as the items' hashes."""
    ranks: bytes
    """For each place, the item's index in sorted order."""

    @classmethod
    def parse(cls, reading: bytes) -> "Order":
        return cls(reading[:8], reading[8:16], reading[16:])


def _digest(data: bytes) -> bytes:
    return digest_bytes(data).to_bytes(8, "little")


def reorder(
    knobs: Knobs, knob: Knob, items: Sequence[Item], names: Sequence[str], causes: Sequence[int] = ()
) -> list[Item] | None:
    """The order to use in place of the natural one, if it is another."""
    by_name = sorted(range(len(items)), key=names.__getitem__)
    ranks = array("I", sorted(range(len(items)), key=by_name.__getitem__))
    natural = Order(
        _digest("\0".join([names[i] for i in by_name]).encode(errors="replace")),
        _digest(array("q", sorted(causes)).tobytes()),
        ranks.tobytes(),
    )
    noted = knobs.in_reference(knob, knobs.use(knob))
    reference = Order.parse(noted) if noted else None
    if reference and reference.content == natural.content:
        if knobs.is_held(knob):
            ranks = array("I", reference.ranks)
        elif reference.ranks == natural.ranks and reference.cause != natural.cause:
            ranks.reverse()  # Other hashes, and the same order by luck: two class names do so half the time.
    knobs.note(knob, natural.content + natural.cause + ranks.tobytes())
    return None if ranks.tobytes() == natural.ranks else [items[by_name[rank]] for rank in ranks]
