"""Arithmetic and mathematical functions, element by element."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.portable.arithmetic import exponential, special, trigonometry
from samebits.portable.arithmetic.basics import (
    INFINITY,
    NAN,
    at_least,
    at_most,
    in_float64,
    is_nan,
    maximum,
    minimum,
    sign,
)
from samebits.portable.arithmetic.exponential import LN2, LOG2_E, log, log1p, logaddexp
from samebits.portable.arithmetic.values import Formula, Value, constant, fma, sqrt, where
from samebits.portable.internals import Signature, natively
from samebits.portable.primitives.apply import apply
from samebits.portable.primitives.checks import Unsupported, require
from samebits.portable.registry import KERNELS, Kernel, bind_formula, kernel, pointwise

for _module, _names in (
    (exponential, "exp exp2 expm1 log log1p log2 log10 sigmoid tanh sinh cosh asinh acosh atanh logaddexp"),
    (trigonometry, "sin cos tan asin acos atan atan2 hypot sinc"),
    (special, "erf erfc erfinv lgamma digamma"),
):
    for _name in _names.split():
        pointwise(_name, integers=True)(getattr(_module, _name))

pointwise("sqrt", integers=True)(sqrt)
pointwise("maximum")(maximum)
pointwise("minimum")(minimum)
# PyTorch's own are exact too, but not on complex numbers.
pointwise("abs")(abs)
pointwise("sgn")(sign)


@pointwise(deciding=2)
def add(a: Value, b: Value, alpha: Value) -> Value:
    return fma(b, alpha, a)


@pointwise(deciding=2)
def sub(a: Value, b: Value, alpha: Value) -> Value:
    return fma(b, -alpha, a)


@pointwise(deciding=2)
def rsub(a: Value, b: Value, alpha: Value) -> Value:
    return sub(b, a, alpha)


@pointwise()
def mul(a: Value, b: Value) -> Value:
    return a * b


def divide(a: Value, b: Value, rounding_mode: None = None) -> Value:
    return a / b


def _natively_in_float64(operator: Any, a: Any, b: Any) -> Tensor:
    """PyTorch's kernels are exact, unless a quotient overflows or a GPU's divisor lies on the CPU."""
    like = a if isinstance(a, Tensor) and a.ndim else b if isinstance(b, Tensor) else a
    dtype, device = torch.result_type(a, b), getattr(like, "device", "cpu")
    operands = (torch.as_tensor(x, dtype=dtype, device=device) for x in (a, b))
    wide = (operand.to(torch.promote_types(dtype, torch.float64)) for operand in operands)
    result: Tensor = natively(operator, *wide).to(dtype)
    return result


kernel("fmod")(partial(_natively_in_float64, torch.ops.aten.fmod.Tensor))
kernel("remainder")(partial(_natively_in_float64, torch.ops.aten.remainder.Tensor))


@kernel("floor_divide")
def _divide_to_whole(a: Any, b: Any, *, rounding_mode: str = "floor") -> Any:
    if rounding_mode == "trunc":
        return apply(divide, a, b).trunc_()
    if rounding_mode == "floor":
        return _natively_in_float64(torch.ops.aten.floor_divide.default, a, b)
    return NotImplemented


def _bind_div(signature: Signature) -> Kernel:
    plain, to_whole = bind_formula(divide, True, signature), KERNELS["floor_divide"](signature)
    return lambda *args, **kwargs: (to_whole if kwargs.get("rounding_mode") else plain)(*args, **kwargs)


KERNELS["div"] = _bind_div


@pointwise(integers=True)
def reciprocal(x: Value) -> Value:
    return 1 / x


@pointwise(integers=True)
def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


@pointwise(deciding=3)
def addcmul(x: Value, a: Value, b: Value, factor: Value) -> Value:
    return fma(factor * a, b, x)


@pointwise(deciding=3)
def addcdiv(x: Value, a: Value, b: Value, factor: Value) -> Value:
    return x + factor * a / b


@pointwise()
def lerp(start: Value, end: Value, weight: Value) -> Value:
    """From the nearer end, so that both are met exactly."""
    is_near_start = abs(weight) < 0.5
    return fma(where(is_near_start, weight, weight - 1), end - start, where(is_near_start, start, end))


@pointwise("clamp", "clamp_min")
def clamp(x: Value, low: Value | None, high: Value | None = None) -> Value:
    require(low is not None or high is not None, "torch.clamp: one of 'min' and 'max' must not be None")
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


pointwise("clamp_max")(minimum)


@pointwise()
def fmax(a: Value, b: Value) -> Value:
    return where(is_nan(a), b, at_least(a, b))


@pointwise()
def fmin(a: Value, b: Value) -> Value:
    return where(is_nan(a), b, at_most(a, b))


# Common exponents, which need no logarithm.
POWERS: dict[float, Formula] = {
    0: lambda x: where(is_nan(x), 1, constant(1, x.type)),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    0.5: sqrt,
    -0.5: rsqrt,
    -1: reciprocal,
    -2: lambda x: 1 / (x * x),
}


@kernel("pow")
def power(base: Tensor | float, exponent: Tensor | float) -> Any:
    if isinstance(exponent, (int, float)) and exponent in POWERS:
        return apply(POWERS[exponent], base)
    found = apply(exponential.power, base, exponent)
    return found if isinstance(base, Tensor) else found.contiguous()


@pointwise(integers=True)
@in_float64
def logaddexp2(a: Value, b: Value) -> Value:
    return logaddexp(a * LN2, b * LN2) * LOG2_E


def _times_log(x: Value, y: Value, logarithm: Value) -> Value:
    return where((x == 0) & ~is_nan(y), 0, x * logarithm)


@pointwise(integers=True)
def xlogy(x: Value, y: Value) -> Value:
    return _times_log(x, y, log(y))


@pointwise(integers=True)
def special_xlog1py(x: Value, y: Value) -> Value:
    return _times_log(x, y, log1p(y))


@pointwise(integers=True)
def special_entr(x: Value) -> Value:
    return where(x < 0, -INFINITY, xlogy(-x, x))


pointwise("special_ndtri", integers=True)(special.normal_quantile)
pointwise("special_log_ndtr", integers=True)(special.log_normal_probability)


@pointwise(integers=True)
def logit(x: Value, eps: Value | None) -> Value:
    x = x if eps is None else where(x < eps, eps, at_most(x, 1 - eps))
    return log(x / (1 - x))


@pointwise()
def logit_backward(gradient: Value, x: Value, eps: Value | None) -> Value:
    inside = gradient / (x * (1 - x))
    if eps is None:
        return where((x < 0) | (x > 1), NAN, inside)
    return where((x >= eps) & (x <= 1 - eps), inside, 0)


@pointwise(integers=True)
def angle(x: Value) -> Value:
    return where(is_nan(x), x, (x < 0).to(x.type) * math.pi)


@kernel(integers=True)
def polygamma(order: int, x: Tensor) -> Any:
    require(order >= 0, "polygamma(n, x) does not support negative n.")
    if order > 1:
        raise Unsupported("for orders above 1")
    return apply(special.trigamma if order else special.digamma, x)


@kernel(integers=True)
def polygamma_(x: Tensor, order: int) -> Tensor:
    return x.copy_(polygamma(order, x))
