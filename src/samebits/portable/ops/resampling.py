"""Average pooling, interpolation and padding's gradients: weighted sums along one dimension at a time.

Weights are computed in float64 and rounded once. A gradient uses the same taps the other way round.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.portable.internals import natively
from samebits.portable.primitives.accumulate import accumulate
from samebits.portable.primitives.checks import require
from samebits.portable.primitives.devices import is_on_cpu
from samebits.portable.primitives.plans import PLANS
from samebits.portable.registry import is_inexact, kernel, widened

aten = torch.ops.aten
Sizes = Sequence[int]
Window = Iterable[tuple[int, float]]
"""The inputs of one output, and their weights."""
Windows = Callable[..., Iterable[Window]]
_CUBIC, _SMOOTHER_CUBIC = -0.75, -0.5


class _Taps(NamedTuple):
    size: int
    outputs: Tensor
    inputs: Tensor
    weights: Tensor


@lru_cache(PLANS)
def _taps(device: torch.device, windows: Windows, *options: Any) -> _Taps:
    """The first tap of every output comes first, and so on, so that neighbouring terms are independent."""
    found = list(windows(*options))
    rows = sorted((n, output, *tap) for output, window in enumerate(found) for n, tap in enumerate(window))
    table = torch.tensor(rows, dtype=torch.float64, device="cpu").to(device)
    _, outputs, inputs, weights = table.view(-1, 4).T
    return _Taps(len(found), outputs.long().contiguous(), inputs.long().contiguous(), weights)


def _along(x: Tensor, dim: int, size: int, places: Tensor, origins: Tensor, weights: Tensor) -> Tensor:
    zeros = x.new_zeros(*x.shape[:dim], size, *x.shape[dim + 1 :])
    return accumulate(zeros, dim, places, x, origins, weights)


@widened
def _forward(x: Tensor, taps: Sequence[_Taps]) -> Tensor:
    for dim, along in enumerate(taps, x.ndim - len(taps)):
        x = _along(x, dim, *along)
    return x


@widened
def _backward(gradient: Tensor, taps: Sequence[_Taps], shape: Sizes) -> Tensor:
    for dim, along in reversed(list(enumerate(taps, gradient.ndim - len(taps)))):
        gradient = _along(gradient, dim, shape[dim], along.inputs, along.outputs, along.weights)
    return gradient


def _pooling(
    size: int, extent: int, step: int, pad: int, rounds_up: bool, counts_padding: bool, divisor: int | None
) -> Iterator[Window]:
    require(
        min(extent, step) > 0 and 0 <= pad <= extent // 2, "pad should be at most half of a kernel's size"
    )
    count = (size + 2 * pad - extent + (step - 1) * rounds_up) // step + 1
    count -= rounds_up and (count - 1) * step >= size + pad
    require(count > 0, f"a pooling window of {extent} is too large for an input of {size}")
    for start in range(-pad, count * step - pad, step):
        padded = range(start, min(start + extent, size + pad))
        inputs = range(max(start, 0), min(padded.stop, size))
        yield [(index, 1 / (divisor or len(padded if counts_padding else inputs))) for index in inputs]


def _pooling_taps(
    rank: int,
    x: Tensor,
    extent: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    rounds_up: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> list[_Taps]:
    require(x.ndim - rank in (1, 2), f"expected {rank + 1} or {rank + 2} dimensions")
    require(divisor != 0, "the divisor must not be zero")
    divisors = [divisor, *[divisor and 1] * (rank - 1)]
    geometry = ([*given] * (rank // len(given)) for given in (extent, stride or extent, padding))
    dims = zip(x.shape[-rank:], *geometry, strict=True)
    return [
        _taps(x.device, _pooling, *dim, rounds_up, counts_padding, own)
        for dim, own in zip(dims, divisors, strict=True)
    ]


def _adaptive(size: int, count: int) -> Iterator[Window]:
    for output in range(count):
        inputs = range(output * size // count, -(-(output + 1) * size // count))
        yield [(index, 1 / len(inputs)) for index in inputs]


def _adaptive_taps(x: Tensor, counts: Sizes) -> list[_Taps]:
    return [_taps(x.device, _adaptive, *pair) for pair in zip(x.shape[-len(counts) :], counts, strict=True)]


def _define_pooling(rank: int) -> None:
    @kernel(f"avg_pool{rank}d")
    def forward(x: Tensor, *options: Any) -> Tensor:
        return _forward(x, _pooling_taps(rank, x, *options))

    @kernel(f"avg_pool{rank}d_backward")
    def backward(gradient: Tensor, x: Tensor, *options: Any) -> Tensor:
        return _backward(gradient, _pooling_taps(rank, x, *options), x.shape)

    @kernel(f"_adaptive_avg_pool{rank}d", f"adaptive_avg_pool{rank}d")
    def adaptive(x: Tensor, counts: Sizes) -> Tensor:
        return _forward(x, _adaptive_taps(x, counts))

    @kernel(f"_adaptive_avg_pool{rank}d_backward", f"adaptive_avg_pool{rank}d_backward")
    def adaptive_backward(gradient: Tensor, x: Tensor) -> Tensor:
        return _backward(gradient, _adaptive_taps(x, gradient.shape[-rank:]), x.shape)


def _triangle(distance: Any) -> Any:
    return 1 - distance


def _cubic_near(distance: Any, a: float = _CUBIC) -> Any:
    """Keys's kernel, up to a distance of one."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def _cubic_far(distance: Any, a: float = _CUBIC) -> Any:
    return (((distance - 5) * distance + 8) * distance - 4) * a


Filter = tuple[Callable[..., Any], ...]
"""A weight as a function of the distance, in pieces that each cover a distance of one."""
LINEAR: Filter = (_triangle,)
CUBIC: Filter = (_cubic_near, _cubic_far)
_SMOOTHER: Filter = tuple(partial(piece, a=_SMOOTHER_CUBIC) for piece in CUBIC)


def neighbours(pieces: Filter, fraction: Any) -> list[tuple[int, Any]]:
    """For a position `fraction` past a sample: each neighbour's offset from that sample, and its weight."""
    before = [(-n, piece(fraction + n)) for n, piece in enumerate(pieces)]
    return [*before[::-1], *((n, piece(n - fraction)) for n, piece in enumerate(pieces, 1))]


def _spacing(size: int, count: int, aligns_corners: bool, factor: float | None) -> float:
    require(size > 0 and count > 0, "Input and output sizes should be greater than 0")
    if aligns_corners:
        return (size - 1) / (count - 1) if count > 1 else 0
    return 1 / factor if factor else size / count


def _interpolating(
    size: int, count: int, factor: float | None, pieces: Filter, aligns_corners: bool
) -> Iterator[Window]:
    spacing = 1 if size == count and pieces is LINEAR else _spacing(size, count, aligns_corners, factor)
    for output in range(count):
        position = spacing * output if aligns_corners else spacing * (output + 0.5) - 0.5
        position = max(position, 0) if pieces is LINEAR else position
        base = min(math.floor(position), size - 1)
        around = neighbours(pieces, min(position - base, 1))
        yield [(min(max(base + n, 0), size - 1), weight) for n, weight in around]


def _smoothing(
    size: int, count: int, factor: float | None, pieces: Filter, aligns_corners: bool
) -> Iterator[Window]:
    spacing = 1 if size == count else _spacing(size, count, aligns_corners, factor)
    width = max(spacing, 1)
    for output in range(count):
        centre, reach = spacing * (output + 0.5), len(pieces) * width
        inputs = range(max(int(centre - reach + 0.5), 0), min(int(centre + reach + 0.5), size))
        distances = [abs(index - centre + 0.5) / width for index in inputs]
        weights = [pieces[int(distance)](distance) if distance < len(pieces) else 0 for distance in distances]
        mass = math.fsum(weights) or 1
        yield [(index, weight / mass) for index, weight in zip(inputs, weights, strict=True)]


def _scaling_taps(
    like: Tensor, windows: Windows, shape: Sizes, counts: Sizes, factors: Sequence[Any], *options: Any
) -> list[_Taps]:
    dims = zip(shape[2:], counts, (*factors, *[None] * (len(counts) - len(factors))), strict=True)
    return [_taps(like.device, windows, *dim, *options) for dim in dims]


def _define_interpolation(name: str, windows: Windows, pieces: Filter) -> None:
    @kernel(name, integers=True)
    def forward(x: Tensor, counts: Sizes, aligns_corners: bool, *factors: float | None) -> Tensor:
        taps = _scaling_taps(x, windows, x.shape, counts, factors, pieces, aligns_corners)
        if is_inexact(x):
            return _forward(x, taps)
        require(x.dtype is torch.uint8, f"{name} is not implemented for {x.dtype}")
        return _forward(x.float(), taps).clamp(0, 255).round().to(x.dtype)

    @kernel(f"{name}_backward")
    def backward(
        gradient: Tensor, counts: Sizes, shape: Sizes, aligns_corners: bool, *factors: Any
    ) -> Tensor:
        taps = _scaling_taps(gradient, windows, shape, counts, factors, pieces, aligns_corners)
        return _backward(gradient, taps, shape)


def _copying(move: Callable[..., Tensor], size: int, *options: Any) -> list[Window]:
    """The taps of an op that only copies, as PyTorch's own kernel for one dimension shows them."""
    numbers = torch.arange(size, dtype=torch.float32 if size < 1 << 24 else torch.float64, device="cpu")
    moved = natively(move, numbers.view(1, 1, size), *options)
    return [[(int(index), 1)] for index in moved.view(-1).tolist()]


def _centred(size: int, count: int, factor: float | None) -> list[Window]:
    """The input under each output's centre. PyTorch's kernels fuse this arithmetic on some CPUs."""
    spacing = _spacing(size, count, False, factor)
    return [[(min(int((output + 0.5) * spacing), size - 1), 1)] for output in range(count)]


def _floored(size: int, count: int, factor: float | None) -> list[Window]:
    return _copying(aten.upsample_nearest1d.default, size, (count,), factor)


def _nearest(windows: Windows, x: Tensor, counts: Sizes, *factors: float | None) -> Any:
    # PyTorch's kernels for other layouts and for GPUs round a position otherwise, except in this case.
    is_even = all(
        not f or size * f == count for size, count, f in zip(x.shape[2:], counts, factors, strict=False)
    )
    if windows is _floored and is_even and x.dtype is not torch.float64 and is_on_cpu(x):
        return NotImplemented
    for dim, along in enumerate(_scaling_taps(x, windows, x.shape, counts, factors), 2):
        x = x.index_select(dim, along.inputs)
    return x


def _nearest_backward(
    windows: Windows, gradient: Tensor, counts: Sizes, shape: Sizes, *factors: float | None
) -> Tensor:
    return _backward(gradient, _scaling_taps(gradient, windows, shape, counts, factors), shape)


def _padding_backward(move: Any, gradient: Tensor, x: Tensor, amounts: Sizes) -> Tensor:
    margins = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    dims = zip(x.shape[-len(margins) :], margins, strict=True)
    return _backward(gradient, [_taps(gradient.device, _copying, move, *dim) for dim in dims], x.shape)


_define_pooling(2)
_define_pooling(3)
for _name in ("linear1d", "bilinear2d", "trilinear3d"):
    _define_interpolation(f"upsample_{_name}", _interpolating, LINEAR)
_define_interpolation("upsample_bicubic2d", _interpolating, CUBIC)
_define_interpolation("_upsample_bilinear2d_aa", _smoothing, LINEAR)
_define_interpolation("_upsample_bicubic2d_aa", _smoothing, _SMOOTHER)
for _rank in (1, 2, 3):
    for _stem, _windows in (("upsample_nearest", _floored), ("_upsample_nearest_exact", _centred)):
        kernel(f"{_stem}{_rank}d", integers=True)(partial(_nearest, _windows))
        kernel(f"{_stem}{_rank}d_backward")(partial(_nearest_backward, _windows))
    for _stem in ("reflection_pad", "replication_pad"):
        kernel(f"{_stem}{_rank}d_backward")(partial(_padding_backward, getattr(aten, f"{_stem}1d").default))
