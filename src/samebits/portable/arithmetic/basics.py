"""Small pieces that formulas share. Each is exact, or says in which order it rounds."""

import math
from collections.abc import Callable, Sequence
from functools import wraps

from samebits.portable.arithmetic.values import F32, F64, Operand, Value, constant, fma, where

INFINITY, NAN = math.inf, math.nan
FRACTION_BITS = {F32: 23, F64: 52}
EXPONENT_BIAS = {F32: 127, F64: 1023}


def in_float64(function: Callable[..., Value]) -> Callable[..., Value]:
    """For functions too rare to deserve a float32 algorithm: computes in float64 and rounds once."""

    @wraps(function)
    def widened(*args: Value) -> Value:
        return function(*(arg.to(F64) for arg in args)).to(args[0].type)

    return widened


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """By Horner's rule. The constant term comes first."""
    result = constant(coefficients[-1], x.type)
    for coefficient in coefficients[-2::-1]:
        result = fma(result, x, coefficient)
    return result


def is_nan(x: Value) -> Value:
    return x != x


def is_negative(x: Value) -> Value:
    """True for minus zero too."""
    return x.bitcast() < 0


def with_sign(magnitude: Value, of: Value) -> Value:
    return where(is_negative(of), -magnitude, magnitude)


def sign(x: Value) -> Value:
    return (x > 0).to(x.type) - (x < 0).to(x.type)


def at_least(x: Value, low: Operand) -> Value:
    """Keeps a NaN in `x`, and its zero where `low` is the other zero."""
    return where(x < low, low, x)


def at_most(x: Value, high: Operand) -> Value:
    return where(x > high, high, x)


def maximum(a: Value, b: Value) -> Value:
    return where(is_nan(b), b, at_least(a, b))


def minimum(a: Value, b: Value) -> Value:
    return where(is_nan(b), b, at_most(a, b))


def whole(x: Value, factor: float = 1) -> tuple[Value, Value]:
    """x * factor rounded to nearest, as a float and as an integer. It must be below 2**21, or 2**50."""
    shifter = constant(1.5 * (1 << FRACTION_BITS[x.type]), x.type)
    shifted = fma(x, factor, shifter)
    return shifted - shifter, shifted.bitcast() - shifter.bitcast()


def power_of_two(exponent: Value) -> Value:
    type = F32 if exponent.type.bits == 32 else F64
    return ((exponent + EXPONENT_BIAS[type]) << FRACTION_BITS[type]).bitcast()


def exact_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """a + b, and what its rounding lost."""
    rounded = a + b
    part = rounded - a
    return rounded, (a - (rounded - part)) + (b - part)


def exact_product(a: Value, b: Operand) -> tuple[Value, Value]:
    rounded = a * b
    return rounded, fma(a, b, -rounded)
