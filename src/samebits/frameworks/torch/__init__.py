"""The PyTorch adapter."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING

import torch

from samebits.errors import UnportableError
from samebits.frameworks.torch import choices, devices, draws, facts, generators, internals, ranks, tensors
from samebits.frameworks.torch.guards import Flags, needs_workspace_variable
from samebits.frameworks.torch.outcomes import watch_outcomes
from samebits.recording.events import Facts

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


class TorchAdapter:
    def __init__(self, probe: "Probe") -> None:
        self._probe = probe
        self._flags = Flags(probe)
        self._portable = ExitStack()

    def apply(self, settings: Mapping[str, str]) -> None:
        self._flags.hold(settings)
        self._portable.close()
        if settings.get("portable") == "on":
            if torch.__version__ < "2.9":
                raise UnportableError(f"portable mode needs PyTorch 2.9, and this is {torch.__version__}")
            from samebits.portable.mode import portable_ops

            self._portable.enter_context(portable_ops(self._probe, settings.get("allow", "").split(",")))

    def too_late(self) -> list[str]:
        missed = []
        if generators.has_drawn_unseeded():
            missed.append(
                "PyTorch has already drawn random numbers without a seed, perhaps a model's initial weights. "
                "Call samebits.seed before that."
            )
        if torch.cuda.is_initialized() and needs_workspace_variable():
            missed.append(
                "cuBLAS may have started without CUBLAS_WORKSPACE_CONFIG. Call samebits.seed earlier."
            )
        return missed

    def facts(self) -> Facts:
        return facts.describe(self._probe.settings.get("portable") == "on")


def attach(probe: "Probe") -> TorchAdapter:
    probe.is_compiling = internals.is_compiling
    tensors.register()
    if probe.plan.simulate != "never" or probe.plan.transfers != "off":
        from samebits.transfers import attachment

        attachment.attach(probe)
    if "device" in probe.settings:
        devices.redirect(probe, probe.settings["device"])
    generators.install(probe)
    ranks.install(probe)
    if probe.settings.get("draws") == "cpu":
        draws.follow_setting(probe)
    if probe.plan.evidence:
        choices.install(probe)
    if probe.outcomes:
        if torch.version.cuda and probe.plan.simulate == "never":
            tensors.digest_on_devices(probe)
        with probe.observing():
            watch_outcomes(probe, probe.outcomes)
    return TorchAdapter(probe)
