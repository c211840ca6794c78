"""Adds rows into rows by index, without atomics: a stable sort hands each target its entries in order."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from samebits.portable.cuda import EXACTLY

_BLOCK = 256


@triton.jit(do_not_specialize=["elements", "rows", "source_rows", "inner", "entries", "lists"])
def _accumulate(
    target: tl.tensor,
    source: tl.tensor,
    order: tl.tensor,
    bounds: tl.tensor,
    origins: tl.tensor,
    weights: tl.tensor,
    elements: tl.tensor,
    rows: tl.tensor,
    source_rows: tl.tensor,
    inner: tl.tensor,
    entries: tl.tensor,
    lists: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    element = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    is_inside = element < elements
    plane, row, column = element // inner // rows, element // inner % rows, element % inner
    bound = bounds + plane % lists * (rows + 1) + row
    first = tl.load(bound, is_inside, 0)
    count = tl.load(bound + 1, is_inside, 0) - first
    total = tl.load(target + element, count > 0, 0)
    for done in range(tl.max(count)):
        is_due = done < count
        entry = tl.load(order + plane % lists * entries + first + done, is_due, 0)
        origin = entry
        if origins is not None:
            origin = tl.load(origins + entry, is_due, 0)
        term = tl.load(source + (plane * source_rows + origin) * inner + column, is_due, 0)
        if weights is not None:
            total = tl.where(is_due, tl.fma(tl.load(weights + entry, is_due, 0), term, total), total)
        else:
            total = tl.where(is_due, total + term, total)
    tl.store(target + element, total, count > 0)


def accumulate(
    target: Tensor, source: Tensor, places: Tensor, origins: Tensor | None, weights: Tensor | None
) -> None:
    (_, rows, inner), (lists, entries) = target.shape, places.shape
    ordered, order = places.sort(stable=True)
    bounds = torch.searchsorted(ordered, torch.arange(rows + 1, device=places.device).repeat(lists, 1))
    sizes = target.numel(), rows, source.shape[1], inner, entries, lists
    launch = _accumulate[(triton.cdiv(target.numel(), _BLOCK),)]
    launch(target, source, order.contiguous(), bounds, origins, weights, *sizes, _BLOCK, **EXACTLY)
