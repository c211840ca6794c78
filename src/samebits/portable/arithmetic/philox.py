"""Random numbers as a function of a key and a position: Philox4x32-10, by Salmon and others (2011)."""

from samebits.portable.arithmetic.basics import FRACTION_BITS
from samebits.portable.arithmetic.exponential import log
from samebits.portable.arithmetic.trigonometry import sin_pi
from samebits.portable.arithmetic.values import F64, I32, I64, Type, Value, constant, sqrt

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_LOW = 0xFFFFFFFF


def _halves(word: Value) -> tuple[Value, Value]:
    return word.to(I32), (word >> 32).to(I32)


def _widened(half: Value) -> Value:
    return half.to(I64) & _LOW


def words(key: Value, position: Value) -> tuple[Value, Value]:
    """Two random words of 64 bits. The counter's upper half is zero."""
    (c0, c1), (k0, k1) = _halves(position), _halves(key)
    c2 = c3 = constant(0, I32)
    for _ in range(10):
        low0, high0 = _halves(_widened(c0) * _MULTIPLIERS[0])
        low1, high1 = _halves(_widened(c2) * _MULTIPLIERS[1])
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1]
    return _widened(c0) | _widened(c1) << 32, _widened(c2) | _widened(c3) << 32


def uniform(word: Value, type: Type) -> Value:
    """In [0, 1), from as many of the word's lowest bits as the type holds."""
    digits = FRACTION_BITS[type] + 1
    return (word.to(Type("int", type.bits)) & (1 << digits) - 1).to(type) * (1 / (1 << digits))


def open_uniform(word: Value) -> Value:
    """In (0, 1), in float64."""
    return ((word >> 12).to(F64) + 0.5) * (1 / (1 << 52))


def normal(key: Value, position: Value) -> Value:
    """By Box and Muller's method, in float64."""
    radius, angle = words(key, position)
    return sqrt(-2 * log(open_uniform(radius))) * sin_pi(2 * open_uniform(angle))
