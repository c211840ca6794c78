"""`numpy.random`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from samebits.probe.patches import patch
from samebits.probe.sources.entropy import fresh_seed
from samebits.probe.sources.generators import Controls, GlobalGenerator, redirect, watched_copy
from samebits.recording.events import Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


def install(probe: "Probe", module: Any) -> None:
    instance = module.mtrand._rand
    controls = Controls(
        instance.seed, lambda: instance.get_state(legacy=False), instance.set_state, _state_key
    )
    generator = GlobalGenerator(probe, Source.NUMPY_RANDOM, controls)

    # Every generator without a seed, of any class, gets its entropy here.
    @patch(module.bit_generator, "randbits")
    def randbits(original: Callable[[int], int], bits: int) -> int:
        supplied = fresh_seed(probe, bits // 8)
        return original(bits) if supplied is None else supplied

    if probe.knobs:
        _watch_draws(module, instance, generator)
    else:
        patch(module, "seed")(lambda original, seed=None: original(generator.script_seeds(seed)))


def _watch_draws(module: Any, instance: Any, generator: GlobalGenerator) -> None:
    def set_state(state: Any) -> None:
        instance.set_state(state)
        generator.script_set_state()

    def get_state(legacy: bool = True) -> Any:
        return generator.script_reads(lambda: instance.get_state(legacy), is_state=True)

    def seed(seed: Any = None) -> None:
        instance.seed(generator.script_seeds(seed))

    own: dict[str, Callable[..., Any]] = {"seed": seed, "get_state": get_state, "set_state": set_state}
    watched = watched_copy(instance, generator, lambda subclass: subclass(instance._bit_generator), own)
    redirect([module, module.mtrand], instance, watched)

    def set_bit_generator(original: Callable[[Any], None], bit_generator: Any) -> None:
        original(bit_generator)
        instance.__init__(bit_generator)
        generator.seeded = True

    if hasattr(module, "set_bit_generator"):
        patch(module, "set_bit_generator")(set_bit_generator)


def _state_key(state: dict[str, Any]) -> object:
    return tuple(part.tobytes() if hasattr(part, "tobytes") else part for part in state["state"].values())
