"""The ways to define a portable op. One definition serves all overloads of a name, in place and `out=` too.

A kernel returns NotImplemented where PyTorch's own is exact, and raises `Unsupported` where neither will do.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar

import torch
from torch import Tensor

from samebits.portable.arithmetic.values import Formula
from samebits.portable.internals import Signature, resize_output, share_storage
from samebits.portable.primitives.apply import apply
from samebits.portable.primitives.checks import Unsupported
from samebits.portable.primitives.shapes import broadcast

Kernel = Callable[..., Any]
Function = TypeVar("Function", bound=Kernel)
HALVES = (torch.float16, torch.bfloat16)

Table = dict[str, Callable[[Signature], Kernel]]
KERNELS: Table = {}
"""They run beneath autograd, which keeps PyTorch's derivatives."""
COMPLEX_KERNELS: Table = {}
"""For the calls that those find unsupported."""
SPARSE_KERNELS: Table = {}
COMPOSITES: dict[str, Kernel] = {}
"""They run above autograd, which differentiates the ops that they call."""


def _naming(names: tuple[str, ...], enter: Callable[[str, Any], None]) -> Callable[[Function], Function]:
    def define(function: Function) -> Function:
        for name in names or (function.__name__,):
            enter(name, function)
        return function

    return define


def kernel(*names: str, integers: bool = False, table: Table = KERNELS) -> Callable[[Function], Function]:
    """For a function with the op's arguments. Calls with no float stay PyTorch's, unless `integers`."""

    def enter(name: str, function: Kernel) -> None:
        checked = function if integers else _for_floats(function)
        table[name] = (lambda signature: checked) if name.endswith("_") else partial(_writing, checked)

    return _naming(names, enter)


def pointwise(
    *names: str, integers: bool = False, deciding: int | None = None
) -> Callable[[Function], Function]:
    """For a formula of all the op's arguments. A float among the first `deciding` makes it apply."""

    def enter(name: str, formula: Formula) -> None:
        KERNELS[name] = partial(bind_formula, formula, integers, deciding=deciding)

    return _naming(names, enter)


def as_is(*names: str) -> Callable[[Function], Function]:
    """For a function that is the op itself, whatever its arguments are.

    Of a factory, only the overloads with `out` come to a kernel, which needs that tensor for its dtype.
    """
    return _naming(names, lambda name, function: KERNELS.__setitem__(name, lambda signature: function))


def composite(*names: str) -> Callable[[Function], Function]:
    return _naming(names, COMPOSITES.__setitem__)


def in_place(function: Kernel, x: Tensor, *args: Any) -> Any:
    """For a composite, whose forms are defined one by one."""
    result = function(x, *args)
    return result if result is NotImplemented else x.copy_(result)


def reject(name: str, is_invalid: Callable[..., bool]) -> None:
    """Leaves such positional arguments to PyTorch's kernel, which says what is wrong with them."""
    bind = KERNELS[name]

    def checked(run: Kernel, *args: Any, **kwargs: Any) -> Any:
        return NotImplemented if is_invalid(*args) else run(*args, **kwargs)

    KERNELS[name] = lambda signature: partial(checked, bind(signature))


def own_op(function: Kernel) -> Kernel:
    """For primitives that a composite calls: as an op, their work is seen by whoever watches ops."""
    name = f"samebits::{function.__name__}"
    torch.library.define(name, torch.library.infer_schema(function, mutates_args=()))
    torch.library.impl(name, ("cpu", "cuda"), function)
    operator: Kernel = getattr(torch.ops.samebits, function.__name__).default
    return operator


def is_inexact(value: object) -> bool:
    dtype = value.dtype if isinstance(value, Tensor) else value
    if isinstance(dtype, torch.dtype):
        return dtype.is_floating_point or dtype.is_complex
    return isinstance(value, float | complex)


def _for_floats(function: Kernel) -> Kernel:
    def checked(*args: Any, **kwargs: Any) -> Any:
        if is_inexact(args[0]) or any(map(is_inexact, (*args, *kwargs.values()))):
            return function(*args, **kwargs)
        return NotImplemented

    return checked


def _written(target: Tensor, result: Tensor) -> Tensor:
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"result type {result.dtype} can't be cast to the desired output type {target.dtype}"
        )
    return target.copy_(result)


def _writing(function: Kernel, signature: Signature) -> Kernel:
    def write(*args: Any, **kwargs: Any) -> Any:
        outputs = [kwargs.pop(name) for name in signature.outputs]
        if outputs and signature.takes_dtype:
            kwargs.setdefault("dtype", outputs[0].dtype)
        found = function(*args, **kwargs)
        if found is NotImplemented or signature.in_place:
            return found if found is NotImplemented else _written(args[0], found)
        results = zip(outputs, found if len(outputs) > 1 else [found], strict=True)
        written = [_written(resize_output(out, result.shape), result) for out, result in results]
        return tuple(written) if len(written) > 1 else written[0]

    return write if signature.in_place or signature.outputs else function


def apply_into(target: Tensor, formula: Formula, *operands: Any) -> Tensor:
    """Threads would race if they read the target's memory at other places than they write."""
    for operand in operands:
        if operand is not target and isinstance(operand, Tensor) and share_storage(operand, target):
            return _written(target, apply(formula, *operands))
    apply(formula, *operands, out=(target,))
    return target


def bind_formula(
    formula: Formula, integers: bool, signature: Signature, deciding: int | None = None
) -> Kernel:
    names, defaults = list(signature.defaults), tuple(signature.defaults.values())
    output, is_in_place = next(iter(signature.outputs), None), signature.in_place

    def run(*args: Any, **kwargs: Any) -> Any:
        operands = args + defaults[len(args) :]
        if kwargs:
            operands = tuple(map(kwargs.get, names, operands))
        if not (integers or is_inexact(operands[0]) or any(map(is_inexact, operands[:deciding]))):
            return NotImplemented
        if is_in_place:
            return apply_into(operands[0], formula, *operands)
        if output:
            shape = broadcast([operand.shape for operand in operands if isinstance(operand, Tensor)] or [()])
            return apply_into(resize_output(kwargs[output], torch.Size(shape)), formula, *operands)
        return apply(formula, *operands)

    return run


def widened(function: Function) -> Function:
    """For a kernel of several steps: 16-bit floats are computed in float32, and its results rounded once."""

    def converted(value: Any, source: tuple[torch.dtype, ...], dtype: torch.dtype) -> Any:
        if isinstance(value, tuple):
            return tuple(converted(item, source, dtype) for item in value)
        return value.to(dtype) if isinstance(value, Tensor) and value.dtype in source else value

    @wraps(function)
    def in_float32(*args: Any, **kwargs: Any) -> Any:
        dtype = args[0].dtype
        if dtype is torch.float32 or dtype is torch.float64:
            return function(*args, **kwargs)
        if dtype not in HALVES:
            raise Unsupported(f"on {dtype}")
        return converted(function(*converted(args, HALVES, torch.float32), **kwargs), (torch.float32,), dtype)

    return in_float32  # type: ignore[return-value]
