"""Follows a difference back through the collectives, to the ranks on which it began.

An exchange can be where a difference came from if a rank sent other values, a suspect received them, and no
rank that received them went on to agree. The weak point is a harmless number, such as a time, which one rank
broadcasts just before all ranks differ by themselves. Only a third run, a control, tells that from a seed.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import takewhile

from samebits.recording.events import SENT_BYTES, Exchange
from samebits.recording.reader import Job, Process, world_size

_Key = tuple[int, str, int]
"""A step, a channel and a count. The same on all ranks that take part in an exchange."""


@dataclass(frozen=True)
class Onset:
    ranks: list[int]
    world_size: int
    role: str
    """Of the first of the ranks."""
    exchange: Exchange | None
    """One in which they sent other values."""


@dataclass
class _Round:
    """One exchange on all of its ranks."""

    receivers: set[int] = field(default_factory=set)
    agreeing: set[int] = field(default_factory=set)
    differing: dict[int, Exchange] = field(default_factory=dict)


def trace_back(
    a: Job, b: Job, position: int, differing: set[int], agreeing: set[int], control: Job | None = None
) -> Onset | None:
    """`differing` and `agreeing` are the ranks with an outcome at `position` that does so.

    `control` has the outcomes of `a`, so whatever it sends otherwise is harmless.
    """
    size = world_size(a)
    # It may have come from a rank that is missing, or whose exchanges were not watched.
    if not (len(a) == len(b) == size and all(process.exchanged for process in (*a.values(), *b.values()))):
        return None
    rounds: defaultdict[_Key, _Round] = defaultdict(_Round)
    orders: dict[int, list[_Key]] = {}
    for rank in a.keys() & b.keys():
        own, other = _exchanges(a[rank], position), _exchanges(b[rank], position)
        orders[rank] = list(own)
        in_control = _exchanges(control[rank], position) if control and rank in control else {}
        for key, (exchange, digest) in own.items():
            if exchange.receives:
                rounds[key].receivers.add(rank)
            if exchange.sends and key in other:
                if digest == other[key][1]:
                    rounds[key].agreeing.add(rank)
                elif key not in in_control or digest == in_control[key][1]:
                    rounds[key].differing[rank] = exchange

    suspects, cleared, passage = set(differing), set(agreeing), None
    earlier = orders.get(min(suspects), [])
    while earlier:
        key = earlier.pop()
        found = rounds.pop(key, None)
        if found and found.differing and found.receivers & suspects and not found.receivers & cleared:
            if not suspects <= found.differing.keys():
                suspects, passage = set(found.differing), None
                earlier = list(takewhile(key.__ne__, orders[min(suspects)]))
            passage = passage or found.differing[min(suspects)]
            cleared |= found.agreeing
    return Onset(sorted(suspects), size, a[min(suspects)].role, passage)


def _exchanges(process: Process, position: int) -> dict[_Key, tuple[Exchange, bytes]]:
    """Of that step and the one before, whose gradients may have changed only the optimizer's state."""
    found = {}
    counts: Counter[tuple[int, str]] = Counter()
    for batch in process.exchanged:
        if position - 1 <= batch.position <= position:
            for index, exchange in enumerate(batch.exchanges or ()):
                counts[channel := (batch.position, exchange.channel)] += 1
                found[(*channel, counts[channel])] = (
                    exchange,
                    batch.digests[index * SENT_BYTES :][:SENT_BYTES],
                )
    return found
