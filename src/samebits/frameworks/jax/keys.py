"""JAX has no global generator. Making a key from an integer is its seeding call."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from samebits.probe.patches import patch
from samebits.probe.supply import rekey

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


def install(probe: "Probe") -> None:
    def make_key(original: Callable[..., Any], /, seed: Any, **options: Any) -> Any:
        if probe.seeding and probe.seeding.seed:
            seed = _rekeyed(seed, probe.seeding.seed)
        return original(seed, **options)

    for name in ("key", "PRNGKey"):
        patch(jax.random, name)(make_key)


def _rekeyed(seed: Any, run_seed: int) -> Any:
    if isinstance(seed, int):
        return rekey(seed, run_seed)
    if not (hasattr(seed, "dtype") and jax.numpy.issubdtype(seed.dtype, np.integer)):
        return seed  # JAX says what is wrong with it.
    if not isinstance(seed, jax.Array):
        return seed if seed.ndim else rekey(seed, run_seed)
    # It may be a tracer. As in `rekey`, the lower 32 bits wrap around.
    low = seed.astype(np.uint32)
    moved = low + np.uint32(rekey(0, run_seed))
    return moved if seed.dtype.itemsize <= 4 else seed - low.astype(seed.dtype) + moved.astype(seed.dtype)
