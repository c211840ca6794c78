"""Outputs that count only if no step follows. They wait undigested, and are usually dropped."""

from typing import TYPE_CHECKING

from samebits.recording.events import Site

if TYPE_CHECKING:
    from samebits.probe.arrays import Named
    from samebits.probe.outcomes import Outcomes

_MAX_BYTES = 64 << 20


class PendingOutputs:
    def __init__(self, outcomes: "Outcomes", most: int) -> None:
        self._outcomes, self._most = outcomes, most
        self.drop()

    def add(self, name: str, values: "Named", site: Site | None, size: int) -> None:
        self._outputs.append((name, values, site))
        self._bytes += size
        if len(self._outputs) > self._most or self._bytes > _MAX_BYTES:
            self.record()

    def drop(self) -> None:
        self._outputs: list[tuple[str, Named, Site | None]] = []
        self._bytes = 0

    def record(self) -> None:
        for name, values, site in self._outputs:
            self._outcomes.record("output", name, values, site, provisional=True)
        self.drop()
