"""Works out, once for each set of shapes, strides and dtypes, how a formula runs over its operands.

Dimensions become loops in the order of memory, merged where all operands allow. A row is the innermost.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.portable.arithmetic.values import (
    BOOL,
    F32,
    F64,
    I64,
    REDUCTIONS,
    Formula,
    Type,
    Value,
    in_order,
)
from samebits.portable.primitives import devices
from samebits.portable.primitives.checks import Unsupported
from samebits.portable.primitives.devices import CPU
from samebits.portable.primitives.program import Loop, Port, Program, loaded, storable
from samebits.portable.primitives.shapes import Shape, broadcast, dense_strides, varies

PLANS = 4096
DTypes = torch.dtype | tuple[torch.dtype | None, ...] | None


class Described(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: Any
    """Also "index" or "number"."""
    device: int | None = None


class _Plan(NamedTuple):
    allocators: list[Callable[[], Tensor]]
    run: Callable[..., None] | None
    """None if an operand must first be moved to the device, or given rows that lie at even steps."""
    device: int


def _device(tensors: Sequence[Described]) -> int:
    """As in PyTorch, a tensor without dimensions may come from the CPU."""
    found = {t.device for t in tensors if t.device is not None and (t.shape or t.device != CPU)}
    if len(found) > 1:
        raise devices.mixed(*found)
    return found.pop() if found else CPU


def _require_real(dtype: Any) -> None:
    if isinstance(dtype, torch.dtype) and (
        dtype.is_complex or (dtype.is_floating_point and dtype.itemsize == 1)
    ):
        raise Unsupported(f"on {dtype}")


def _promoted(operands: Sequence[Described], default: torch.dtype) -> torch.dtype:
    """PyTorch's rule for floats: tensors without dimensions count only if no other is a float."""
    floats = [o for o in operands if isinstance(o.dtype, torch.dtype) and o.dtype.is_floating_point]
    deciding = [o.dtype for o in floats if o.shape] or [o.dtype for o in floats] or [default]
    promoted: torch.dtype = reduce(torch.promote_types, deciding)
    return promoted


@cache
def _traced(
    formula: Formula, kinds: tuple[Any, ...], real: Type
) -> tuple[tuple[Value, ...], list[set[int]], bool]:
    """Its results, the operands that each takes element by element, and whether it looks at whole rows.

    An operand's kind is the name of its dtype in a tuple, or else what the formula gets in its place.
    """
    ports = itertools.count()
    operands = [
        loaded(next(ports), k[0], I64 if k == ("index",) else real) if isinstance(k, tuple) else k
        for k in kinds
    ]
    found = formula(*operands)
    results = found if isinstance(found, tuple) else (found,)
    reductions = {value for value in in_order(results) if value.op in REDUCTIONS}
    taken = [
        {int(v.literal) for v in in_order([result], reductions) if v.op == "input"} for result in results
    ]
    return results, taken, bool(reductions)


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


@lru_cache(PLANS)
def plan(
    formula: Formula,
    given: tuple[Any, ...],
    over: Shape,
    dtypes: DTypes,
    out: tuple[Any, ...],
    default: torch.dtype,
) -> _Plan:
    operands = [Described(*entry) for entry in given if isinstance(entry, tuple)]
    targets = [Described(*target) for target in out]
    for tensor in operands + targets:
        _require_real(tensor.dtype)
    promoted = _promoted(operands, default)
    kinds = tuple((_name(entry[2]),) if isinstance(entry, tuple) else entry for entry in given)
    results, taken, has_rows = _traced(formula, kinds, F64 if promoted is torch.float64 else F32)
    device = _device(operands + targets)

    shape = broadcast([tensor.shape for tensor in operands + targets])
    row = [len(shape) + dim for dim in over if -dim <= len(shape)]
    order = _memory_order(shape, [_broadcast_strides(operand, shape) for operand in operands])
    per_element = [not has_rows or varies(operand.shape, over) for operand in operands]
    allocations = []
    for number, (result, sources) in enumerate(zip(results, taken, strict=True)):
        per_element.append(not has_rows or any(per_element[port] for port in sources))
        own = tuple(1 if dim in row and not per_element[-1] else size for dim, size in enumerate(shape))
        natural = {BOOL: torch.bool, F32: promoted, F64: promoted}.get(result.type, torch.int64)
        asked = dtypes[number] if isinstance(dtypes, tuple) else dtypes
        allocations.append((own, dense_strides(own, None if has_rows else order), asked or natural, device))
        _check_target(Described(*(out or allocations)[number]), own, natural)
    targets = targets or [Described(*allocation) for allocation in allocations]
    allocators = [devices.allocator(*allocation) for allocation in allocations]
    if any(target.device != device for target in targets):
        raise devices.mixed(CPU, device)
    if not any(math.prod(target.shape) for target in targets):
        return _Plan(allocators, lambda *addresses: None, device)
    nest = _nest([*operands, *targets], per_element, shape, order, row if has_rows else None)
    if nest is None or any(operand.device not in (None, device) for operand in operands):
        return _Plan(allocators, None, device)
    loops, ports, across = nest
    stored = tuple(map(storable, results, (_name(target.dtype) for target in targets)))
    run = devices.kernels(device, "formulas").prepare(Program(stored, ports, across), loops)
    return _Plan(allocators, devices.on(device, run), device)


def _nest(
    tensors: list[Described], per_element: list[bool], shape: Shape, order: list[int], row: list[int] | None
) -> tuple[list[Loop], tuple[Port, ...], bool] | None:
    """The loops, the ports, and whether the lanes lie across rows. None if a row is more than one loop."""
    units = [getattr(tensor.dtype, "itemsize", 1) for tensor in tensors]
    steps = [
        [stride * unit for stride in _broadcast_strides(t, shape)]
        for t, unit in zip(tensors, units, strict=True)
    ]
    loops = [Loop(size, tuple(own)) for size, *own in zip(shape, *steps, strict=True)]
    single = [Loop(1, (0,) * len(tensors))]
    outer = _merged([loops[dim] for dim in order if dim not in (row or ())])
    elements = [] if row is None else _merged([loops[dim] for dim in row]) or single
    if len(elements) > 1:
        return None
    loops = single * (2 - len(outer + elements)) + outer + elements
    across = row is not None and _lies_across(*loops[-2:])
    described = zip(
        tensors, per_element, loops[-1].steps, loops[-2 if across else -1].steps, units, strict=True
    )
    ports = tuple(
        Port(_name(tensor.dtype), varies and bool(elements or along), _spacing(step, unit))
        for tensor, varies, along, step, unit in described
    )
    return loops, ports, across


def _check_target(target: Described, shape: Shape, natural: torch.dtype) -> None:
    if target.shape != shape:
        raise RuntimeError(
            f"output with shape {list(target.shape)} doesn't match the broadcast shape {list(shape)}"
        )
    if not torch.can_cast(natural, target.dtype):
        raise RuntimeError(f"result type {natural} can't be cast to the desired output type {target.dtype}")
    reach = 0
    for stride, size in sorted(zip(target.strides, shape, strict=True)) if all(shape) else ():
        if size > 1 and not stride:
            raise RuntimeError("more than one element of the written-to tensor refers to one memory location")
        if size > 1 and stride <= reach:  # Threads would race for them.
            raise Unsupported("for writing to elements that overlap")
        reach += stride * (size - 1)


def _broadcast_strides(operand: Described, shape: Shape) -> Shape:
    own = (0 if size == 1 else stride for size, stride in zip(operand.shape, operand.strides, strict=True))
    return (0,) * (len(shape) - len(operand.shape)) + tuple(own)


def _memory_order(shape: Shape, strides: Sequence[Shape]) -> list[int]:
    """That of the first operand that is not broadcast, as in PyTorch."""
    moving = [dim for dim, size in enumerate(shape) if size != 1]
    leader = next((own for own in strides if all(own[dim] for dim in moving)), None)
    ordered = iter(sorted(moving, key=lambda dim: -leader[dim]) if leader else moving)
    return [dim if size == 1 else next(ordered) for dim, size in enumerate(shape)]


def _merged(loops: Sequence[Loop]) -> list[Loop]:
    if empty := [loop for loop in loops if not loop.size]:
        return empty[:1]
    merged: list[Loop] = []
    for loop in (loop for loop in loops if loop.size != 1):
        if merged and merged[-1].steps == tuple(step * loop.size for step in loop.steps):
            loop = Loop(merged.pop().size * loop.size, loop.steps)
        merged.append(loop)
    return merged


def _lies_across(rows: Loop, elements: Loop) -> bool:
    return rows.size > 1 and (elements.size < 4 or (rows.size >= 4 and 0 < rows.steps[0] < elements.steps[0]))


def _spacing(step: int, unit: int) -> Any:
    return "same" if step == 0 else "adjacent" if step == unit else "apart"
