"""Notes each copy and each wait in the user's process. It works alike on a real and on a simulated GPU."""

from typing import TYPE_CHECKING

from samebits.transfers.watch import beats, outside_ops
from samebits.transfers.watch.crossings import Crossings
from samebits.transfers.watch.ledger import Ledger
from samebits.transfers.watch.origins import Origins

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


def install(probe: "Probe") -> None:
    ledger = Ledger(probe)
    origins = Origins(ledger)
    beats.install(ledger, origins)
    if probe.plan.transfers == "costs":
        outside_ops.install(ledger, origins)
        Crossings(ledger, origins).switch_on()
