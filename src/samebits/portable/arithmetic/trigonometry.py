"""Circular functions and their inverses, from Taylor series in float64."""

import math

from samebits.portable.arithmetic.basics import (
    INFINITY,
    in_float64,
    is_negative,
    maximum,
    minimum,
    polynomial,
    whole,
    with_sign,
)
from samebits.portable.arithmetic.values import F64, Value, constant, floor, fma, sqrt, where

_HALF_PI = [
    float.fromhex(x) for x in ("0x1.921fb54442d18p0", "0x1.1a62633145c07p-54", "-0x1.f1976b7ed8fbcp-110")
]
_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE
# Pieces of 25 bits, whose products with a float32 are exact in float64.
_TWO_OVER_PI_PIECES = [math.ldexp(_TWO_OVER_PI >> 200 - n & (1 << 25) - 1, -n) for n in range(25, 201, 25)]
_HUGE = 1 << 45
_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)]
_COSINE_SERIES = [(-1) ** n / math.factorial(2 * n) for n in range(9)]
_ARCTAN_SERIES = [(-1) ** n / (2 * n + 1) for n in range(1, 26)]


def _within_one_turn(x: Value) -> Value:
    """Exact enough for any float32. A float64 of this size has hardly a digit of its angle left."""
    quarters = constant(0, F64)
    for piece in _TWO_OVER_PI_PIECES:
        product = x * piece
        quarters = quarters + fma(-4, floor(0.25 * product), product)
        quarters = fma(-4, whole(quarters, 0.25)[0], quarters)
    return quarters * _HALF_PI[0]


def _of_quarters(quarters: Value, r: Value) -> Value:
    """The sine of that many quarter turns and r."""
    square = r * r
    sine = fma(r * square, polynomial(square, _SINE_SERIES), r)
    size = where((quarters & 1) == 0, sine, polynomial(square, _COSINE_SERIES))
    return where((quarters & 2) == 0, size, -size)


def _reduced(x: Value) -> tuple[Value, Value]:
    r = where(abs(x) < _HUGE, x, _within_one_turn(x))
    k, quarters = whole(r, 2 / math.pi)
    for part in _HALF_PI:
        r = fma(k, -part, r)
    return quarters, r


@in_float64
def sin(x: Value) -> Value:
    return where(x == 0, x, _of_quarters(*_reduced(x)))


@in_float64
def cos(x: Value) -> Value:
    quarters, r = _reduced(x)
    return _of_quarters(quarters + 1, r)


@in_float64
def tan(x: Value) -> Value:
    return sin(x) / cos(x)


def sin_pi(x: Value, quarters_ahead: int = 0) -> Value:
    """sin(pi * x) in float64, or with one quarter ahead the cosine."""
    turn = fma(-2, floor(0.5 * abs(x)), abs(x))
    k, quarters = whole(with_sign(turn, x), 2)
    return _of_quarters(quarters + quarters_ahead, fma(k, -0.5, with_sign(turn, x)) * math.pi)


@in_float64
def atan2(y: Value, x: Value) -> Value:
    low, high = minimum(abs(y), abs(x)), maximum(abs(y), abs(x))
    ratio = where(low == high, (high != 0).to(F64), low / high)
    is_steep = ratio > 0.5
    t = where(is_steep, (ratio - 1) / (ratio + 1), ratio)
    angle = fma(t * t * t, polynomial(t * t, _ARCTAN_SERIES), t)
    angle = where(is_steep, 0.5 * _HALF_PI[0] + (angle + 0.5 * _HALF_PI[1]), angle)
    angle = where(abs(y) > abs(x), _HALF_PI[0] - (angle - _HALF_PI[1]), angle)
    return with_sign(where(is_negative(x), math.pi - (angle - 2 * _HALF_PI[1]), angle), y)


def atan(x: Value) -> Value:
    return atan2(x, constant(1, x.type))


@in_float64
def asin(x: Value) -> Value:
    return atan2(x, sqrt(fma(x, -x, 1)))


@in_float64
def acos(x: Value) -> Value:
    return atan2(sqrt(fma(x, -x, 1)), x)


@in_float64
def hypot(a: Value, b: Value) -> Value:
    low, high = minimum(abs(a), abs(b)), maximum(abs(a), abs(b))
    ratio = where(high == 0, 0, low / high)
    return where((abs(a) == INFINITY) | (abs(b) == INFINITY), INFINITY, high * sqrt(fma(ratio, ratio, 1)))


@in_float64
def sinc(x: Value) -> Value:
    return where(x == 0, 1, sin_pi(x) / (math.pi * x))
