"""Softmax and its logarithm."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.portable.arithmetic.exponential import exp, log
from samebits.portable.arithmetic.values import Formula, Value, fma, largest, total, where
from samebits.portable.primitives.apply import apply
from samebits.portable.primitives.shapes import sorted_dims
from samebits.portable.registry import kernel


def exponentials(x: Value) -> tuple[Value, Value, Value]:
    """The row's largest, the exponentials relative to it, and their total."""
    peak = largest(x)
    terms = exp(x - peak)
    return peak, terms, total(terms)


def softmax(x: Value) -> Value:
    _, terms, mass = exponentials(x)
    return terms / mass.to(x.type)


def safe_softmax(x: Value) -> Value:
    """A row that is masked throughout gets zeros."""
    return where(x == -math.inf, 0, softmax(x))


def log_softmax(x: Value) -> Value:
    peak, _, mass = exponentials(x)
    return (x - peak) - log(mass).to(x.type)


def softmax_gradient(gradient: Value, y: Value) -> Value:
    return y * (gradient - total(gradient * y).to(y.type))


def log_softmax_gradient(gradient: Value, y: Value) -> Value:
    return fma(-exp(y), total(gradient).to(y.type), gradient)


def _along(formula: Formula, dim: int, *tensors: Tensor, dtype: torch.dtype | None = None) -> Any:
    rank = tensors[0].ndim
    return apply(formula, *tensors, over=tuple(dim - rank for dim in sorted_dims(dim, rank)), dtype=dtype)


def _forward(formula: Formula, x: Tensor, dim: int, half_to_float: bool) -> Any:
    return _along(formula, dim, x, dtype=torch.float32 if half_to_float else None)


def _backward(formula: Formula, gradient: Tensor, y: Tensor, dim: int, input_dtype: torch.dtype) -> Any:
    return _along(formula, dim, gradient, y, dtype=input_dtype)


kernel("_softmax")(partial(_forward, softmax))
kernel("_log_softmax")(partial(_forward, log_softmax))
kernel("_softmax_backward_data")(partial(_backward, softmax_gradient))
kernel("_log_softmax_backward_data")(partial(_backward, log_softmax_gradient))


@kernel()
def _safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    return _along(safe_softmax, dim, x.to(dtype) if dtype else x)


# The `out=` overloads of these have kernels of their own.
kernel("softmax")(Tensor.softmax)
kernel("log_softmax")(Tensor.log_softmax)
