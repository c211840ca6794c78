"""The specification in `docs/arithmetic.md`, as slowly and plainly as it can be written."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np

from samebits.portable.arithmetic.values import F32, F64, Type, Value, in_order

TYPES = {
    ("float", 32): np.float32,
    ("float", 64): np.float64,
    ("int", 1): np.bool_,
    ("int", 32): np.int32,
    ("int", 64): np.int64,
}


def rounded(exact, type):
    """To nearest, with ties to even, in one step."""
    limits = np.finfo(type)
    exponent = abs(exact).numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    ulp = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    nearest = abs(round(exact / ulp) * ulp)
    size = type(np.inf if nearest > Fraction(float(limits.max)) else float(nearest))
    return -size if exact < 0 else size


def fma(a, b, c):
    if not (np.isfinite(a) and np.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    if not np.isfinite(c):
        return c
    return rounded(Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c)), type(a))


def dot(a, b):
    total = a.dtype.type(0)
    for start in range(0, len(a), 128):
        chain = a.dtype.type(0)
        for x, y in zip(a[start : start + 128], b[start : start + 128], strict=True):
            chain = fma(x, y, chain)
        total = total + chain if start else chain
    return total


def matmul(a, b):
    return np.array([[dot(row, column) for column in b.T] for row in a], a.dtype).reshape(len(a), b.shape[1])


def total(terms):
    lanes = [np.float64(0)] * 16
    for index, term in enumerate(terms):
        lanes[index % 16] += np.float64(term)
    while half := len(lanes) // 2:
        lanes = [a + b for a, b in zip(lanes[:half], lanes[half:], strict=True)]
    return lanes[0]


def long_sum(terms):
    return (
        total(terms)
        if len(terms) <= 4096
        else long_sum([total(terms[start : start + 4096]) for start in range(0, len(terms), 4096)])
    )


def sum_over(x, dims):
    runs = [
        [dim for _, dim in run]
        for _, run in itertools.groupby(enumerate(dims), lambda pair: pair[1] - pair[0])
    ]
    for run in runs[::-1]:
        x = np.apply_along_axis(long_sum, run[0], x.reshape(*x.shape[: run[0]], -1, *x.shape[run[-1] + 1 :]))
    return x


def convolution(x, weight, gradient, stride, padding, dilation, groups):
    """The output, and the gradients of the input and of the weight. `gradient` is that of the output."""
    outputs, inputs = len(weight) // groups, weight.shape[1]
    taps, places = list(np.ndindex(weight.shape[2:])), list(np.ndindex(gradient.shape[2:]))

    def at(image, n, channel, place):
        is_inside = all(0 <= index < size for index, size in zip(place, image.shape[2:], strict=True))
        return image[n, channel][tuple(place)] if is_inside else image.dtype.type(0)

    def source(place, tap):
        return [
            index * stride + offset * dilation - padding for index, offset in zip(place, tap, strict=True)
        ]

    def filled(like, terms):
        found = [
            dot(*np.array(terms(*index) or np.empty((0, 2)), like.dtype).T)
            for index in np.ndindex(like.shape)
        ]
        return np.array(found, like.dtype).reshape(like.shape)

    def output(n, o, *place):
        return [
            (at(x, n, o // outputs * inputs + c, source(place, tap)), weight[o, c][tap])
            for c in range(inputs)
            for tap in taps
        ]

    def of_input(n, c, *place):
        moves = [
            (tap, [index + padding - offset * dilation for index, offset in zip(place, tap, strict=True)])
            for tap in taps
        ]
        met = [
            (tap, [move // stride for move in moved])
            for tap, moved in moves
            if not any(move % stride for move in moved)
        ]
        group = range(c // inputs * outputs, (c // inputs + 1) * outputs)
        return [
            (at(gradient, n, o, target), weight[o, c % inputs][tap]) for o in group for tap, target in met
        ]

    def of_weight(o, c, *tap):
        return [
            (at(x, n, o // outputs * inputs + c, source(place, tap)), gradient[n, o][place])
            for n in range(len(x))
            for place in places
        ]

    return filled(gradient, output), filled(x, of_input), filled(weight, of_weight)


OPERATIONS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "where": np.where,
    "shr": lambda x, count: (x.view(f"u{x.itemsize}") >> count.view(f"u{x.itemsize}")).view(x.dtype),
    "fma": lambda *args: np.array(list(map(fma, *args)), args[0].dtype),
    "total": lambda x: np.full(len(x), total(x)),
    "largest": lambda x: np.full_like(x, max((term for term in x if not np.isnan(term)), default=-math.inf)),
}


def evaluate(formula, *rows):
    """A formula's results for one row of each operand, one operation at a time."""
    types = {np.dtype(type): key for key, type in TYPES.items()}
    known = {Value("input", Type(*types[row.dtype])): row for row in rows}
    found = formula(*known)
    results = found if isinstance(found, tuple) else (found,)
    with np.errstate(all="ignore"):
        for value in in_order(results, known):
            args, dtype = [known[arg] for arg in value.args], TYPES[value.type]
            if value.op == "constant":
                known[value] = np.full(
                    len(rows[0]),
                    value.literal if value.type in (F32, F64) else np.array(value.literal).astype(dtype),
                    dtype,
                )
            elif value.op in ("cast", "bitcast"):
                known[value] = args[0].astype(dtype) if value.op == "cast" else args[0].view(dtype)
            else:
                known[value] = OPERATIONS[value.op](*args)
    return [known[result] for result in results]
