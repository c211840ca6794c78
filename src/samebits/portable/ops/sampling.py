"""Random numbers. An element depends only on the call's key and on its own row-major index."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.portable.arithmetic import philox
from samebits.portable.arithmetic.basics import NAN, at_least
from samebits.portable.arithmetic.exponential import exp, log, log1p
from samebits.portable.arithmetic.special import SQRT_HALF, lgamma
from samebits.portable.arithmetic.trigonometry import sin_pi
from samebits.portable.arithmetic.values import F64, Formula, Value, floor, fma, sqrt, where
from samebits.portable.internals import resize_output
from samebits.portable.ops.keys import Generator, stream
from samebits.portable.primitives.apply import Index, apply, new
from samebits.portable.primitives.checks import require, require_all
from samebits.portable.primitives.shapes import broadcast
from samebits.portable.registry import (
    HALVES,
    as_is,
    composite,
    in_place,
    is_inexact,
    kernel,
    pointwise,
    reject,
)


def _fill(x: Tensor, formula: Formula, generator: Generator, *parameters: Any) -> Tensor:
    """Parameters that are numbers have the precision of `x`."""
    like = x if is_inexact(x) else 0
    apply(formula, like, *stream(x.shape, generator), *parameters, out=[x])
    return x


def _open_uniform(key: Value, position: Value) -> Value:
    return philox.open_uniform(philox.words(key, position)[0])


def _uniform(x: Value, key: Value, position: Value, low: Value, high: Value) -> Value:
    drawn = fma(philox.uniform(philox.words(key, position)[0], x.type), high - low, low)
    return where(drawn < high, drawn, low)


def _normal(x: Value, key: Value, position: Value, mean: Value, deviation: Value) -> Value:
    return fma(philox.normal(key, position), deviation, mean)


def _is_below(x: Value, key: Value, position: Value, p: Value) -> Value:
    return philox.uniform(philox.words(key, position)[0], p.type) < p


@kernel()
def uniform_(x: Tensor, low: float = 0, high: float = 1, *, generator: Generator = None) -> Tensor:
    require(low <= high, f"uniform_ expects to return a [from, to) range, but found from={low} > to={high}")
    _fill(x, _uniform, generator, low, high)
    return x.masked_fill_(x >= high, low) if x.dtype in HALVES else x


@kernel()
def normal_(x: Tensor, mean: Any = 0, deviation: Any = 1, *, generator: Generator = None) -> Tensor:
    require_all(deviation >= 0, "normal expects std >= 0.0")
    return _fill(x, _normal, generator, mean, deviation)


@kernel()
def normal(mean: Any, deviation: Any = 1, *size: Any, generator: Generator = None) -> Any:
    tensors = [given for given in (mean, deviation) if isinstance(given, Tensor)]
    if not tensors:  # With a size, PyTorch goes on to `normal_`.
        return NotImplemented
    x = new(tensors[0], broadcast([tensor.shape for tensor in tensors]))
    return normal_(x, mean, deviation, generator=generator)


@kernel(integers=True)
def bernoulli_(x: Tensor, p: Any = 0.5, *, generator: Generator = None) -> Tensor:
    require_all((p >= 0) & (p <= 1), "bernoulli expects p to be in [0, 1]")
    return _fill(x, _is_below, generator, p)


@kernel(integers=True)
def bernoulli(x: Tensor, p: Any = None, *, generator: Generator = None) -> Tensor:
    return bernoulli_(new(x, x.shape), x if p is None else p, generator=generator)


def _define_inversion(name: str, quantile: Formula, *defaults: float) -> None:
    """For a distribution that is a function of one uniform draw, and whose last parameter is positive."""

    def formula(x: Value, key: Value, position: Value, *parameters: Value) -> Any:
        return quantile(_open_uniform(key, position), *(parameter.to(F64) for parameter in parameters))

    @kernel(name, integers=True)
    def draw(x: Tensor, *given: float, generator: Generator = None) -> Tensor:
        parameters = *given, *defaults[len(given) :]
        require(parameters[-1] > 0, f"{name} expects a positive parameter, but found {parameters[-1]}")
        if is_inexact(x):
            return _fill(x, formula, generator, *parameters)
        return x.copy_(draw(x.double(), *given, generator=generator))


_define_inversion("exponential_", lambda u, rate: -log(u) / rate, 1)
_define_inversion("geometric_", lambda u, p: floor(log(u) / log1p(-p)) + 1)
reject("geometric_", lambda x, p: p > 1)
_define_inversion("cauchy_", lambda u, median, scale: fma(-sin_pi(u, 1) / sin_pi(u), scale, median), 0, 1)


@kernel()
def log_normal_(x: Tensor, mean: float = 1, deviation: float = 2, *, generator: Generator = None) -> Tensor:
    return x.copy_(normal_(x.double(), mean, deviation, generator=generator).exp())


def truncated_normal(
    x: Tensor, mean: float, deviation: float, low: float, high: float, generator: Generator = None
) -> Tensor:
    """In place of the function behind `nn.init.trunc_normal_`, whose method differs between versions."""
    with torch.no_grad():
        draws = torch.empty_like(x, dtype=torch.float64).uniform_(generator=generator)  # Sharded like `x`.
        first, last = ((draws.new_tensor([low, high]) - mean) / deviation * SQRT_HALF).erf()
        draws.mul_(last - first).add_(first).erfinv_().mul_(deviation / SQRT_HALF).add_(mean)
        return x.copy_(draws.clamp_(low, high))


def _word(key: Value, position: Value, shift: Value) -> Value:
    return philox.words(key, position)[0] >> shift


def _words(like: Tensor, shape: Sequence[int], shift: int, generator: Generator) -> Any:
    return apply(_word, *stream(shape, generator), Index(shift), out=[new(like, shape, torch.int64)])


def _whole_range(dtype: torch.dtype) -> tuple[int, int]:
    if is_inexact(dtype):
        return 0, int(2 / torch.finfo(dtype).eps)
    return (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


@kernel(integers=True)
def random_(x: Tensor, *bounds: int | None, generator: Generator = None) -> Tensor:
    """The remainder of 63 random bits."""
    low, high = bounds if len(bounds) == 2 else (0, *(bounds or [None]))
    assert low is not None
    least, most = _whole_range(x.dtype)
    last = most if high is None else high - 1
    require(low <= last, f"random_ expects 'from' to be less than 'to', but got from={low} >= to={high}")
    require(is_inexact(x) or least <= low <= last <= most, f"from or to - 1 is out of bounds for {x.dtype}")
    if (count := last - low + 1) > 1 << 63:  # All 64 bits, of which those past the range wrap into it.
        words = _words(x, x.shape, 0, generator)
        return x.copy_(words.where((words >= low) & (words <= last), words >> 1).clamp(low, last))
    words = _words(x, x.shape, 1, generator)
    return x.copy_((words % count if count < 1 << 63 else words) + low)


@as_is()
def randperm(count: int, *, generator: Generator = None, out: Tensor) -> Tensor:
    require(0 <= count <= _whole_range(out.dtype)[1] + 1, f"n={count} is out of range for {out.dtype}")
    order = _words(out, (count,), 1, generator).argsort(stable=True)
    return resize_output(out, order.shape).copy_(order)


@kernel()
def multinomial(
    weights: Tensor, count: int, replacement: bool = False, *, generator: Generator = None
) -> Tensor:
    require(weights.ndim in (1, 2) and count > 0, "multinomial needs 1 or 2 dimensions, and a sample to draw")
    require(replacement or count <= weights.shape[-1], "cannot draw that many samples without replacement")
    is_valid = (weights >= 0) & (weights < math.inf)
    require_all(is_valid, "probability tensor contains either `inf`, `nan` or element < 0")
    require_all((weights > 0).any(-1), "invalid multinomial distribution (sum of probabilities <= 0)")
    if replacement and count > 1:
        bounds = weights.double().cumsum(-1).where(weights > 0, 0).cummax(-1).values
        draws = uniform_(new(weights, (*weights.shape[:-1], count), torch.float64), generator=generator)
        return torch.searchsorted(bounds, draws * bounds[..., -1:], right=True)
    # Of exponential clocks that run at these rates, the first to ring.
    speeds: Tensor = apply(_speed, weights, *stream(weights.shape, generator), dtype=torch.float64)
    return speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices


def _speed(weight: Value, key: Value, position: Value) -> Value:
    return weight / -log(_open_uniform(key, position))


def _gamma(shape: Value, key: Value, position: Value, other_key: Value) -> Value:
    """By Marsaglia and Tsang's method."""
    accepting, boosting = map(philox.open_uniform, philox.words(other_key, position))
    d = where(shape < 1, shape + 1, shape) - 1 / 3
    z = philox.normal(key, position)
    root = 1 + z / sqrt(9 * d)
    cube = root * root * root
    drawn = at_least(d * cube * where(shape < 1, exp(log(boosting) / shape), 1), 1.1754943508222875e-38)
    return where((root > 0) & (log(accepting) < 0.5 * z * z + d * (1 - cube + log(cube))), drawn, NAN)


def _poisson(rate: Value, key: Value, position: Value, other_key: Value) -> Value:
    """By inversion below a rate of 10, and from there on by Hörmann's transformed rejection."""
    u, v = map(philox.open_uniform, philox.words(key, position))
    term = mass = exp(-rate)
    counted = (u > mass).to(F64)
    for count in range(1, 50):
        term = term * rate / count
        mass = mass + term
        counted = counted + (u > mass).to(F64)
    b, edge = 0.931 + 2.53 * sqrt(rate), 0.5 - abs(u - 0.5)
    a = 0.02483 * b - 0.059
    drawn = floor((2 * a / edge + b) * (u - 0.5) + rate + 0.43)
    hat = log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (edge * edge) + b))
    is_accepted = (drawn >= 0) & (hat <= drawn * log(rate) - rate - lgamma(drawn + 1))
    return where(rate < 10, counted, where(is_accepted, drawn, NAN))


def _rejecting(candidates: Formula, parameters: Tensor, generator: Generator = None) -> Tensor:
    """`candidates` is NaN for a draw that it rejects, and is asked again with new keys."""
    require_all((parameters >= 0) & (parameters < math.inf), "expected finite parameters, none negative")
    wide = parameters.double()
    drawn = torch.full_like(wide, math.nan)
    while (is_missing := drawn.isnan()).any():
        tried = apply(candidates, wide, *stream(wide.shape, generator), stream((), generator)[0])
        drawn = tried.where(is_missing, drawn)
    return drawn.to(parameters.dtype)


kernel("_standard_gamma")(partial(_rejecting, _gamma))
kernel("poisson")(partial(_rejecting, _poisson))


@kernel()
def _sample_dirichlet(concentration: Tensor, generator: Generator = None) -> Tensor:
    gammas, limits = _rejecting(_gamma, concentration.double(), generator), torch.finfo(concentration.dtype)
    shares = (gammas / gammas.sum(-1, keepdim=True)).to(concentration.dtype)
    return shares.clamp(limits.tiny, 1 - limits.eps / 2)


@pointwise()
def native_dropout_backward(x: Value, kept: Value, scale: Value) -> Value:
    return x * (kept * scale)


def _dropout(x: Value, key: Value, position: Value, keeping: Value, scale: Value) -> tuple[Value, Value]:
    is_kept = _is_below(x, key, position, keeping)
    return native_dropout_backward(x, is_kept.to(x.type), scale), is_kept


@kernel()
def native_dropout(x: Tensor, p: float, training: bool | None) -> Any:
    if training is False:
        return NotImplemented
    return apply(_dropout, x, *stream(x.shape, None), 1 - p, 0 if p == 1 else 1 / (1 - p))


@composite()
def dropout(x: Tensor, p: float, training: bool) -> Any:
    """PyTorch makes this of other ops on a CPU than on a GPU."""
    return torch.native_dropout(x, p, True)[0] if training and 0 < p < 1 and x.numel() else NotImplemented


composite("dropout_")(partial(in_place, dropout))


@kernel()
def rrelu_with_noise(
    x: Tensor,
    noise: Tensor,
    low: float = 1 / 8,
    high: float = 1 / 3,
    training: bool = False,
    generator: Generator = None,
) -> Tensor:
    if not training:
        return torch.nn.functional.leaky_relu(x, (low + high) / 2)
    return x * uniform_(noise, low, high, generator=generator).masked_fill_(x > 0, 1)
