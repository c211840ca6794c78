"""Where an op's CUDA form differs from its CPU form in what it waits for, or in its dtype."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from samebits.frameworks.torch import dispatcher, internals
from samebits.probe.patches import patch

_C: Any = torch._C
# Under autocast CUDA runs these in float32, and the CPU would not.
_IN_FLOAT32 = (
    *("softmax.int", "log_softmax.int", "layer_norm", "group_norm", "rms_norm", "sum", "sum.dim_IntList"),
    *("cumsum", "exp", "expm1", "log", "log1p", "log2", "log10", "logsumexp", "softplus", "reciprocal"),
    *("rsqrt", "pow.Tensor_Scalar", "pow.Tensor_Tensor", "linalg_vector_norm", "cosine_similarity"),
    *("lstm.input", "lstm.data"),  # Not so on CUDA, but most CPUs have no kernel for half of that.
)
_autocast_kernels = torch.library.Library("aten", "IMPL")


def install() -> None:
    @patch(functional, "one_hot")
    def one_hot(original: Any, /, tensor: Tensor, num_classes: int = -1) -> Any:
        """Only the CPU's kernel reads the classes to check them."""
        if not tensor.is_cuda:
            return original(tensor, num_classes)
        classes = int(tensor.max()) + 1 if num_classes == -1 else num_classes
        return tensor.new_zeros((*tensor.shape, classes)).scatter_(-1, tensor.unsqueeze(-1), 1)

    torch.jit._builtins._register_builtin(functional.one_hot, "aten::one_hot")

    @patch(torch, "ctc_loss")
    def ctc_loss(original: Any, scores: Tensor, targets: Tensor, /, *more: Any) -> Any:
        """It moves its arguments in C++, where nothing would happen."""
        lengths = [given.reshape(-1).tolist() if isinstance(given, Tensor) else given for given in more[:2]]
        return original(scores, targets.to(scores.device), *lengths, *more[2:])

    internals.keep_scriptable("ctc_loss")
    _follow_autocast()


def _follow_autocast() -> None:
    def also_on_cpu(original: Any, /, *args: Any) -> None:
        original(*args)
        if args[0] == "cuda":
            original("cpu", *args[1:])

    def in_float32(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        def widen(tensor: Tensor) -> Tensor:
            is_half = tensor.dtype in (torch.float16, torch.bfloat16)
            return tensor.float() if is_half and tensor.is_cuda else tensor

        with _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_C.DispatchKey.AutocastCPU)):
            return operator(*internals.tree_map_only(Tensor, widen, args), **kwargs)

    for setter in ("set_autocast_enabled", "set_autocast_dtype"):
        patch(torch, setter)(also_on_cpu)
    for name in _IN_FLOAT32:
        operator = dispatcher.operator_named(f"aten::{name}")
        if not dispatcher.has_kernel(operator.name(), "AutocastCPU"):
            _autocast_kernels.impl(operator, partial(in_float32, operator), "AutocastCPU")
