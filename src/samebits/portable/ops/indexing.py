"""Ops that add by index, which they do in the order of the indices."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.portable.internals import natively, share_storage
from samebits.portable.ops.reductions import renorm
from samebits.portable.primitives.accumulate import accumulate
from samebits.portable.primitives.checks import Unsupported, require, require_one_dtype
from samebits.portable.primitives.shapes import dense_strides, sorted_dims
from samebits.portable.registry import composite, kernel, widened

aten = torch.ops.aten


def _copy(x: Tensor) -> Tensor:
    return x.reshape(x.shape or 1).clone(memory_format=torch.contiguous_format)


def _dim(dim: int, x: Tensor) -> int:
    return sorted_dims(dim, max(x.ndim, 1))[0]


def _require_index(index: Tensor) -> None:
    is_usable = index.dtype in (torch.int32, torch.int64) or not index.numel()
    require(is_usable, f"expected an integer index, but got {index.dtype}")


@kernel()
def index_add_(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    require_one_dtype(x, source)
    _require_index(index)
    target = torch.atleast_1d(x).to(torch.promote_types(x.dtype, torch.float32)).contiguous()
    source = source.clone() if share_storage(source, x) else source
    weights = None if alpha == 1 else target.new_full((index.numel(),), alpha)
    accumulate(target, _dim(dim, x), index.reshape(-1), torch.atleast_1d(source), weights=weights)
    return x if share_storage(target, x) else x.copy_(target.view(x.shape))


@kernel()
def index_add(x: Tensor, *args: Any, alpha: float = 1) -> Tensor:
    return index_add_(x.clone(memory_format=torch.contiguous_format), *args, alpha=alpha)


@kernel()
@widened
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    require_one_dtype(x, source)
    _require_index(index)
    result, dim = _copy(x), _dim(dim, x)
    if not index.numel():
        return result.view(x.shape)
    index, source = torch.atleast_1d(index, source)
    require(index.ndim == result.ndim == source.ndim, "index, self and src differ in their dimensions")
    corner = [slice(size) for size in index.shape]
    source = source[tuple(corner)]
    corner[dim] = slice(None)
    part = result[tuple(corner)]
    if part.shape == result.shape and not any(index.stride()[dim + 1 :]):  # Whole rows, as in graph networks.
        accumulate(result, dim, index.as_strided(index.shape[: dim + 1], index.stride()[: dim + 1]), source)
    else:
        lines, places, terms = (tensor.movedim(dim, -1) for tensor in (part, index, source))
        lines.copy_(accumulate(lines.contiguous(), index.ndim - 1, places, terms))
    return result.view(x.shape)


@kernel()
def scatter(x: Tensor, dim: int, index: Tensor, source: Tensor | float, *, reduce: str | None = None) -> Any:
    if reduce is None:
        return NotImplemented
    source = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
    return scatter_reduce(x, dim, index, source, {"add": "sum", "multiply": "prod"}[reduce])


@kernel()
@widened
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    if reduce in ("amax", "amin", "max", "min"):  # Adding zero settles which zero wins a tie.
        return natively(aten.scatter_reduce.two, x, dim, index, source, reduce, include_self=include_self) + 0
    if reduce == "prod":
        raise Unsupported("for products")
    result = scatter_add(x if include_self else x.scatter(dim, index, 0), dim, index, source)
    if reduce == "sum":
        return result
    require(reduce == "mean", f"reduce must be sum, prod, mean, amax or amin, but got {reduce}")
    counts = scatter_add(torch.full_like(x, include_self), dim, index, torch.ones_like(source))
    return result / counts.clamp(min=1)


@kernel()
def index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, **options: bool) -> Any:
    spread = index.reshape([-1 if other == _dim(dim, x) else 1 for other in range(source.ndim)])
    return scatter_reduce(x, dim, spread.long().expand(source.shape), source, reduce, **options)


@widened
def _add_at(x: Tensor, places: Tensor, values: Tensor) -> Tensor:
    """`places` count through `x` in row-major order."""
    terms = values.expand(places.shape).reshape(-1)
    return accumulate(_copy(x).view(-1), 0, places.reshape(-1), terms).view(x.shape)


@kernel()
def _index_put_impl_(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool = False, unsafe: bool = False
) -> Any:
    if not adds:
        return NotImplemented  # In deterministic mode, of equal indices the last wins.
    require_one_dtype(x, values)
    values = values.to(x.device)
    if len(indices) == 1 and (rows := indices[0]) is not None and rows.dtype is torch.int64:
        rows = rows.to(x.device)
        values = values.expand(*rows.shape, *x.shape[1:]).reshape(rows.numel(), *x.shape[1:])
        return index_add_(x, 0, rows.where(rows >= 0, rows + len(x)), values)
    offsets = (
        torch.arange(size, device=x.device).mul(stride).view(size, *[1] * (x.ndim - dim - 1)).expand(x.shape)
        for dim, (size, stride) in enumerate(zip(x.shape, dense_strides(x.shape), strict=True))
    )
    places = functools.reduce(torch.add, (aten.index.Tensor(along, indices) for along in offsets))
    return x.copy_(_add_at(x, places, values))


@kernel()
def put_(x: Tensor, index: Tensor, source: Tensor, adds: bool = False) -> Any:
    if not adds:
        return NotImplemented
    return x.copy_(_add_at(x, index.where(index >= 0, index + x.numel()), source.reshape(index.shape)))


@kernel()
def bincount(index: Tensor, weights: Tensor | None = None, least: int = 0) -> Any:
    if weights is None:
        return NotImplemented
    weights = weights if weights.dtype is torch.float32 else weights.double()
    return accumulate(weights.new_zeros(len(index.bincount(minlength=least))), 0, index, weights)


@kernel()
@widened
def embedding_dense_backward(
    gradient: Tensor, index: Tensor, rows: int, padding: int, by_frequency: bool
) -> Tensor:
    index, width = index.reshape(-1), gradient.shape[-1]
    result = accumulate(gradient.new_zeros(rows, width), 0, index, gradient.reshape(len(index), width))
    if 0 <= padding < rows:
        result[padding] = 0
    return result / index.bincount(minlength=rows).clamp(min=1)[:, None] if by_frequency else result


@kernel()
def embedding_renorm_(weight: Tensor, index: Tensor, limit: float, order: float) -> Tensor:
    rows = index.unique()
    return weight.index_put_((rows,), renorm(weight[rows], order, 0, limit))


@composite()
def embedding_bag(
    weight: Tensor,
    index: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    is_sparse: bool = False,
    factors: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int | None = None,
) -> tuple[Tensor, ...]:
    """Only the first result is public. The others would serve PyTorch's own gradient."""
    require(weight.is_floating_point(), f"expected a weight of floats, but got {weight.dtype}")
    bags, wide = len(offsets) - has_last_offset, torch.promote_types(weight.dtype, torch.float32)
    table = weight if is_sparse else weight.to(wide)  # A conversion cannot hand a sparse gradient back.
    owners = torch.bucketize(torch.arange(len(index), device=index.device), offsets, right=True) - 1
    counts = owners < bags if padding is None else (owners < bags) & (index != padding % len(weight))
    owners, rows = owners[counts], torch.embedding(table, index[counts], -1, by_frequency, is_sparse).to(wide)
    rows = rows if factors is None else rows * factors[counts, None]
    sizes, result = owners.bincount(minlength=bags), rows.new_zeros(bags, weight.shape[1])
    if mode == 2:
        # A start that tied with the largest would take a share of the gradient.
        lowest, places = result - math.inf, owners[:, None].expand_as(rows)
        result = lowest.scatter_reduce(0, places, rows, "amax").where(sizes[:, None] > 0, 0)
    else:
        result = result.index_add(0, owners, rows)
    result = result / sizes.clamp(min=1)[:, None] if mode == 1 else result
    return result.to(weight.dtype), owners, sizes, sizes.new_empty(0)


@widened
def _to_winners(gradient: Tensor, x: Tensor, winners: Tensor, rank: int) -> Tensor:
    planes, area = math.prod(x.shape[:-rank]), math.prod(x.shape[-rank:])
    flat = planes, math.prod(winners.shape[-rank:])
    result = accumulate(gradient.new_zeros(planes, area), 1, winners.reshape(flat), gradient.reshape(flat))
    return result.view(x.shape)


for _rank in (2, 3):
    _names = (f"max_pool{_rank}d_with_indices", f"adaptive_max_pool{_rank}d", f"fractional_max_pool{_rank}d")
    kernel(*(f"{name}_backward" for name in _names))(
        lambda gradient, x, *args, rank=_rank: _to_winners(gradient, x, args[-1], rank)
    )


def _numbered(shape: Sequence[int], like: Tensor) -> Tensor:
    """Moving this as an op moves its input shows where each output came from."""
    return torch.arange(math.prod(shape), dtype=torch.float64, device=like.device).view(shape)


@kernel()
@widened
def unfold_backward(gradient: Tensor, shape: Sequence[int], dim: int, size: int, step: int) -> Tensor:
    places = _numbered(shape, gradient).unfold(dim, size, step).long()
    return _add_at(gradient.new_zeros(shape), places, gradient)


@kernel()
@widened
def col2im(columns: Tensor, size: Sequence[int], extent: Sequence[int], *geometry: Sequence[int]) -> Tensor:
    # The first place takes what falls into the padding.
    places = aten.im2col(_numbered((1, *size), columns) + 1, extent, *geometry).long()
    fits = columns.shape[-1] == places.shape[1] and columns.shape[-2] % len(places) == 0
    require(fits, "the input does not hold the blocks of that output")
    planes = *columns.shape[:-2], columns.shape[-2] // len(places)
    result = columns.new_zeros(*planes, 1 + math.prod(size))
    accumulate(result, len(planes), places.view(-1), columns.reshape(*planes, places.numel()))
    return result[..., 1:].contiguous().view(*planes, *size)
