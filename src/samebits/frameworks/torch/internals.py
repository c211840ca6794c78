"""PyTorch's private interfaces, behind plain names. `dispatcher.py` and `flags.py` hold the only others."""

import ctypes
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad
from torch.nn.parameter import is_lazy
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_map as tree_map
from torch.utils._pytree import tree_map_only as tree_map_only
from torch.utils.data._utils import fetch
from wrapt import register_post_import_hook

from samebits.probe.patches import patch, replace_member

Function = TypeVar("Function", bound=Callable[..., Any])
Operator = Any

_C: Any = torch._C
_UTILS: Any = torch._utils

FETCHERS = (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher)
CAN_RECORD_OPS = torch.__version__ >= "2.9"  # The mode stack's interface was another before.
_BEFORE_2_10 = torch.__version__ < "2.10"
_LAZY_VIEW_KEYS = (_C.DispatchKey.Conjugate, _C.DispatchKey.Negative) if CAN_RECORD_OPS else ()

is_compiling: Callable[[], bool] = getattr(torch.compiler, "is_compiling", None) or _UTILS.is_compiling
without_dispatch_modes = _C._DisableTorchDispatch
without_function_modes = _C.DisableTorchFunction
running_backward_node: Callable[[], Any] = _C._current_autograd_node
next_node_number: Callable[[], int] = getattr(_C._autograd, "_get_sequence_nr", lambda: 0)
forked_from_cuda: Callable[[], bool] = torch.cuda._is_in_bad_fork
is_tracing: Callable[[], bool] = _C._is_tracing
storage_of: Callable[[torch.Tensor], int] = getattr(
    _C, "_storage_address", lambda t: t.untyped_storage()._cdata
)
plain_save: Callable[..., None] = torch.save  # Before it is watched.
push_mode: Callable[[Any], None] = _C._push_on_torch_dispatch_stack


@contextmanager
def unobserved() -> Iterator[None]:
    with without_dispatch_modes(), without_function_modes():
        yield


def pop_mode(mode: Any) -> bool:
    """Takes `mode` off this thread's stack, unless another mode lies above it."""
    depth = _C._len_torch_dispatch_stack()
    on_top = depth > 0 and _C._get_dispatch_stack_at(depth - 1) is mode
    if on_top:
        _C._pop_torch_dispatch_stack(None)
    return on_top


def get_only_mode() -> Any:
    """This thread's dispatch mode, or None unless exactly one is on the stack."""
    return _C._get_dispatch_stack_at(0) if _C._len_torch_dispatch_stack() == 1 else None


def enable_lazy_views() -> None:
    """A mode's handler starts with these keys excluded, and kernels would ignore their own `conj` views."""
    for key in _LAZY_VIEW_KEYS:
        _C._dispatch_tls_set_dispatch_key_excluded(key, False)


def _call_with_autocast(
    call: Callable[..., Any], device_types: list[str], /, *args: Any, **kwargs: Any
) -> Any:
    """A mode's handler starts with autocast disabled, which the inner ops of a composite op would follow."""
    with _C._RestorePythonTLSSnapshot():
        enabled_types = [
            device_type for device_type in device_types if torch.is_autocast_enabled(device_type)
        ]
    for device_type in enabled_types:
        torch.set_autocast_enabled(device_type, True)
    try:
        return call(*args, **kwargs)
    finally:
        for device_type in enabled_types:
            torch.set_autocast_enabled(device_type, False)


def wrap_backward(wrapper: Callable[..., Any]) -> None:
    """Routes `backward` and `grad` through `wrapper(original, roots, *args, **kwargs)`."""
    patch(torch.autograd, "_engine_run_backward")(untraced(wrapper, callees_too=False))


def get_saved_tensors(node: Any) -> list[Any]:
    """What a built-in autograd node saved, without calling unpack hooks, which may run only once."""
    saved = (getattr(node, name) for name in dir(node) if name.startswith("_raw_saved_"))
    return [data for entry in saved if isinstance(data := getattr(entry, "data", None), torch.Tensor)]


def keep_modes_from_guards(step_aside: Callable[[], Callable[[], None]]) -> None:
    """Under a mode, the guards of PyTorch 2.9 fail and it compiles each call anew.

    There `step_aside` runs before each compiled call, and what it returns runs afterwards.
    """

    def watch(frames: Any) -> None:
        @patch(frames._TorchDynamoContext, "__init__")
        def build(original: Callable[..., None], context: Any, /, *args: Any, **kwargs: Any) -> None:
            original(context, *args, **kwargs)
            context.enter_exit_hooks.append(step_aside)

    if _BEFORE_2_10:
        register_post_import_hook(watch, "torch._dynamo.eval_frame")


def keep_modes_from_forward_ad(step_aside: Callable[[], Callable[[], None]]) -> None:
    """Under a mode, PyTorch computes the tangents of the normalisations and other ops by other formulas.

    `step_aside` runs on entering a `dual_level`, and what it returns runs on leaving it.
    """

    @patch(forward_ad.dual_level, "__enter__")
    def enter_level(original: Callable[..., Any], context: Any) -> Any:
        level = original(context)
        context.samebits_resume = step_aside()
        return level

    @patch(forward_ad.dual_level, "__exit__")
    def exit_level(original: Callable[..., None], context: Any, *error: Any) -> None:
        context.samebits_resume()
        original(context, *error)


def notes_on(storage: Any) -> dict[str, Any]:
    """Its attributes. PyTorch 2.9 loses them once a garbage cycle has held it, as in `torch.save`."""
    notes: dict[str, Any] = storage.__dict__
    if _BEFORE_2_10 and not notes:
        ctypes.pythonapi.PyObject_GC_UnTrack(ctypes.py_object(storage))
    return notes


def node_number(node: Any) -> int:
    number: int = node._sequence_nr()
    return number


def version_of(tensor: torch.Tensor) -> int:
    """Counts the tensor's changes in place."""
    return 0 if tensor.is_inference() else tensor._version


def own_state(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """A module's own parameters and persistent buffers."""
    return [*((name, p) for name, p in module._parameters.items() if p is not None), *own_buffers(module)]


def own_buffers(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    caches = getattr(module, "_non_persistent_buffers_set", ())
    return [
        (name, b)
        for name, b in module._buffers.items()
        if b is not None and name not in caches and not is_lazy(b)
    ]


def has_children(module: torch.nn.Module) -> bool:
    return bool(module._modules)


def generator_key(generator: Any) -> int:
    """The same for all Python objects that wrap one generator."""
    return int(generator._cdata)


def device_factories() -> list[str]:
    """The functions of `torch` that take a `device`."""
    from torch.utils._device import _device_constructors

    # PyTorch caches this set to recognise the functions by, so it must be built before they are patched.
    names = {function.__name__ for function in _device_constructors()}
    names.update(name for name in dir(torch) if name.endswith("_like"))
    return sorted(name for name in names if type(getattr(torch, name, None)) is type(len))


def keep_scriptable(name: str) -> None:
    """TorchScript knows its built-in functions by identity."""
    torch.jit._builtins._register_builtin(getattr(torch, name), f"aten::{name}")


def untraced(function: Function, callees_too: bool = True) -> Function:
    """Keeps torch.compile from compiling a function of the probe's, without importing the compiler."""
    frames = _C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        actions = frames._FrameAction
        strategy = frames._FrameExecStrategy(actions.SKIP, actions.SKIP if callees_too else actions.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, strategy)
    else:
        frames.skip_code(function.__code__)
    return function


def on_module_traced(listener: Callable[[], None]) -> None:
    """The compiler goes straight to a module's `forward`, and nothing of the call is left in its graph."""

    def entering(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        listener()
        return original(*args, **kwargs)

    def watch(tracer: Any) -> None:
        owner = tracer if hasattr(tracer, "record_nn_module_stack") else tracer.NNModuleVariable  # In 2.1.
        patch(owner, "record_nn_module_stack")(entering)

    register_post_import_hook(watch, "torch._dynamo.variables.nn_module")


def wrap_compiled_functions(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Has `torch.compile` return `wrap` of each function that it makes."""

    def optimize(original: Callable[..., Any], context: Any, function: Any) -> Any:
        compiled = original(context, function)
        if not inspect.isfunction(compiled):
            return compiled
        wrapped = wrap(compiled)
        vars(wrapped)["_torchdynamo_wrapper_id"] = id(wrapped)  # Compiling it again unwraps it, as before.
        return wrapped

    register_post_import_hook(
        lambda frames: patch(frames.OptimizeContext, "__call__")(optimize), "torch._dynamo.eval_frame"
    )


def replace_generator_method(name: str, replacement: Callable[..., Any]) -> None:
    """`torch.Generator` is immutable, and a subclass would miss the generators that PyTorch makes itself."""
    replace_member(_C.Generator, name, untraced(replacement))


@cache
def arguments_of(operator: Operator) -> list[tuple[str, bool]]:
    """Each argument's name, and whether the op writes to it."""
    return [(a.name, bool(a.alias_info and a.alias_info.is_write)) for a in operator._schema.arguments]


def by_name(operator: Operator, args: Any, kwargs: Any) -> dict[str, Any]:
    named: dict[str, Any] = (
        dict(zip((name for name, _ in arguments_of(operator)), args, strict=False)) | kwargs
    )
    return named


def module_that_overrides(operator: Operator) -> str | None:
    """The Python module, outside PyTorch, that registered a device's kernel for this op."""
    table = _C._dispatch_dump(operator.name())
    files = re.findall(r"^(?:CPU|CUDA): registered at (.+\.py):\d+", table, re.MULTILINE)
    modules = (
        name for name, m in list(sys.modules.items()) if getattr(m, "__dict__", {}).get("__file__") in files
    )
    return next((name for name in modules if name.partition(".")[0] not in ("torch", "__main__")), None)


def is_pointwise(operator: Operator) -> bool:
    return torch.Tag.pointwise in operator.tags or name_of(operator).startswith(("_foreach_", "_to_copy"))


def name_of(operator: Operator) -> str:
    return str(operator._schema.name).removeprefix("aten::")


def entry_of(operator: Operator) -> Callable[..., Any]:
    """What a mode's handler calls to run the operator. A composite op reaches one only in inference mode."""
    entry: Callable[..., Any] = operator._op  # It saves the Python frame of `operator(...)`.
    has_kernel = partial(_C._dispatch_has_kernel_for_dispatch_key, operator.name())
    if is_view(operator) or not (
        _C._dispatch_has_kernel(operator.name()) and has_kernel("CompositeImplicitAutograd")
    ):
        return entry
    # An autocast kernel has cast the arguments, and disables autocast for the inner ops.
    device_types = [name for name in ("cpu", "cuda") if not has_kernel(f"Autocast{name.upper()}")]
    return partial(_call_with_autocast, entry, device_types)


def takes_lists(operator: Operator) -> bool:
    return any("List[" in str(a.type) and "Tensor" in str(a.type) for a in operator._schema.arguments)


def is_higher_order(operator: Operator) -> bool:
    return isinstance(operator, torch._ops.HigherOrderOperator)


def is_view(operator: Operator) -> bool:
    returns = operator._schema.returns
    return bool(returns and returns[0].alias_info and not returns[0].alias_info.is_write)


def is_random(operator: Operator) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


def on_default_group(listener: Callable[[Any], None]) -> None:
    """Every way of joining a distributed job ends in setting the default process group."""

    @patch(torch.distributed.distributed_c10d, "_update_default_pg")
    def update(original: Callable[[Any], None], group: Any) -> None:
        original(group)
        if isinstance(group, torch.distributed.ProcessGroup):
            listener(group)


def unboxed_group(group: Any) -> Any:
    """The process group that a collective's op was given."""
    return torch.distributed.ProcessGroup.unbox(group)


def autocast_dtype(context: Any) -> torch.dtype | None:
    """None if the context is disabled, as it is for a device that is absent."""
    return context.fast_dtype if context._enabled else None


def cpu_build_summary() -> str:
    if torch.version.cuda:  # There the full summary starts the driver.
        return str(_C._parallel_info()) + ("BLAS_INFO=mkl" if _C.has_mkl else "")
    return str(_C._show_config())


def gpu_build_facts() -> dict[str, str]:
    facts = {"GPU architectures": _C._cuda_getArchFlags() or ""}
    if _C._has_cudnn:
        facts["cuDNN compiled"] = ".".join(map(str, _C._cudnn.getCompileVersion()))
    if hasattr(_C, "_nccl_version"):
        facts["NCCL compiled"] = ".".join(map(str, torch.cuda.nccl.version()[:3]))
    return facts


def with_gpu_generators(receive: Callable[[Iterable[torch.Generator]], None]) -> None:
    """Hands over the default generators of GPUs once they exist, and before the script's own seeds apply."""
    for runtime in (torch.cuda, getattr(torch, "xpu", None)):
        if runtime and hasattr(runtime, "_is_compiled") and runtime._is_compiled():
            runtime._lazy_call(lambda runtime=runtime: receive(runtime.default_generators))
    if torch.backends.mps.is_available():
        receive([torch.mps._get_default_mps_generator()])
