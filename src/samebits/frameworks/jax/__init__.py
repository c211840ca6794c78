"""The JAX adapter."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import jax

from samebits.frameworks.jax import facts, internals, keys, tensors
from samebits.frameworks.jax.flags import Flags
from samebits.recording.events import Facts

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


class JaxAdapter:
    def __init__(self, probe: "Probe") -> None:
        self._flags = Flags(probe)
        with _needing_hooks(probe, "hold the settings"):
            self._flags.install()

    def apply(self, settings: Mapping[str, str]) -> None:
        self._flags.hold(settings)

    def too_late(self) -> list[str]:
        return []  # Keys are explicit, so nothing can have been drawn without a seed.

    def facts(self) -> Facts:
        return facts.describe(self._flags.settings)


@contextmanager
def _needing_hooks(probe: "Probe", purpose: str) -> Iterator[None]:
    try:
        yield
    except internals.MISSING as error:
        probe.notify(f"JAX {jax.__version__} lacks a hook that is needed to {purpose}: {error}")


def attach(probe: "Probe") -> JaxAdapter:
    tensors.register()
    keys.install(probe)
    if probe.outcomes:
        with _needing_hooks(probe, "see steps, outputs and ops"):
            from samebits.frameworks.jax.outcomes import watch_outcomes

            watch_outcomes(probe, probe.outcomes)
    return JaxAdapter(probe)
