"""Puts the simulated GPU and the watch into the user's process. Neither knows of the other."""

import os
from typing import TYPE_CHECKING

import torch

from samebits.frameworks.torch import internals

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


def attach(probe: "Probe") -> None:
    if not internals.CAN_RECORD_OPS:
        probe.notify(f"`transfers` and the simulated GPU need PyTorch 2.9, and this is {torch.__version__}")
        os._exit(2)  # An exception would only fail `import torch`, which scripts may catch.
    from samebits.transfers import constructors, simulation, watch

    plan = probe.plan
    simulates = plan.simulate == "always" or (
        plan.simulate == "without-gpu" and not torch.cuda.device_count()
    )
    if simulates or plan.transfers == "costs":
        os.environ["TORCHDYNAMO_DISABLE"] = "1"  # Compiled code would hide its ops and their lines.
        constructors.build_on_host_first()
    if simulates:
        probe.clue("simulated", None)
        simulation.install()
    if plan.transfers != "off":
        watch.install(probe)
