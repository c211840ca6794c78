"""Applies a formula to each element of broadcast tensors, or to each of their rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.portable.arithmetic.values import Formula
from samebits.portable.internals import device_of
from samebits.portable.primitives import devices
from samebits.portable.primitives.checks import Unsupported
from samebits.portable.primitives.plans import Described, DTypes, plan
from samebits.portable.primitives.shapes import Shape, broadcast, dense_strides, last, varies


class Index(NamedTuple):
    """An operand that takes no memory: the integer `start + sum(position * strides)`."""

    start: int
    shape: Shape = ()
    strides: Shape = ()


_NUMBER = Described((), (), "number")


def apply(
    formula: Formula, *operands: Any, over: Shape = (), dtype: DTypes = None, out: Sequence[Tensor] = ()
) -> Any:
    """One tensor, or a tuple if the formula has several results.

    Tensors and numbers reach the formula as float32, or float64 if their promoted dtype is that. An `Index`
    reaches it as an integer, and None and strings as they are. A row is made of the adjacent dimensions
    `over`, counted from the end. They have size 1 in a result that is one value for each row. A float result
    has the promoted dtype, unless `dtype` or `out` says otherwise.
    """
    described: list[Any] = []
    addresses = []
    for operand in operands:
        if isinstance(operand, Tensor):
            described.append((operand.shape, operand.stride(), operand.dtype, device_of(operand)))
            addresses.append(operand.data_ptr())
        elif operand is None or isinstance(operand, str):
            described.append(operand)
        elif isinstance(operand, Index):
            described.append((operand.shape, operand.strides, "index"))
            addresses.append(operand.start)
        elif isinstance(operand, complex):
            raise Unsupported("on complex numbers")
        else:
            described.append(_NUMBER)
            addresses.append(operand)
    targets = tuple([(tensor.shape, tensor.stride(), tensor.dtype, device_of(tensor)) for tensor in out])
    allocators, run, device = plan(formula, tuple(described), over, dtype, targets, torch.get_default_dtype())
    if run is None:
        shape = broadcast([entry[0] for entry in described if isinstance(entry, tuple)])
        dense = [
            _with_even_rows(o.to(devices.as_torch(device)), shape, over) if isinstance(o, Tensor) else o
            for o in operands
        ]
        return apply(formula, *dense, over=over, dtype=dtype, out=out)
    results = out or [allocate() for allocate in allocators]
    run(*addresses, *[result.data_ptr() for result in results])
    return results[0] if len(results) == 1 else tuple(results)


def stepwise(formula: Formula, *operands: Any, out: Sequence[Tensor]) -> Callable[[int], None]:
    """Returns a function that applies the formula at one index of all these tensors' first dimension."""
    tensors = [*(operand for operand in operands if operand is not None), *out]
    given, targets = (
        tuple(None if t is None else (t.shape[1:], t.stride()[1:], t.dtype, device_of(t)) for t in group)
        for group in (operands, out)
    )
    run = plan(formula, given, (), None, targets, torch.get_default_dtype()).run
    assert run  # Only rows can be uneven.
    steps = [(tensor, tensor.stride(0) * tensor.itemsize) for tensor in tensors]
    return lambda index: run(*[tensor.data_ptr() + index * step for tensor, step in steps])


def _with_even_rows(tensor: Tensor, shape: Shape, over: Shape) -> Tensor:
    if not varies(tensor.shape, over):
        return tensor
    own = (1,) * (len(shape) - tensor.ndim) + tensor.shape
    return tensor.expand([shape[dim] if dim in over else own[dim] for dim in last(len(shape))]).contiguous()


def new(
    like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None, order: Sequence[int] | None = None
) -> Tensor:
    strides = dense_strides(shape, order)
    return devices.allocator(tuple(shape), strides, dtype or like.dtype, device_of(like))()
