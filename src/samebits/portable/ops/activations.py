"""Activation functions and their gradients."""

from typing import Any

import torch
from torch import Tensor

from samebits.portable.arithmetic import exponential
from samebits.portable.arithmetic.basics import at_least, at_most
from samebits.portable.arithmetic.exponential import exp, expm1, sigmoid, tanh
from samebits.portable.arithmetic.special import normal_density, normal_probability
from samebits.portable.arithmetic.values import Value, fma, where
from samebits.portable.primitives.apply import apply, new
from samebits.portable.primitives.checks import require
from samebits.portable.registry import kernel, pointwise, reject

# GELU's tanh form is x * sigmoid(x * (LINEAR + CUBIC * x**2)), where LINEAR is the square root of 8 / pi.
_GELU_LINEAR = 1.5957691216057308
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


@pointwise()
def relu(x: Value) -> Value:
    return where(x <= 0, 0, x)


@pointwise(deciding=1)
def threshold(x: Value, limit: Value, value: Value) -> Value:
    return where(x <= limit, value, x)


@pointwise()
def threshold_backward(gradient: Value, x: Value, limit: Value) -> Value:
    return where(x <= limit, 0, gradient)


@pointwise("leaky_relu", "_prelu_kernel")
def leaky_relu(x: Value, slope: Value) -> Value:
    return where(x > 0, x, x * slope)


@pointwise()
def leaky_relu_backward(gradient: Value, x: Value, slope: Value, is_result: Value | None = None) -> Value:
    return where(x > 0, gradient, gradient * slope)


@pointwise()
def _prelu_kernel_backward(gradient: Value, x: Value, slope: Value) -> tuple[Value, Value]:
    return leaky_relu_backward(gradient, x, slope), where(x > 0, 0, x * gradient)


@pointwise(deciding=1)
def hardtanh(x: Value, low: Value, high: Value) -> Value:
    return at_most(at_least(x, low), high)


@pointwise()
def hardtanh_backward(gradient: Value, x: Value, low: Value, high: Value) -> Value:
    return where((x > low) & (x < high), gradient, 0)


@pointwise()
def hardsigmoid(x: Value) -> Value:
    return at_most(at_least(x + 3, 0), 6) / 6


@pointwise()
def hardsigmoid_backward(gradient: Value, x: Value) -> Value:
    return where(abs(x) < 3, gradient / 6, 0)


@pointwise()
def hardswish(x: Value) -> Value:
    return x * hardsigmoid(x)


@pointwise()
def hardswish_backward(gradient: Value, x: Value) -> Value:
    return where(x <= -3, 0, where(x < 3, gradient * (x / 3 + 0.5), gradient))


@pointwise()
def hardshrink(x: Value, limit: Value) -> Value:
    return where(abs(x) <= limit, 0, x)


@pointwise()
def softshrink(x: Value, limit: Value) -> Value:
    return x - hardtanh(x, -limit, limit)


@pointwise("hardshrink_backward", "softshrink_backward")
def shrink_backward(gradient: Value, x: Value, limit: Value) -> Value:
    return where(abs(x) > limit, gradient, 0)


@pointwise()
def elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return where(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale))


@pointwise()
def celu(x: Value, alpha: Value) -> Value:
    return where(x > 0, x, expm1(x / alpha) * alpha)


@pointwise()
def elu_backward(
    gradient: Value, alpha: Value, scale: Value, input_scale: Value, is_result: Value, x: Value
) -> Value:
    slope = where(is_result != 0, x + alpha * scale, exp(x * input_scale) * (alpha * scale)) * input_scale
    return gradient * where(x <= 0, slope, scale)


# In place, a negative slope leaves no sign of which side the input was on.
reject("leaky_relu_backward", lambda gradient, x, slope, is_result: is_result and slope < 0)
reject("elu_backward", lambda gradient, alpha, scale, input_scale, is_result, x: is_result and alpha < 0)
reject("softshrink", lambda x, limit=0.5: limit < 0)


@pointwise()
def sigmoid_backward(gradient: Value, y: Value) -> Value:
    return gradient * (1 - y) * y


@pointwise()
def tanh_backward(gradient: Value, y: Value) -> Value:
    return gradient * fma(y, -y, 1)


@pointwise()
def silu(x: Value) -> Value:
    return x / (1 + exp(-x))


@pointwise()
def silu_backward(gradient: Value, x: Value) -> Value:
    gate = sigmoid(x)
    return gradient * gate * fma(x, 1 - gate, 1)


def _gelu_gate(x: Value, approximate: str) -> Value:
    require(approximate in ("none", "tanh"), "approximate argument must be either none or tanh.")
    if approximate == "none":
        return normal_probability(x)
    return sigmoid(x * fma(x * x, _GELU_CUBIC, _GELU_LINEAR))


@pointwise()
def gelu(x: Value, approximate: str) -> Value:
    return x * _gelu_gate(x, approximate)


@pointwise()
def gelu_backward(gradient: Value, x: Value, approximate: str) -> Value:
    gate = _gelu_gate(x, approximate)
    slope = gate * (1 - gate) * fma(x * x, 3 * _GELU_CUBIC, _GELU_LINEAR)
    slope = normal_density(x) if approximate == "none" else slope
    return gradient * fma(x, slope, gate)


@pointwise()
def softplus(x: Value, beta: Value, limit: Value) -> Value:
    return where(x * beta > limit, x, exponential.softplus(x * beta) / beta)


@pointwise()
def softplus_backward(gradient: Value, x: Value, beta: Value, limit: Value) -> Value:
    return where(x * beta > limit, gradient, gradient * sigmoid(x * beta))


@pointwise()
def mish(x: Value) -> Value:
    return x * tanh(exponential.softplus(x))


@pointwise()
def mish_backward(gradient: Value, x: Value) -> Value:
    gate = tanh(exponential.softplus(x))
    return gradient * fma(x, tanh_backward(sigmoid(x), gate), gate)


def _log_sigmoid(x: Value) -> Value:
    return -exponential.softplus(-x)


@kernel()
def log_sigmoid_forward(x: Tensor) -> tuple[Tensor, Tensor]:
    """The second result is a buffer for the gradient, which needs none."""
    return apply(_log_sigmoid, x.contiguous()), new(x, (0,))


def _log_sigmoid_gradient(gradient: Value, x: Value) -> Value:
    return gradient * sigmoid(-x)


@kernel()
def log_sigmoid_backward(gradient: Tensor, x: Tensor, buffer: Tensor) -> Any:
    return apply(_log_sigmoid_gradient, gradient, x)


def _gated(x: Value, gate: Value) -> Value:
    return x * sigmoid(gate)


def _gated_gradients(gradient: Value, x: Value, gate: Value) -> tuple[Value, Value]:
    opening = sigmoid(gate)
    return gradient * opening, sigmoid_backward(gradient * x, opening)


@kernel()
def glu(x: Tensor, dim: int = -1) -> Any:
    require(x.size(dim) % 2 == 0, f"Halving dimension must be even, but {dim} has size {x.size(dim)}")
    return apply(_gated, *x.tensor_split(2, dim))


@kernel()
def glu_backward(gradient: Tensor, x: Tensor, dim: int) -> Tensor:
    return torch.cat(apply(_gated_gradients, gradient, *x.tensor_split(2, dim)), dim)
