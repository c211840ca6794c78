"""The Keras adapter. It says what the steps and outputs are, and leaves tensors and ops to the backend's."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import keras

from samebits.recording.events import Facts

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

# To the TensorFlow adapter, Keras 2 is TensorFlow code like any other.
_HAS_BACKENDS = not keras.__version__.startswith("2.")


class KerasAdapter:
    def __init__(self, probe: "Probe") -> None:
        self._settings: Mapping[str, str] = {}
        if _HAS_BACKENDS:
            from samebits.frameworks.keras import datasets, kernels, outcomes

            kernels.hold(probe, lambda: self._settings)
            datasets.install(probe)
            with probe.observing():
                outcomes.watch(probe)

    def apply(self, settings: Mapping[str, str]) -> None:
        self._settings = settings

    def too_late(self) -> list[str]:
        return []  # Its seeds come from Python's generator.

    def facts(self) -> Facts:
        flags = {}
        if _HAS_BACKENDS:
            flags = {
                "Keras backend": keras.backend.backend(),
                "Keras precision": keras.config.dtype_policy().name,
            }
        return Facts({"keras": keras.__version__}, flags)


def attach(probe: "Probe") -> KerasAdapter:
    return KerasAdapter(probe)
