"""Puts Python kernels into PyTorch's dispatcher, through its private interfaces."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

from samebits.frameworks.torch.internals import Operator, name_of, untraced

Kernel = Callable[[Operator, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

_C: Any = torch._C

CAN_INTERCEPT = hasattr(torch._ops.OpOverload, "redispatch")
all_operator_names: Callable[[], list[str]] = _C._dispatch_get_all_op_names
has_kernel: Callable[[str, str], bool] = _C._dispatch_has_kernel_for_dispatch_key
LAST_KEY = "BackendSelect"
"""The last dispatch key before a device's kernel."""
_MODE_ENTRY_KEY = "PythonTLSSnapshot"
_BELOW_LAST_KEY = _C._dispatch_keyset_full_after(_C.DispatchKey.BackendSelect) if CAN_INTERCEPT else None
_libraries: dict[tuple[str, str], Any] = {}
_wrappers: dict[str, list[Kernel]] = {}
_replacements: dict[tuple[str, str], Callable[..., Any]] = {}


def operators(pattern: str) -> Iterator[Operator]:
    """The overloads of that name that have a CPU or CUDA kernel of their own."""
    matches = re.compile(pattern).fullmatch
    for full_name in sorted(name for name in all_operator_names() if matches(name.partition(".")[0])):
        if (has_kernel(full_name, "CPU") or has_kernel(full_name, "CUDA")) and not is_factory(full_name):
            yield operator_named(full_name)


def operator_named(full_name: str) -> Operator:
    namespace, _, rest = full_name.partition("::")
    name, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def is_factory(full_name: str) -> bool:
    """Such an op has a kernel of PyTorch's own at the last key, which finds its device."""
    return has_kernel(full_name, LAST_KEY) and (full_name, LAST_KEY) not in _libraries


def intercept(operator: Operator, kernel: Kernel) -> None:
    """Runs `kernel(operator, proceed, args, kwargs)` in place of one op, in every thread.

    It sits at the last dispatch key before the device's kernel. Unlike a mode it costs other ops nothing,
    and PyTorch takes no other path because of it.
    """
    _wrappers.setdefault(operator.name(), []).append(kernel)
    _register(operator.name(), LAST_KEY)


def intercept_above_modes(full_name: str, kernel: Kernel) -> None:
    """Runs `kernel(operator, proceed, args, kwargs)` before autograd decomposes a composite op.

    Only calls under a dispatch mode or with a tensor subclass reach it.
    """
    operator = operator_named(full_name)
    fallback = torch.library.get_kernel(operator, _MODE_ENTRY_KEY)

    @untraced
    def enter(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        return kernel(operator, partial(fallback.call_boxed, keys, *args, **kwargs), args, kwargs)

    replace(full_name, _MODE_ENTRY_KEY, enter)


def replace(full_name: str, key: str, kernel: Callable[..., Any] | None) -> None:
    """Makes `kernel(keys, *args, **kwargs)` the op's at that key, beneath any that `intercept` it."""
    if kernel:
        _replacements[full_name, key] = kernel
    else:
        del _replacements[full_name, key]
    _register(full_name, key)


def device_key(keys: Any) -> Any:
    """The key of PyTorch's own kernel for a call."""
    return (keys & _BELOW_LAST_KEY).highestPriorityTypeId()


def redispatch(operator: Operator, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Goes on from the last key to PyTorch's own kernel."""
    places = _tensor_places(operator)
    # A number that C++ had wrapped in a tensor reaches Python bare. Only some entries wrap it again.
    if not all(isinstance(args[place], torch.Tensor) for place in places):
        key = device_key(keys)
        if _C._should_allow_numbers_as_tensors(name_of(operator)) and operator.has_kernel_for_dispatch_key(
            key
        ):
            return operator._op_dk(key, *args, **kwargs)
        dtype = torch.result_type(args[places[0]], args[places[-1]])
        args = tuple(
            torch.tensor(arg, dtype=torch.float64 if isinstance(arg, float) else None, device="cpu").to(dtype)
            if place in places and not isinstance(arg, torch.Tensor)
            else arg
            for place, arg in enumerate(args)
        )
    return operator.redispatch(keys & _BELOW_LAST_KEY, *args, **kwargs)


@cache
def _tensor_places(operator: Operator) -> list[int]:
    arguments = enumerate(operator._schema.arguments)
    return [
        place for place, argument in arguments if str(argument.type) == "Tensor" and not argument.kwarg_only
    ]


def _register(full_name: str, key: str) -> None:
    if (full_name, key) in _libraries:
        _libraries.pop((full_name, key)).reset()
    kernel = _replacements.get((full_name, key))
    if key == LAST_KEY and full_name in _wrappers:
        kernel = _wrapped(operator_named(full_name), kernel)
    if kernel:
        # Not `torch.library.Library`, whose bookkeeping takes half a second for all of PyTorch's ops.
        namespace, _, name = full_name.partition("::")
        _libraries[full_name, key] = _C._dispatch_library("IMPL", namespace, "")
        _libraries[full_name, key].impl(name, key, kernel, True)


def _wrapped(operator: Operator, innermost: Callable[..., Any] | None) -> Callable[..., Any]:
    wrappers, innermost = _wrappers[operator.name()], innermost or partial(redispatch, operator)

    @untraced
    def enter(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        proceed = partial(innermost, keys, *args, **kwargs)
        for wrapper in wrappers:
            proceed = partial(wrapper, operator, proceed, args, kwargs)
        return proceed()

    return enter
