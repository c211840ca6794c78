"""Sparse tensors, as far as embeddings' gradients and graph convolutions need them."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from samebits.portable.primitives.accumulate import accumulate
from samebits.portable.primitives.checks import Unsupported, require, require_one_dtype
from samebits.portable.primitives.shapes import dense_strides
from samebits.portable.registry import SPARSE_KERNELS, kernel

aten = torch.ops.aten
on_sparse = partial(kernel, table=SPARSE_KERNELS)


def _entries(x: Tensor) -> tuple[Tensor, Tensor]:
    """Indices and values, with any duplicates."""
    listed = x if x.is_sparse else x.to_sparse_coo()
    return aten._indices(listed), aten._values(listed)


def _places(x: Tensor, indices: Tensor) -> Tensor:
    return (indices * indices.new_tensor(dense_strides(x.shape[: len(indices)]))[:, None]).sum(0)


@on_sparse()
def _coalesce(x: Tensor) -> Tensor:
    indices, values = _entries(x)
    kept, owners = _places(x, indices).unique(return_inverse=True)
    merged = indices.new_empty(len(indices), len(kept)).index_copy_(1, owners, indices)
    totals = values.new_zeros(len(kept), *values.shape[1:]).index_add(0, owners, values)
    return torch.sparse_coo_tensor(
        merged, totals, x.shape, device=x.device, check_invariants=False, is_coalesced=True
    )


@on_sparse()
def add(x: Tensor, other: Tensor, *, alpha: float = 1) -> Any:
    require(x.shape == other.shape, f"cannot add sparse shapes {list(x.shape)} and {list(other.shape)}")
    indices, values = _entries(other)
    if x.is_sparse:
        own_indices, own_values = _entries(x)
        both = torch.cat([own_indices, indices], 1), torch.cat([own_values, values * alpha])
        return torch.sparse_coo_tensor(*both, x.shape, device=x.device, check_invariants=False)
    if x.layout is not torch.strided:
        raise Unsupported("for these layouts")
    dtype = torch.promote_types(x.dtype, values.dtype)
    rows = x.to(dtype).reshape(math.prod(x.shape[: len(indices)]), *values.shape[1:])
    return rows.index_add(0, _places(other, indices), values.to(dtype), alpha=alpha).view(x.shape)


@on_sparse()
def _to_dense(x: Tensor, dtype: None = None, masks_gradient: bool | None = None) -> Any:
    return add(torch.zeros(x.shape, dtype=x.dtype, device=x.device), x)


@on_sparse()
def mm(a: Tensor, b: Tensor) -> Tensor:
    if b.layout is not torch.strided:
        if a.layout is not torch.strided:
            raise Unsupported("for two sparse factors")
        return mm(b.t(), a.t()).t()
    (rows, columns), values = _entries(a)
    require_one_dtype(values, b)
    fits = values.ndim == 1 and b.ndim == 2 and a.shape[1] == len(b)
    require(fits, f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    return accumulate(b.new_zeros(len(a), b.shape[1]), 0, rows, b, columns, values)


@on_sparse("addmm", "_sparse_addmm")
def _add_product(addend: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    products = mm(a, b) * alpha
    return products.add_(addend, alpha=beta) if beta else products


@on_sparse("mul", "div", "pow", "sqrt", "abs", "sparse_mask")
def _on_the_values(*args: Any, **kwargs: Any) -> Any:
    """PyTorch's kernels hand the values to the dense ops, or multiply them once."""
    return NotImplemented
