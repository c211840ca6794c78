"""Complex arithmetic by its real parts, and Fourier transforms as matrix products in float64."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from samebits.portable.arithmetic.trigonometry import sin_pi
from samebits.portable.arithmetic.values import Value, fma
from samebits.portable.ops.matmul import product
from samebits.portable.primitives.apply import apply
from samebits.portable.primitives.checks import Unsupported
from samebits.portable.registry import COMPLEX_KERNELS, kernel

_LONGEST_TRANSFORM = 4096
on_complex = partial(kernel, integers=True, table=COMPLEX_KERNELS)


def _parts(*values: Any) -> list[Tensor]:
    """The real and the imaginary part of each, in their common dtype."""
    dtype, like = torch.result_type(values[0], values[-1]), next(v for v in values if isinstance(v, Tensor))
    if dtype not in (torch.complex64, torch.complex128):
        raise Unsupported(f"on {dtype}")
    tensors = (torch.as_tensor(value, dtype=dtype, device=like.device).resolve_conj() for value in values)
    return [part for tensor in tensors for part in torch.view_as_real(tensor).unbind(-1)]


def _product(a: Value, b: Value, c: Value, d: Value) -> tuple[Value, Value]:
    return fma(a, c, -(b * d)), fma(a, d, b * c)


@on_complex()
def mul(a: Any, b: Any) -> Tensor:
    return torch.complex(*apply(_product, *_parts(a, b)))


@on_complex()
def add(a: Any, b: Any, alpha: complex = 1) -> Tensor:
    real, imaginary, *other = _parts(a, b if alpha == 1 else b * alpha)
    return torch.complex(real + other[0], imaginary + other[1])


@on_complex()
def sub(a: Any, b: Any, alpha: complex = 1) -> Tensor:
    return add(a, b, -alpha)


@on_complex()
def div(a: Any, b: Any, *, rounding_mode: None = None) -> Tensor:
    parts = _parts(a, b)
    real, imaginary, c, d = (part.double() for part in parts)
    # A power of two, which keeps the squares in range and changes no digit.
    scale = (-torch.maximum(c.abs(), d.abs()).frexp().exponent).clamp(max=1000).double().exp2()
    c, d = c * scale, d * scale
    top, size = apply(_product, real, imaginary, c, -d), c.square() + d.square()
    return torch.complex(*((part / size * scale).to(parts[0].dtype) for part in top))


on_complex("rsub")(lambda a, b, alpha=1: sub(b, a, alpha))
on_complex("reciprocal")(partial(div, 1))


@on_complex("abs")
def _magnitude(x: Tensor) -> Tensor:
    return torch.hypot(*_parts(x))


@on_complex()
def angle(x: Tensor) -> Tensor:
    return torch.atan2(*_parts(x)[::-1])


@on_complex()
def sgn(x: Tensor) -> Tensor:
    size = _magnitude(x)
    return torch.complex(*(part / size.where(size != 0, 1) for part in _parts(x)))


@kernel()
def polar(size: Tensor, angle: Tensor) -> Tensor:
    return torch.complex(size * angle.cos(), size * angle.sin())


@on_complex()
def exp(x: Tensor) -> Tensor:
    real, imaginary = _parts(x)
    return polar(real.exp(), imaginary)


def _linear(
    function: Callable[..., Tensor], x: Tensor, *args: Any, dtype: torch.dtype | None = None
) -> Tensor:
    return torch.complex(*(function(part, *args) for part in _parts(x.to(dtype or x.dtype))))


def _bilinear(function: Callable[..., Tensor], x: Tensor, y: Tensor) -> Tensor:
    a, b, c, d = _parts(x, y)
    return torch.complex(function(a, c) - function(b, d), function(a, d) + function(b, c))


for _name in ("sum", "mean"):
    on_complex(_name)(partial(_linear, getattr(torch, _name)))
for _name in ("mm", "bmm"):
    on_complex(_name)(partial(_bilinear, getattr(torch, _name)))


def _turned(half_turns: Value) -> tuple[Value, Value]:
    return sin_pi(half_turns, 1), -sin_pi(half_turns)


@lru_cache(8)
def _waves(length: int, device: torch.device) -> Any:
    """The real and the imaginary part of the forward transform's matrix."""
    if length > _LONGEST_TRANSFORM:
        raise Unsupported(f"for more than {_LONGEST_TRANSFORM} points")
    steps = torch.arange(length, device=device)
    return apply(_turned, (steps[:, None] * steps % length).double() * 2 / length)


def _transformed(x: Tensor, dims: Sequence[int], normalisation: int, is_forward: bool) -> Tensor:
    wide = x.to(torch.complex128)
    real, imaginary = _parts(wide if is_forward else wide.conj())
    for dim in dims:
        cosines, sines = _waves(x.shape[dim], x.device)
        lines = [part.movedim(dim, -1) for part in (real, imaginary)]
        a, b = (line.reshape(-1, x.shape[dim]) for line in lines)
        found = product(a, cosines) - product(b, sines), product(a, sines) + product(b, cosines)
        real, imaginary = (part.view(lines[0].shape).movedim(-1, dim) for part in found)
    count = math.prod(x.shape[dim] for dim in dims)
    scale = (1, math.sqrt(count), count)[normalisation]
    return torch.complex(real / scale, imaginary / (scale if is_forward else -scale)).to(x.dtype.to_complex())


kernel("_fft_c2c")(_transformed)


@kernel()
def _fft_r2c(x: Tensor, dims: Sequence[int], normalisation: int, is_one_sided: bool) -> Tensor:
    whole = _transformed(x, dims, normalisation, True)
    return whole.narrow(dims[-1], 0, x.shape[dims[-1]] // 2 + 1).contiguous() if is_one_sided else whole


@kernel()
def _fft_c2r(x: Tensor, dims: Sequence[int], normalisation: int, length: int) -> Tensor:
    half, last = _transformed(x.to(torch.complex128), dims[:-1], normalisation, False), dims[-1]
    mirrored = half.narrow(last, 1, (length - 1) // 2).flip(last).conj()
    whole = torch.cat([half.narrow(last, 0, length // 2 + 1), mirrored], last)
    return _parts(_transformed(whole, [last], normalisation, False))[0].to(x.dtype.to_real(), copy=True)
