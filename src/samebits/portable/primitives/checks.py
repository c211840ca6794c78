"""The ways to refuse an op's arguments."""

import torch
from torch import Tensor

from samebits.portable.internals import assert_on_device, device_of, natively
from samebits.portable.primitives.devices import CPU


class Unsupported(Exception):
    """An op that has no portable kernel for these arguments. The message says which, as in "on complex64"."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def require_one_dtype(first: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and other.dtype is not first.dtype:
            raise RuntimeError(f"expected tensors of the same dtype, but got {first.dtype} and {other.dtype}")


def require_all(condition: Tensor | bool, message: str) -> None:
    """So as not to wait for a GPU, a failure there is an assertion on the device."""
    if isinstance(condition, Tensor) and device_of(condition) != CPU:
        assert_on_device(condition.all(), message)
    elif not (condition.all() if isinstance(condition, Tensor) else condition):
        raise RuntimeError(message)


def require_indices(indices: Tensor, size: int, noun: str = "index") -> None:
    if device_of(indices) != CPU:
        require_all((indices >= 0) & (indices < size), f"{noun} out of bounds")
        return
    for extreme in map(int, natively(torch.ops.aten.aminmax.default, indices) if indices.numel() else ()):
        if not 0 <= extreme < size:
            raise IndexError(f"{noun} {extreme} is out of bounds for size {size}")
