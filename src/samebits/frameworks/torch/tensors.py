"""Reads a tensor's bytes."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import torch

from samebits.frameworks.torch import internals
from samebits.probe import arrays
from samebits.probe.oplog import Summary
from samebits.recording.digest import Block, digest_bytes, sample

if TYPE_CHECKING:
    from samebits.frameworks.torch.device_digests import Digesters
    from samebits.probe.runtime import Probe

# Slicing one view of the address space takes a tenth of the time of `Tensor.numpy()`, works for bfloat16, and
# does not mark the tensor as one that can never be resized.
_MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(0)).cast("B")
PLAIN = (torch.Tensor, torch.nn.Parameter)
_DTYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
_digesters: "Digesters | None" = None


@cache
def register() -> None:
    arrays.kinds.append(
        arrays.ArrayKind(torch.Tensor, read, torch.nn.Module, state_of, _assign, summarise_later)
    )


def digest_on_devices(probe: "Probe") -> None:
    """From here on, what is recorded in each step does not wait for a GPU."""
    from samebits.frameworks.torch.device_digests import Digesters

    def begin() -> None:
        global _digesters
        _digesters = Digesters(probe.notify)

    begin()
    probe.after_fork.append(begin)


def summarise_later(tensors: Sequence[Any]) -> arrays.Deferred | None:
    later = _digesters.submit(tensors) if _digesters else None
    return (later, [(_DTYPE_NAMES[tensor.dtype], tensor.shape) for tensor in tensors]) if later else None


def _assign(tensor: torch.Tensor, values: Any) -> None:
    tensor.data.copy_(torch.from_numpy(values))


def read(tensor: torch.Tensor) -> Block | None:
    """None where there are no values: meta, fake, traced and freed tensors."""
    try:
        if not (type(tensor) in PLAIN and _lies_in_order(tensor)):
            with internals.unobserved():
                dense = _dense_on_host(tensor)
            if dense is None:
                return None
            tensor = dense
        size, start = tensor.nbytes, tensor.data_ptr()
        if size and (not start or tensor.untyped_storage().nbytes() < size):
            return None
    except (RuntimeError, ValueError):
        return None
    dtype = tensor.dtype
    return Block(_MEMORY[start : start + size], _DTYPE_NAMES[dtype], tensor.shape, dtype.itemsize, tensor)


def tensors_in(values: Any) -> list[torch.Tensor]:
    """Among an op's arguments or results."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple) and value and not isinstance(value[0], int):
            found += tensors_in(value)
    return found


def summarise_fresh(tensor: Any) -> Summary | None:
    """The short way, for what an op has just computed and so is not freed. None for an unusual tensor."""
    try:
        if (
            type(tensor) in PLAIN
            and tensor.is_cpu
            and tensor.is_contiguous()
            and (start := tensor.data_ptr())
        ):
            data, dtype = _MEMORY[start : start + tensor.nbytes], tensor.dtype
            return digest_bytes(data), sample(data, dtype.itemsize), dtype, tensor.shape
    except RuntimeError:  # Sparse, nested and wrapper tensors.
        pass
    return None


def _lies_in_order(tensor: torch.Tensor) -> bool:
    return (
        tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_conj() or tensor.is_neg())
        and tensor.is_contiguous()
    )


def wrapped_in(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensors inside a shard or a quantised weight."""
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ()
    return tensors_in(getattr(tensor, name) for name in names)


def _dense_on_host(tensor: torch.Tensor) -> torch.Tensor | None:
    if hasattr(tensor, "trigger_wait"):  # The result of a collective that may still be under way.
        tensor = tensor.trigger_wait()
    if inner := wrapped_in(tensor):
        return _joined(inner)
    if tensor.is_meta or hasattr(tensor, "fake_mode"):
        return None
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return None
    tensor = tensor.detach()
    if tensor.is_nested:
        tensor = torch.cat([part.flatten() for part in tensor.unbind()])
    elif tensor.is_mkldnn:
        tensor = tensor.to_dense()
    elif tensor.layout is not torch.strided:
        sparse = tensor.to_sparse_coo().coalesce()
        return _joined([sparse.values(), sparse.indices()])
    elif tensor.numel() and not tensor.untyped_storage().nbytes():
        return None
    return tensor.resolve_conj().resolve_neg().contiguous().cpu()


def _joined(parts: list[torch.Tensor]) -> torch.Tensor | None:
    """One tensor as it is, and several as their bytes."""
    found = [dense for part in parts if (dense := _dense_on_host(part)) is not None]
    return (
        torch.cat([part.reshape(-1).view(torch.uint8) for part in found])
        if len(found) > 1
        else next(iter(found), None)
    )


def state_of(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Like `state_dict`, but it runs no hook, and so no collective."""
    for path, module in model.named_modules():
        for name, tensor in internals.own_state(module):
            yield f"{path}.{name}" if path else name, tensor
