"""What two sides' scripts and libraries chose for themselves: flags, autocast, workers, folder order."""

from collections import defaultdict
from typing import NamedTuple

from samebits.recording.events import Choice, Site
from samebits.recording.reader import Recording
from samebits.settings import SETTINGS

_KINDS = {
    **{name: setting.kind for name, setting in SETTINGS.items()},
    **dict.fromkeys(("autocast", "reductions", "flush_denormal"), "precision"),
    **dict.fromkeys(("enable_x64", "matmul precision"), "precision"),
    **dict.fromkeys(("threefry_partitionable", "prng_impl"), "input"),
    "listing": "file-order",
    "num_workers": "worker-count",
    "batch_size": "batch-size",
}
_OF_DATA = ("listing", "num_workers", "batch_size")


class Chosen(NamedTuple):
    name: str
    site: Site | None
    values: tuple[str | None, str | None]
    """None for a side that leaves it alone."""

    @property
    def kind(self) -> str:
        return _KINDS.get(self.name, "backend")

    @property
    def differs(self) -> bool:
        return self.values[0] != self.values[1]

    @property
    def is_of_data(self) -> bool:
        return self.name in _OF_DATA


def choices_of(a: Recording, b: Recording) -> list[Chosen]:
    """Those that differ first. A choice about data is listed only if it differs."""
    subjects: defaultdict[tuple[str, str], tuple[list[Choice], list[Choice]]] = defaultdict(lambda: ([], []))
    for side, recording in enumerate((a, b)):
        for choice in recording.choices:
            subjects[choice.name, choice.subject][side].append(choice)
    found: list[Chosen] = []
    for (name, _), sides in subjects.items():
        if name in _OF_DATA and not all(sides) and name != "num_workers":
            continue
        for side, choices in enumerate(sides):
            for choice in choices:
                other = _counterpart(choice, sides[1 - side])
                values = (other, choice.value) if side else (choice.value, other)
                if not (name == "num_workers" and choice.value == "0" and other is None):
                    found.append(Chosen(name, choice.site, values))
    by_line: dict[tuple[str, Site | None], Chosen] = {}
    for chosen in sorted(found, key=lambda chosen: not chosen.differs):
        if chosen.differs or not chosen.is_of_data:
            by_line.setdefault((chosen.name, chosen.site), chosen)
    return list(by_line.values())


def _counterpart(choice: Choice, others: list[Choice]) -> str | None:
    """What the other side chose: the same if it ever did, or else what it chose at that line."""
    best = max(
        others, key=lambda other: (other.value == choice.value, other.site == choice.site), default=None
    )
    return best.value if best else None
