"""How wrong an op may be. Ops are known by their names, in any framework's spelling."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samebits.recording.digest import UNITS
from samebits.recording.events import Grade

# What libraries may compute from operands that they first cut to TF32 or bfloat16.
_CONTRACTIONS = re.compile(
    r"(?i)(?<!ga|cu)mm|conv(?!ert)|(?<!bi)linear(?!\dd)|matmul|einsum|dot|mv(?!l)|lstm|gru|rnn|attention"
    r"|transformer|cdist"
)
# What adds up in the tensor's own dtype, even in half precision.
_SCATTERING = re.compile(
    r"(?i)index|scatter|segment|embedding|put|cum|col2im|pool|upsample|grid_sampler|pad|unfold"
)
# Their results scale with their inputs, so that a small result has a small error.
_HOMOGENEOUS = re.compile(
    r"(?i)_?(foreach_)?(add|addc?(mul|div)|r?sub|mul|(real)?div|lerp|r?sqrt|square|reciprocal|neg|(reduce_)?(sum|mean)"
    r"|(leaky_)?relu|clamp.*|.*pool.*|upsample.*|index.*|scatter.*|embedding.*|cat|to_copy|copy)(v2)?_?"
)
_BACKWARD = re.compile(r"backward|Grad")
_CUT_OPERANDS = 1.5 * 2**-8
_VARIED = 16
_FLOAT32 = UNITS["float32"]
_TF32_DROPS = (1 << 13) - 1


class Floats(NamedTuple):
    """A floating-point tensor. The values may be in a wider dtype than its own."""

    dtype: str
    values: NDArray[Any]

    @property
    def unit(self) -> float:
        """The relative error of one rounding. For float64 it also covers the reference's own."""
        return max(UNITS[self.dtype], 2**-50)

    @property
    def limits(self) -> "np.finfo[Any]":
        return np.finfo("float32" if self.dtype == "bfloat16" else self.dtype)


class Bounds(NamedTuple):
    """On an error in units of the result's size plus its sensitivity."""

    usual: float
    worst: float
    """What rounding can reach if every error has the same sign, as in a long sum of equal terms."""
    contracts: bool

    def grade(self, excess: float, result: Floats) -> Grade:
        if excess <= self.usual:
            return "rounding"
        if excess <= _CUT_OPERANDS and (self.contracts or _fits_tf32(result)):
            return "reduced-precision"
        return "rounding" if excess <= self.worst else "defect"


def _fits_tf32(result: Floats) -> bool:
    if result.dtype != "float32" or result.values.size < 2:
        return False
    return not (result.values.astype(np.float32).view(np.int32) & _TF32_DROPS).any()


def bounds_for(
    name: str, pointwise: bool, unit: float, inputs: Sequence[Floats], outputs: Sequence[Floats]
) -> Bounds:
    contracts = bool(_CONTRACTIONS.search(name))
    terms = 1.0 if pointwise else _reduction_length(contracts, inputs, outputs)
    if unit <= _FLOAT32:
        usual = max(512 if contracts else 64, 4 * math.sqrt(terms))  # In float32, TF32's errors begin at 512.
        return Bounds(unit * usual, unit * max(256, terms), contracts)
    accumulator = unit if _SCATTERING.search(name) else _FLOAT32
    return Bounds(8 * unit, 8 * unit + accumulator * terms, contracts)


def _reduction_length(contracts: bool, inputs: Sequence[Floats], outputs: Sequence[Floats]) -> float:
    """An upper estimate of how many terms one element of the result adds up."""
    sizes = sorted((tensor.values.size for tensor in inputs), reverse=True)
    smallest = max(1, min(tensor.values.size for tensor in outputs))
    if contracts and len(sizes) > 1:  # An m-by-k times a k-by-n matrix gives k.
        return max(math.sqrt(sizes[0] * sizes[1] / smallest), sizes[0] / smallest)
    return max(sizes[0] / smallest, *(length for tensor in inputs for length in tensor.values.shape), 1)


def is_too_narrow(name: str, dtype: str, result: Floats) -> bool:
    """Whether a right kernel can fail in half precision: by overflow, or by rounding to another pixel."""
    overflowed = dtype == "float16" and not np.isfinite(result.values).all()
    return overflowed or (UNITS[dtype] > _FLOAT32 and "grid_sampler" in name)


def is_only_scaled(result: Floats, exact: NDArray[Any], bounds: Bounds) -> bool:
    """Cut operands leave noise. They change the scale alone only if one is constant, and then by less."""
    values, exact = result.values.ravel(), exact.ravel()
    scale = np.dot(values, exact) / np.dot(exact, exact)
    if not abs(scale - 1) > 1.05 * UNITS["bfloat16"] or np.unique(exact[:4096]).size < _VARIED:
        return False
    return bool(np.linalg.norm(values - scale * exact) <= bounds.usual * np.linalg.norm(exact))


def floor_of(name: str, inputs: Sequence[Floats]) -> float:
    """Many formulas subtract from 1 inside, which leaves an absolute error however small the result is."""
    if _CONTRACTIONS.search(name) or _HOMOGENEOUS.fullmatch(name):
        return 0.0
    if _BACKWARD.search(name):  # Which argument is the gradient differs by framework.
        sizes = (np.abs(np.nan_to_num(tensor.values, posinf=0, neginf=0)).max(initial=0) for tensor in inputs)
        return float(next(sizes) if "backward" in name else max(sizes))
    return 1.0
