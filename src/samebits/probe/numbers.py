"""A tensor's bytes as numbers. It imports NumPy, so the probe loads it only once a framework has."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from samebits.probe.float64.bounds import Floats
from samebits.recording.digest import UNITS, Block


def from_bfloat16(bits: NDArray[Any]) -> NDArray[Any]:
    """It is the upper half of a float32."""
    widened = bits.astype(np.uint32)
    widened <<= 16
    return widened.view(np.float32)


def floats_of(block: Block | None) -> Floats | None:
    """A copy. None unless the tensor is of a usual floating-point dtype."""
    if block is None or block.dtype not in UNITS:
        return None
    if block.dtype == "bfloat16":
        values = from_bfloat16(np.frombuffer(block.data, np.uint16))
    else:
        values = np.frombuffer(block.data, block.dtype).copy()
    return Floats(block.dtype, values.reshape(block.shape))


def one_ulp_off(block: Block | None) -> NDArray[Any] | None:
    """The values, each with its last bit flipped. Zeros stay, or pruned weights would come to life."""
    if (found := floats_of(block)) is None:
        return None
    bits = found.values.view(f"u{found.values.itemsize}")
    flipped = (bits ^ bits.dtype.type(1 << 16 if found.dtype == "bfloat16" else 1)).view(found.values.dtype)
    return np.where(np.isfinite(found.values) & (found.values != 0), flipped, found.values)
