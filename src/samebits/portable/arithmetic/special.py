"""The error function, the gamma function, and their relatives."""

import math

from samebits.portable.arithmetic.basics import (
    INFINITY,
    NAN,
    at_most,
    exact_product,
    in_float64,
    polynomial,
    with_sign,
)
from samebits.portable.arithmetic.exponential import exp, log, log1p
from samebits.portable.arithmetic.trigonometry import sin_pi
from samebits.portable.arithmetic.values import F32, F64, Value, constant, floor, fma, sqrt, where

SQRT_HALF = math.sqrt(0.5)
_ERF_SLOPE = 1.1283791670955126  # 2 / sqrt(pi)
_HALF_LOG_TWO_PI = 0.9189385332046728
_ERF_SERIES = [(-1) ** n * _ERF_SLOPE / (math.factorial(n) * (2 * n + 1)) for n in range(19)]
# mpmath's `chebyfit` of (1 + 2x) exp(x**2) erfc(x) in t = (x - 3) / (x + 3), for x up to where erfc vanishes.
_ERFC_END = {F32: 10.5, F64: 28}
_ERFC_FIT = {
    F32: (
        *(1.2530080994445443, -0.1356209770786518, -0.04756600593751901, 0.12964034849487918),
        *(-0.11922188409745933, 0.06837178229445201, -0.024000733421465924, 0.0021977327591484225),
        *(0.0021834405305455693, -0.00018601551031200556),
    ),
    F64: (
        *(1.2530080582697296, -0.1356211061245811, -0.04756229435345306, 0.12964515870275026),
        *(-0.11927366341516857, 0.06830802734440604, -0.023770514921937647, 0.002529391807900063),
        *(0.0018886903981696801, -0.000779832185525928, -0.00010516006241299548, 0.0001250987929274765),
        *(4.950552349634667e-06, -2.0098253837625926e-05, -7.34163165466839e-07, 3.4661596712796173e-06),
        *(3.6066863475424126e-07, -6.056586389337659e-07, -1.4410354379681688e-07, 8.977480611608504e-08),
        *(4.1134756392158016e-08, -5.756503996147508e-09, -6.467844455782987e-09, -1.0672595214976916e-09),
    ),
}
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_SHIFT = 10
"""Stirling's series is accurate from here on."""


def _scaled_erfc(x: Value) -> Value:
    """exp(x**2) erfc(x), for x that is not negative."""
    x = at_most(x, _ERFC_END[x.type])
    return polynomial((x - 3) / (x + 3), _ERFC_FIT[x.type]) / fma(2, x, 1)


def _bell(x: Value, factor: float) -> Value:
    """exp(-factor * x**2), for a power of two as the factor."""
    x = at_most(abs(x), 40)
    return exp(*exact_product(x, -factor * x))


@in_float64
def erfc(x: Value) -> Value:
    tail = _bell(x, 1) * _scaled_erfc(abs(x))
    return where(abs(x) < 0.5, 1 - _erf_near_zero(x), where(x < 0, 2 - tail, tail))


def _erf_near_zero(x: Value) -> Value:
    return x * polynomial(x * x, _ERF_SERIES)


@in_float64
def erf(x: Value) -> Value:
    return where(abs(x) < 1, _erf_near_zero(x), with_sign(1 - _bell(x, 1) * _scaled_erfc(abs(x)), x))


def normal_density(x: Value) -> Value:
    return _bell(x, 0.5) * (SQRT_HALF * _ERF_SLOPE / 2)


def normal_probability(x: Value) -> Value:
    """That a standard normal draw lies below x."""
    tail = 0.5 * _bell(x, 0.5) * _scaled_erfc(abs(x) * SQRT_HALF)
    return where(x < 0, tail, 1 - tail)


@in_float64
def log_normal_probability(x: Value) -> Value:
    size = abs(x) * SQRT_HALF
    # Past the end of the fit, the asymptotic series.
    far = polynomial(-0.5 / (size * size), (1, 1, 3, 15, 105, 945)) * (_ERF_SLOPE / 2) / size
    lower = fma(x, -0.5 * x, log(0.5 * where(size < _ERFC_END[F64], _scaled_erfc(size), far)))
    return where(x < 0, lower, log1p(-normal_probability(-x)))


def _inverse_erf(y: Value, rest: Value) -> Value:
    """Winitzki's estimate, and three steps of Halley's method. `rest` is 1 - |y|, with all its digits."""
    size = abs(y)
    logarithm = log(rest * (1 + size))
    middle = 2 / (math.pi * 0.147) + 0.5 * logarithm
    x = where(size < 0.01, size / _ERF_SLOPE, sqrt(sqrt(middle * middle - logarithm / 0.147) - middle))
    for _ in range(3):
        miss = where(size < 0.5, _erf_near_zero(x) - size, rest - _bell(x, 1) * _scaled_erfc(x))
        x = x - miss / fma(x, miss, _ERF_SLOPE * _bell(x, 1))
    return with_sign(where(rest == 0, INFINITY, x), y)


@in_float64
def erfinv(y: Value) -> Value:
    return _inverse_erf(y, 1 - abs(y))


@in_float64
def normal_quantile(p: Value) -> Value:
    return _inverse_erf(fma(2, p, -1), 2 * at_most(p, 1 - p)) / SQRT_HALF


def _shifted(x: Value) -> tuple[Value, list[Value]]:
    """x, or 1 - x if x is negative, plus _SHIFT; and the steps on the way there."""
    start = where(x < 0, 1 - x, x)
    return start + _SHIFT, [start + n for n in range(_SHIFT)]


def _is_pole(x: Value) -> Value:
    return (x <= 0) & (floor(x) == x)


@in_float64
def lgamma(x: Value) -> Value:
    z, steps = _shifted(x)
    is_large = steps[0] > _SHIFT
    z = where(is_large, steps[0], z)
    series = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
    stirling = fma(z - 0.5, log(z), -z) + _HALF_LOG_TWO_PI + polynomial(1 / (z * z), series) / z
    positive = stirling - log(where(is_large, 1, math.prod(steps, start=constant(1, F64))))
    result = where(x < 0, log(math.pi / abs(sin_pi(x))) - positive, positive)
    return where(_is_pole(x) | (x == INFINITY), INFINITY, where((x == 1) | (x == 2), 0, result))


@in_float64
def digamma(x: Value) -> Value:
    z, steps = _shifted(x)
    series = [0, *(b / (2 * n) for n, b in enumerate(_BERNOULLI, 1))]
    positive = log(z) - 0.5 / z - polynomial(1 / (z * z), series)
    for step in steps[::-1]:
        positive = positive - 1 / step
    reflected = where(_is_pole(x), NAN, positive - math.pi * sin_pi(x, 1) / sin_pi(x))
    return where(x == 0, -1 / x, where(x < 0, reflected, positive))


@in_float64
def trigamma(x: Value) -> Value:
    z, steps = _shifted(x)
    positive = (polynomial(1 / (z * z), (1, *_BERNOULLI)) + 0.5 / z) / z
    for step in steps[::-1]:
        positive = positive + 1 / (step * step)
    cosecant = math.pi / sin_pi(x)
    return where(x < 0, cosecant * cosecant - positive, positive)
