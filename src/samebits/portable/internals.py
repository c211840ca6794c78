"""The private interfaces of PyTorch that only portable mode uses, behind plain names."""

import importlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves as tree_leaves

from samebits.frameworks.torch.dispatcher import device_key
from samebits.frameworks.torch.internals import Operator, is_tracing

_C: Any = torch._C
_KEY = _C.DispatchKey

_ON_CPU, _ON_CUDA = _C.DispatchKeySet(_KEY.CPU), _C.DispatchKeySet(_KEY.CUDA)
empty_strided_on_cpu: Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]
empty_strided_on_cpu = _C._dynamo.guards._empty_strided_cpu
device_of: Callable[[torch.Tensor], int] = _C.TensorBase.get_device
"""Where it really lies, also under the simulated GPU."""
assert_on_device: Callable[[torch.Tensor, str], None] = torch._assert_async
share_storage: Callable[[torch.Tensor, torch.Tensor], bool] = _C._is_alias_of
OP_NAMESPACE: Any = torch._ops._OpNamespace


class Signature(NamedTuple):
    """Of one overload."""

    defaults: dict[str, Any]
    """For each argument that is no output, in order."""
    outputs: list[str]
    in_place: bool
    takes_dtype: bool
    """By keyword, as reductions do."""


def signature_of(operator: Operator) -> Signature:
    arguments, name = operator._schema.arguments, operator._schema.name
    outputs = [a.name for a in arguments if a.is_out]
    defaults = {a.name: a.default_value for a in arguments if not a.is_out}
    takes_dtype = any(a.name == "dtype" and a.kwarg_only for a in arguments)
    return Signature(defaults, outputs, name.endswith("_") and not name.endswith("__"), takes_dtype)


def can_apply_functions() -> bool:
    """Neither the tracer nor `torch.func` copes with an `autograd.Function` inside an op."""
    return not (is_tracing() or _C._are_functorch_transforms_active())


def backend_of(keys: Any) -> str:
    """Such as CPU, CUDA, Meta or SparseCPU."""
    return str(device_key(keys).name)


def natively(operator: Operator, first: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's own kernel, for the calls in which it is exact."""
    return operator.redispatch(_ON_CPU if device_of(first) < 0 else _ON_CUDA, first, *args, **kwargs)


def _own(operator: Operator, *keys: Any) -> Callable[..., Any]:
    return partial(operator._op_dk, next(filter(operator.has_kernel_for_dispatch_key, keys), None))


def own_above_autograd(operator: Operator) -> Callable[..., Any]:
    """What PyTorch would have done at autograd's key."""
    return _own(operator, _KEY.CompositeImplicitAutograd, _KEY.Autograd)


def own_composite(operator: Operator) -> Callable[..., Any]:
    """PyTorch's own kernel for all devices."""
    return _own(operator, _KEY.CompositeExplicitAutograd, _KEY.CompositeImplicitAutograd)


def resize_output(out: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    return out if out.shape == shape else out.resize_(shape)


@contextmanager
def without_fusers() -> Iterator[None]:
    """TorchScript's optimiser would make kernels of its own, and derivatives by other formulas."""
    profiling, fusing = _C._jit_set_profiling_mode(False), _C._jit_texpr_fuser_enabled()
    _C._jit_set_texpr_fuser_enabled(False)
    try:
        yield
    finally:
        _C._jit_set_profiling_mode(profiling)
        _C._jit_set_texpr_fuser_enabled(fusing)


def optimizer_paths() -> Iterator[tuple[Any, str, str, Callable[..., None]]]:
    """For each way to take a step: its module and name, the optimizer, and its way for single tensors."""
    for module in [module for name, module in sys.modules.items() if name.startswith("torch.optim.")]:
        for name in vars(module):
            way = re.fullmatch(r"_(?:single_tensor|multi_tensor|fused)_(\w+)", name)
            if way and callable(plain := getattr(module, f"_single_tensor_{way[1]}", None)):
                yield module, name, way[1], plain


def reduction_named(operation: Any) -> str:
    return torch.distributed.ReduceOp.RedOpType(operation.op()).name


def finished_work(result: list[torch.Tensor]) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(result)
    return _C._distributed_c10d._create_work_from_future(future).boxed()


def deterministic_detours() -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    """What `nn.functional` calls on a GPU in deterministic mode, and what it calls on a CPU."""
    module = importlib.import_module("torch._decomp.decompositions")
    linear = {4: _C._nn.upsample_bilinear2d, 5: _C._nn.upsample_trilinear3d}
    yield module, "_upsample_linear_vec", lambda x, *options: linear[x.ndim](x, *options)
    yield module, "_replication_pad", lambda x, amounts: _C._nn.pad(x, amounts, "replicate")
    in_some_versions = {
        "max_pool3d_with_indices": _C._nn.max_pool3d_with_indices,
        "upsample_bicubic2d_vec": _C._nn.upsample_bicubic2d,
    }
    yield from ((module, name, own) for name, own in in_some_versions.items() if hasattr(module, name))


TRUNCATED_NORMAL = torch.nn.init, "_no_grad_trunc_normal_"
