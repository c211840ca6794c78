"""Evenly spaced numbers, computed in float64 from their index."""

import math
from typing import Any

import torch
from torch import Tensor

from samebits.portable.arithmetic.exponential import power
from samebits.portable.arithmetic.values import F64, Formula, Value, fma, where
from samebits.portable.internals import resize_output
from samebits.portable.primitives.apply import Index, apply
from samebits.portable.primitives.checks import require
from samebits.portable.registry import as_is, is_inexact


def _stepping(index: Value, start: Value, step: Value) -> Value:
    return fma(index.to(F64), step, start)


def _between(index: Value, start: Value, end: Value, last: Value) -> Value:
    """From the nearer end, so that both are met exactly."""
    place, step = index.to(F64), (end - start) / last
    between = where(2 * place < last, fma(place, step, start), fma(place - last, step, end))
    return where(place == 0, start, between)


def _powers_between(index: Value, base: Value, *ends: Value) -> Value:
    return power(base, _between(index, *ends))


def _filled(out: Tensor, count: int, formula: Formula, first: float, *others: float) -> Tensor:
    require(count >= 0, "the number of steps is negative, or the bounds disagree with the step's sign")
    wide = torch.scalar_tensor(first, dtype=torch.float64, device=out.device)
    numbers = apply(formula, Index(0, (count,), (1,)), wide, *others)
    return resize_output(out, numbers.shape).copy_(numbers)


@as_is()
def arange(*bounds: float, out: Tensor) -> Any:
    if not is_inexact(out) or len(bounds) == 1:  # With one bound, PyTorch comes back with three.
        return NotImplemented
    start, end, step = (*bounds, 1)[:3]
    require(step != 0 and math.isfinite(end - start), f"unsupported range: {start} -> {end} by {step}")
    return _filled(out, math.ceil((end - start) / step), _stepping, start, step)


@as_is()
def linspace(start: float, end: float, count: int, *, out: Tensor) -> Tensor:
    number = float if is_inexact(out) else int
    return _filled(out, count, _between, number(start), number(end), count - 1)


@as_is()
def logspace(start: float, end: float, count: int, base: float = 10, *, out: Tensor) -> Tensor:
    return _filled(out, count, _powers_between, base, float(start), float(end), count - 1)
