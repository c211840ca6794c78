"""exp, log and their relatives, from Taylor series on a reduced argument."""

import math
from fractions import Fraction

from samebits.portable.arithmetic.basics import (
    EXPONENT_BIAS,
    FRACTION_BITS,
    INFINITY,
    NAN,
    at_least,
    at_most,
    exact_product,
    exact_sum,
    in_float64,
    is_negative,
    maximum,
    polynomial,
    power_of_two,
    whole,
    with_sign,
)
from samebits.portable.arithmetic.values import F32, F64, Value, constant, floor, fma, sqrt, where

_LN2 = Fraction("0.693147180559945309417232121458176568075500134")
LN2, LOG2_E, LOG10_E = float(_LN2), float(1 / _LN2), 0.4342944819032518
# The leading part is short enough that its product with any exponent is exact.
_LN2_HIGH = {type: Fraction(round(_LN2 * 2**bits), 2**bits) for type, bits in ((F32, 15), (F64, 41))}
_LN2_PARTS = {type: (float(high), float(_LN2 - high)) for type, high in _LN2_HIGH.items()}
_EXP_RANGE = {F32: (-104, 89), F64: (-746, 710)}
_EXP_SERIES = {
    type: [1 / math.factorial(n) for n in range(2, degree + 1)] for type, degree in ((F32, 7), (F64, 13))
}
_LOG_SERIES = {type: [2 / (2 * n + 3) for n in range(terms)] for type, terms in ((F32, 4), (F64, 12))}


def _tanh_series(terms: int) -> list[float]:
    """Of x**3, x**5 and so on. They follow from tanh' = 1 - tanh**2."""
    series = [Fraction(1)]
    for n in range(1, terms + 1):
        square = sum((a * b for a, b in zip(series, series[::-1], strict=True)), Fraction())
        series.append(-square / (2 * n + 1))
    return [float(term) for term in series[1:]]


_TANH_SERIES = {F32: _tanh_series(9), F64: _tanh_series(20)}


def _exp_parts(x: Value, tail: Value | None = None) -> tuple[Value, Value]:
    """k and p with exp(x + tail) = 2**k * (1 + p)."""
    high, low = _LN2_PARTS[x.type]
    k, exponent = whole(x, LOG2_E)
    r = fma(k, -low, fma(k, -high, x))
    r = r if tail is None else r + tail
    return exponent, fma(r * r, polynomial(r, _EXP_SERIES[x.type]), r)


def _scaled(x: Value, k: Value) -> Value:
    """x * 2**k in two steps, since 2**k itself may be out of range."""
    half = ((k + 2048) >> 1) - 1024
    return x * power_of_two(half) * power_of_two(k - half)


def exp(x: Value, tail: Value | None = None) -> Value:
    """exp(x + tail), for a tail that is too small to add to x."""
    lowest, highest = _EXP_RANGE[x.type]
    vanishes = x < lowest  # Such as masked attention scores. Underflowing is slow on some CPUs.
    exponent, p = _exp_parts(where(vanishes, 0, at_most(x, highest)), tail)
    return where(vanishes, 0, _scaled(1 + p, exponent))


@in_float64
def expm1(x: Value) -> Value:
    exponent, p = _exp_parts(at_least(at_most(x, 40), -40))
    scale = power_of_two(exponent)
    return where(x > 40, exp(x), where(x == 0, x, fma(scale, p, scale - 1)))


@in_float64
def exp2(x: Value) -> Value:
    bounded = at_least(at_most(x, 1100), -1100)
    k, exponent = whole(bounded)
    return _scaled(exp((bounded - k) * LN2), exponent)


def _log_parts(x: Value) -> tuple[Value, Value]:
    """k and f with x = 2**k * (1 + f), where 1 + f lies between the square roots of 1/2 and 2."""
    fraction, bias = FRACTION_BITS[x.type], EXPONENT_BIAS[x.type]
    is_subnormal = x < math.ldexp(1, 1 - bias)
    bits = where(is_subnormal, x * (1 << fraction), x).bitcast()
    biased = (bits + (bias << fraction) - constant(math.sqrt(0.5), x.type).bitcast()) >> fraction
    k = (biased - bias).to(x.type)
    return where(is_subnormal, k - fraction, k), (bits - ((biased - bias) << fraction)).bitcast() - 1


def _with_log_limits(x: Value, result: Value) -> Value:
    return where((x > 0) & (x < INFINITY), result, where(x == 0, -INFINITY, where(x < 0, NAN, x)))


def log(x: Value, tail: Value | None = None) -> Value:
    """log(x) + tail. With s = f / (2 + f), log(1 + f) is twice artanh(s)."""
    high, low = _LN2_PARTS[x.type]
    k, f = _log_parts(x)
    s, half_square = f / (2 + f), 0.5 * f * f
    small = k * low if tail is None else fma(k, low, tail)
    small = fma(s, fma(s * s, polynomial(s * s, _LOG_SERIES[x.type]), half_square), small)
    return _with_log_limits(x, fma(k, high, f - (half_square - small)))


def log1p(x: Value) -> Value:
    rounded, lost = exact_sum(constant(1, x.type), x)
    return where(rounded == 1, x, log(rounded, lost / rounded))


@in_float64
def log2(x: Value) -> Value:
    k, f = _log_parts(x)
    return _with_log_limits(x, fma(log(1 + f), LOG2_E, k))


@in_float64
def log10(x: Value) -> Value:
    high, low = _long_log(x)
    return _with_log_limits(x, fma(high, LOG10_E, fma(high, 1.098319650216765e-17, low * LOG10_E)))


def _long_log(x: Value) -> tuple[Value, Value]:
    """log(x) as the sum of two float64s, good to about 58 bits."""
    high, low = _LN2_PARTS[F64]
    k, f = _log_parts(x)
    divisor, divisor_lost = exact_sum(constant(2, F64), f)
    s = f / divisor
    s_lost = fma(-s, divisor_lost, fma(-s, divisor, f)) / divisor
    small = fma(s * s * s, polynomial(s * s, _LOG_SERIES[F64]), fma(k, low, 2 * s_lost))
    leading, lost = exact_sum(k * high, 2 * s)
    return exact_sum(leading, lost + small)


@in_float64
def power(x: Value, y: Value) -> Value:
    high, low = _long_log(abs(x))
    exponent, lost = exact_product(_with_log_limits(abs(x), high), y)
    magnitude = exp(exponent, where(abs(exponent) < 800, fma(low, y, lost), 0))
    is_whole = floor(y) == y
    is_odd = is_whole & (floor(0.5 * y) != 0.5 * y)
    signed = where(is_negative(x) & is_odd, -magnitude, magnitude)
    is_one = (y == 0) | (x == 1) | ((x == -1) & (abs(y) == INFINITY))
    return where(is_one, 1, where((x < 0) & (x > -INFINITY) & ~is_whole, NAN, signed))


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def tanh(x: Value) -> Value:
    size = abs(x)
    near = at_most(size, 0.625)
    square = near * near
    series = fma(near * square, polynomial(square, _TANH_SERIES[x.type]), near)
    return with_sign(where(size < 0.625, series, 1 - 2 / (exp(2 * size) + 1)), x)


def softplus(x: Value) -> Value:
    """log(1 + exp(x)), which cannot overflow."""
    return at_least(x, 0) + log1p(exp(-abs(x)))


def logaddexp(a: Value, b: Value) -> Value:
    gap = where(a == b, 0, -abs(a - b))  # Infinities have no difference.
    return maximum(a, b) + log1p(exp(gap))


def _half_exp(x: Value) -> Value:
    root = exp(0.5 * x)
    return 0.5 * root * root


@in_float64
def sinh(x: Value) -> Value:
    e = expm1(abs(x))
    return with_sign(where(abs(x) > 700, _half_exp(abs(x)), 0.5 * (e + e / (e + 1))), x)


@in_float64
def cosh(x: Value) -> Value:
    e = exp(abs(x))
    return where(abs(x) > 700, _half_exp(abs(x)), fma(0.5, e, 0.5 / e))


@in_float64
def asinh(x: Value) -> Value:
    size = abs(x)
    near = log1p(size + x * x / (1 + sqrt(fma(x, x, 1))))
    return with_sign(where(size > 1e9, log(size) + LN2, near), x)


@in_float64
def acosh(x: Value) -> Value:
    t = x - 1
    return where(x < 1, NAN, where(x > 1e9, log(x) + LN2, log1p(t + sqrt(fma(t, t, 2 * t)))))


@in_float64
def atanh(x: Value) -> Value:
    return with_sign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)
