"""Convolutions, as matrix products over the windows of a padded tensor, which are never copied.

A transposed convolution is the gradient of a plain one's input, and the other way round.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.frameworks.torch.internals import is_tracing
from samebits.portable.internals import device_of
from samebits.portable.primitives.apply import new
from samebits.portable.primitives.checks import require, require_one_dtype
from samebits.portable.primitives.devices import is_on_cpu, shared_device
from samebits.portable.primitives.matrices import Axis, Matrix, Product, axis, copy_images, plan_product
from samebits.portable.primitives.plans import PLANS
from samebits.portable.primitives.shapes import Shape, dense_strides
from samebits.portable.registry import kernel, widened

Dim = tuple[int, int]
_MANY_CHANNELS = 8


class _Geometry(NamedTuple):
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int
    is_depthwise: bool
    """Each channel is then a product with one column, and vectors had better run across channels."""


class _Grouped(NamedTuple):
    """The sizes and strides of an image or a weight, with the channels of one dimension split into groups."""

    groups: Axis
    first: Dim
    second: Dim
    space: tuple[Dim, ...]

    @classmethod
    def of(cls, tensor: Tensor, groups: int, split: int) -> "_Grouped":
        dims = list(zip(tensor.shape, tensor.stride(), strict=True))
        size, stride = dims[split][0] // groups, dims[split][1]
        dims[split] = size, stride
        return cls(axis([(groups, size * stride)]), dims[0], dims[1], tuple(dims[2:]))

    def stepping(self, counts: Iterable[int], steps: Iterable[int]) -> list[Dim]:
        return [
            (count, step * stride) for count, step, (_, stride) in zip(counts, steps, self.space, strict=True)
        ]

    def offset(self, position: Iterable[int]) -> int:
        return sum(index * stride for index, (_, stride) in zip(position, self.space, strict=True))

    def sizes(self) -> list[int]:
        return [size for size, _ in self.space]


def _layouts(x: Tensor, weight: Tensor, y: Tensor, groups: int) -> tuple[_Grouped, _Grouped, _Grouped]:
    return _Grouped.of(x, groups, 1), _Grouped.of(weight, groups, 0), _Grouped.of(y, groups, 1)


def _matrices(
    x: _Grouped, weight: _Grouped, y: _Grouped, geometry: _Geometry
) -> tuple[Matrix, Matrix, Matrix]:
    """The windows, the filters and their product. The terms run over channels, and within each over taps."""
    windows = axis([x.first, *x.stepping(y.sizes(), geometry.stride)])
    taps = axis([x.second, *x.stepping(weight.sizes(), geometry.dilation)])
    return (
        Matrix(x.groups, windows, taps, 0, geometry.is_depthwise),
        Matrix(weight.groups, axis([weight.second, *weight.space]), axis([weight.first])),
        Matrix(y.groups, axis([y.first, *y.space]), axis([y.second])),
    )


def _bias(image: _Grouped, groups: int) -> Matrix:
    channels = image.second[0]
    return Matrix(axis([(groups, channels)]), columns=axis([(channels, 1)]))


@lru_cache(PLANS)
def _plan_forward(
    x: _Grouped, weight: _Grouped, y: _Grouped, geometry: _Geometry, item: int, device: int
) -> Product:
    return plan_product(*_matrices(x, weight, y, geometry), _bias(y, geometry.groups), item, device)


@lru_cache(PLANS)
def _plan_weight_gradient(
    x: _Grouped, weight: _Grouped, y: _Grouped, geometry: _Geometry, item: int, device: int
) -> Product:
    windows, filters, outputs = _matrices(x, weight, y, geometry)
    return plan_product(windows.transposed(), outputs, filters, Matrix(), item, device)


class _Phase(NamedTuple):
    """Along one dimension: the inputs that lie a stride apart, which all meet the same taps.

    So their gradient is a plain convolution of the outputs' gradient, with no zeros between its terms.
    """

    first_input: int
    inputs: int
    first_tap: int
    taps: int
    tap_step: int
    first_output: int
    output_step: int


def _phases(size: int, extent: int, stride: int, padding: int, dilation: int) -> list[_Phase]:
    common, phases = math.gcd(stride, dilation), []
    for first in range(min(stride, size)):
        taps = [tap for tap in range(extent) if (first + padding - tap * dilation) % stride == 0]
        tap = taps[0] if taps else 0
        output = (first + padding - tap * dilation) // stride if taps else 0
        inputs = len(range(first, size, stride))
        phases.append(_Phase(first, inputs, tap, len(taps), stride // common, output, -dilation // common))
    return phases


@lru_cache(PLANS)
def _phases_and_margins(
    sizes: Shape, extents: Shape, outputs: Shape, geometry: _Geometry
) -> tuple[tuple[tuple[_Phase, ...], ...], list[Dim]]:
    """And how many zeros the outputs need before and after them."""
    phases = tuple(tuple(_phases(*along)) for along in zip(sizes, extents, *geometry[:3], strict=True))
    margins = [
        (
            max([0, *(-p.first_output - (p.taps - 1) * p.output_step for p in along if p.taps)]),
            max([0, *(p.first_output + p.inputs - size for p in along if p.taps)]),
        )
        for along, size in zip(phases, outputs, strict=True)
    ]
    return phases, margins


@lru_cache(PLANS)
def _plan_input_gradient(
    x: _Grouped,
    weight: _Grouped,
    y: _Grouped,
    geometry: _Geometry,
    phases: tuple[tuple[_Phase, ...], ...],
    before: Shape,
    item: int,
    device: int,
) -> list[Product]:
    products = []
    for along in itertools.product(*phases):
        first_inputs, inputs, first_taps, taps, tap_steps, first_outputs, output_steps = zip(
            *along, strict=True
        )
        windows = Matrix(
            y.groups,
            axis([y.first, *y.stepping(inputs, [1] * len(inputs))]),
            axis([y.second, *y.stepping(taps, output_steps)]),
            y.offset(first_outputs) + y.offset(before),
            geometry.is_depthwise,
        )
        depth = axis([weight.first, *weight.stepping(taps, tap_steps)])
        filters = Matrix(weight.groups, depth, axis([weight.second]), weight.offset(first_taps))
        pixels = axis([x.first, *x.stepping(inputs, geometry.stride)])
        results = Matrix(x.groups, pixels, axis([x.second]), x.offset(first_inputs))
        products.append(plan_product(windows, filters, results, _bias(x, geometry.groups), item, device))
    return products


def _channels_last(rank: int) -> Shape:
    return 0, *range(2, rank), 1


def _padded(image: Tensor, margins: Sequence[Dim], interleaves: bool) -> Tensor:
    amounts = [amount for margin in margins[::-1] for amount in margin]
    if not interleaves:
        return torch.constant_pad_nd(image, amounts) if any(amounts) else image
    sizes = (size + sum(margin) for size, margin in zip(image.shape[2:], margins, strict=True))
    shape = *image.shape[:2], *sizes
    strides, memory = dense_strides(shape, _channels_last(image.ndim)), image.new_zeros(math.prod(shape) + 16)
    start = sum(before * stride for (before, _), stride in zip(margins, strides[2:], strict=True))
    copy_images(image, memory.as_strided(image.shape, strides, start))
    return memory.as_strided(shape, strides)


def _new_image(shape: Sequence[int], *sources: Tensor) -> Tensor:
    """With its channels last if a source has them so, as in PyTorch."""
    rank = len(shape)
    is_last = rank > 3 and any(
        t.stride(1) == 1 < t.shape[1] and t.stride(-1) <= t.stride(-2) and not t.is_contiguous()
        for t in sources
    )
    return new(sources[0], shape, order=_channels_last(rank) if is_last else None)


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, y: Tensor, geometry: _Geometry) -> Tensor:
    x = _padded(x, [(amount, amount) for amount in geometry.padding], geometry.is_depthwise)
    product = _plan_forward(*_layouts(x, weight, y, geometry.groups), geometry, x.itemsize, device_of(x))
    product(x, weight, y, bias)
    return y


def _input_gradient(y: Tensor, weight: Tensor, bias: Tensor | None, x: Tensor, geometry: _Geometry) -> Tensor:
    many = _MANY_CHANNELS * (1 if geometry.is_depthwise else geometry.groups)
    if is_on_cpu(x) and geometry.stride[-1] > 1 and x.stride(1) > 1 and x.shape[1] >= many:
        # A phase writes single numbers, unless its channels lie together.
        together = new(x, x.shape, order=_channels_last(x.ndim))
        return copy_images(_input_gradient(y, weight, bias, together, geometry), x)
    phases, margins = _phases_and_margins(x.shape[2:], weight.shape[2:], y.shape[2:], geometry)
    y, before = _padded(y, margins, geometry.is_depthwise), tuple(margin[0] for margin in margins)
    layouts = _layouts(x, weight, y, geometry.groups)
    for product in _plan_input_gradient(*layouts, geometry, phases, before, x.itemsize, device_of(x)):
        product(y, weight, x, bias)
    return x


def _weight_gradient(x: Tensor, y: Tensor, weight: Tensor, geometry: _Geometry) -> Tensor:
    x = _padded(x, [(amount, amount) for amount in geometry.padding], geometry.is_depthwise)
    layouts = _layouts(x, weight, y, geometry.groups)
    _plan_weight_gradient(*layouts, geometry, x.itemsize, device_of(x))(x, y, weight, None)
    return weight


def _each(values: Sequence[int], weight: Tensor) -> Shape:
    rank = weight.ndim - 2
    require(len(values) in (1, rank), f"a convolution expected one value or {rank}, but got {list(values)}")
    return tuple(values) * (rank // len(values))


def _geometry(weight: Tensor, stride: Shape, padding: Shape, dilation: Shape, groups: int) -> _Geometry:
    require(3 <= weight.ndim <= 5, "a convolution's weight must have 3 to 5 dimensions")
    is_depthwise = is_on_cpu(weight) and len(weight) == groups >= _MANY_CHANNELS and weight.shape[1] == 1
    found = _Geometry(
        _each(stride, weight), _each(padding, weight), _each(dilation, weight), groups, is_depthwise
    )
    require(min(*found.stride, *found.dilation, groups) > 0, "stride, dilation and groups must be positive")
    require(min(found.padding) >= 0, "negative padding is not supported")
    return found


def _output_shape(x: Tensor, weight: Tensor, geometry: _Geometry, transposed: bool, extras: Shape) -> Shape:
    inputs, outputs = (weight.shape[1] * geometry.groups, len(weight))[:: -1 if transposed else 1]
    if x.ndim != weight.ndim or x.shape[1] != inputs or len(weight) % geometry.groups:
        raise RuntimeError(
            f"Given groups={geometry.groups}, weight of size {list(weight.shape)}, expected "
            f"input{list(x.shape)} to have {weight.ndim} dimensions and {inputs} channels"
        )
    sizes = []
    for size, taps, step, pad, gap, extra in zip(
        x.shape[2:], weight.shape[2:], *geometry[:3], _each(extras, weight), strict=True
    ):
        reach = gap * (taps - 1) + 1 - 2 * pad
        sizes.append((size - 1) * step + reach + extra if transposed else (size - reach) // step + 1)
    if min(sizes) < 1:
        raise RuntimeError(
            f"a kernel of {list(weight.shape[2:])} is larger than the padded input {list(x.shape[2:])}"
        )
    return len(x), outputs, *sizes


@kernel("_convolution")
@widened
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
    *flags: bool,
) -> Tensor:
    geometry = _geometry(weight, stride, padding, dilation, groups)
    require_one_dtype(x, weight, bias)
    shared_device(x, weight, bias)
    y = _new_image(_output_shape(x, weight, geometry, transposed, output_padding), x, weight)
    require(bias is None or bias.shape == y.shape[1:2], "the bias needs one element for each output channel")
    compute = _input_gradient if transposed else _forward
    return compute(x, weight, None if bias is None else bias.contiguous(), y, geometry)


@kernel("convolution")
def _unless_traced(*args: Any) -> Any:
    """TorchScript's tracer records the next op down, and would see all that a kernel does here."""
    return NotImplemented if is_tracing() else convolution(*args)


@kernel()
@widened
def convolution_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Any,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    output_padding: Shape,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    geometry = _geometry(weight, stride, padding, dilation, groups)
    require_one_dtype(gradient, x, weight)
    shared_device(gradient, x, weight)
    if gradient.shape != (shape := _output_shape(x, weight, geometry, transposed, output_padding)):
        raise RuntimeError(f"expected a gradient of shape {list(shape)}, but got {list(gradient.shape)}")
    of_input = of_weight = of_bias = None
    if wanted[0]:
        compute = _forward if transposed else _input_gradient
        of_input = compute(gradient, weight, None, _new_image(x.shape, x, weight), geometry)
    if wanted[1]:
        wide, narrow = (gradient, x) if transposed else (x, gradient)
        of_weight = _weight_gradient(wide, narrow, torch.empty_like(weight), geometry)
    if wanted[2]:
        of_bias = gradient.sum([0, *range(2, x.ndim)])
    return of_input, of_weight, of_bias
