"""Sums across ranks. One rank gets all terms of an element and sums them, so no ring or tree sets the order.

Each rank does so for a share of the elements, which keeps the traffic that of a ring.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.frameworks.torch.internals import unboxed_group
from samebits.portable import internals
from samebits.portable.primitives.checks import Unsupported
from samebits.portable.registry import as_is, is_inexact

_REDUCTIONS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "SUM": torch.sum,
    "AVG": torch.mean,
    "PRODUCT": torch.prod,
    "MAX": torch.amax,
    "MIN": torch.amin,
}


def _own_share(flat: Tensor, sizes: list[int], group: Any, operation: Any) -> Tensor:
    """`flat` is cut into one share for each rank, of these sizes. Returns this rank's, over all ranks."""
    name = internals.reduction_named(operation)
    if name not in _REDUCTIONS:
        raise Unsupported(f"for {name}")
    terms = flat.new_empty((group.size(), sizes[group.rank()]))
    group.alltoall_base(terms.view(-1), flat, [terms.shape[1]] * len(terms), sizes).wait()
    return _REDUCTIONS[name](terms, 0)


def _combined(tensor: Tensor, group: Any, operation: Any) -> Tensor:
    size = -(-tensor.numel() // group.size())
    flat = tensor.new_zeros(size * group.size())
    whole = flat[: tensor.numel()].view(tensor.shape).copy_(tensor)
    share = _own_share(flat, [size] * group.size(), group, operation)
    group.allgather([list(flat.view(group.size(), size).unbind())], [share]).wait()
    return whole


def _all_reduce(tensors: list[Tensor], group: Any, operation: Any) -> None:
    for tensor in tensors:
        tensor.copy_(_combined(tensor, group, operation))


def _reduce(tensors: list[Tensor], group: Any, operation: Any, root: int) -> None:
    combined = _combined(tensors[0], group, operation)
    if group.rank() == root:
        tensors[0].copy_(combined)


def _reduce_scatter(outs: list[Tensor], wholes: list[Any], group: Any, operation: Any) -> None:
    for out, whole in zip(outs, wholes, strict=True):
        parts = whole if isinstance(whole, list) else whole.reshape(group.size(), -1).unbind()
        flat, sizes = torch.cat([part.flatten() for part in parts]), [part.numel() for part in parts]
        out.copy_(_own_share(flat, sizes, group, operation).view_as(out))


def _define(
    name: str, function: Callable[..., None], lists: int, options: int, returns_tensors: bool
) -> None:
    """The op takes `lists` tensors or lists of them, the group, and then `options` arguments that matter."""

    @as_is(f"c10d::{name}")
    def collective(*args: Any) -> Any:
        tensors = [arg if isinstance(arg, list) else [arg] for arg in args[:lists]]
        if not any(map(is_inexact, tensors[0])):
            return NotImplemented
        function(*tensors, unboxed_group(args[lists]), *args[lists + 1 :][:options])
        work = internals.finished_work(tensors[0])
        return (args[0], work) if returns_tensors else work


_define("allreduce_", _all_reduce, 1, 1, returns_tensors=True)
_define("allreduce_coalesced_", _all_reduce, 1, 1, returns_tensors=False)
_define("reduce_", _reduce, 1, 2, returns_tensors=False)
_define("reduce_scatter_", _reduce_scatter, 2, 1, returns_tensors=True)
_define("_reduce_scatter_base_", _reduce_scatter, 2, 1, returns_tensors=True)
_define("reduce_scatter_tensor_coalesced_", _reduce_scatter, 2, 1, returns_tensors=False)
