"""The `random` module."""

import random
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from samebits.probe.patches import patch
from samebits.probe.sources.entropy import fresh_seed
from samebits.probe.sources.generators import Controls, GlobalGenerator, redirect, watched_copy
from samebits.recording.events import Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


def install(probe: "Probe") -> None:
    instance = vars(random)["_inst"]
    controls = Controls(instance.seed, instance.getstate, instance.setstate, hash)

    # Python reseeds it from the system in a forked child, whatever the parent did.
    probe.after_fork.append(lambda: setattr(generator, "seeded", False))
    generator = GlobalGenerator(probe, Source.PYTHON_RANDOM, controls)

    @patch(random.Random, "seed")  # Its constructor calls this too.
    def seed_instance(original: Callable[..., None], self: Any, a: Any = None, version: int = 2) -> None:
        original(self, fresh_seed(probe, 16) if a is None else a, version)

    @patch(random, "seed")
    def seed(original: Callable[..., None], a: Any = None, version: int = 2) -> None:
        original(generator.script_seeds(a), version)

    def setstate(state: Any) -> None:
        instance.setstate(state)
        generator.script_set_state()

    if probe.knobs:
        own: dict[str, Callable[..., Any]] = {
            "seed": random.seed,
            "getstate": lambda: generator.script_reads(instance.getstate, is_state=True),
            "setstate": setstate,
        }
        redirect([random], instance, watched_copy(instance, generator, random.Random.__new__, own))
