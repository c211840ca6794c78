"""Runs the ops and autograd nodes whose results depend on an active dispatch mode outside the recorder.

ATen's `isTensorSubclassLike` is true under any dispatch mode, and its callers then use other formulas. Most
only replace an in-place op with its out-of-place variant. The tables list those that can change a value or
the memory layout of a result, and the kernels whose inner ops lose autocast under a mode.
`tests/recorder_sweep.py` finds missing entries.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from samebits.frameworks.torch import dispatcher, internals
from samebits.frameworks.torch.tensors import PLAIN, tensors_in


@runtime_checkable
class BypassRecorder(Protocol):
    """A dispatch mode that records each bypassed call as one op."""

    def record_bypassed(self, name: str, arguments: Sequence[Any], outputs: Sequence[Any]) -> None: ...


def _broadcasts_batch(left: Tensor, right: Tensor, **kwargs: Any) -> bool:
    """Under a mode, `matmul` folds a batch of size 1 into `mm` where it would call `bmm`."""
    return left.ndim == right.ndim == 3 and (left.size(0) == 1) != (right.size(0) == 1)


def _smooths_weighted_labels(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> bool:
    """Under a mode, the sum of the weights includes a zero for each ignored target."""
    return weight is not None and label_smoothing > 0


def _is_autocast_enabled(*args: Any, **kwargs: Any) -> bool:
    """Under a mode, autocast does not reach the ops that a kernel calls."""
    return torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")


_COMPOSITE_OPS: dict[str, Callable[..., bool] | None] = {
    "aten::matmul": _broadcasts_batch,
    "aten::matmul.out": _broadcasts_batch,
    "aten::cross_entropy_loss": _smooths_weighted_labels,
    "aten::linalg_eigvals": None,
    "aten::linalg_eigvalsh": None,
    "aten::linalg_svdvals": None,
    "aten::_trilinear": _is_autocast_enabled,
    "aten::linalg_lstsq": _is_autocast_enabled,
    "aten::linalg_pinv.atol_rtol_tensor": _is_autocast_enabled,
    "aten::_transformer_encoder_layer_fwd": _is_autocast_enabled,
    "aten::max_pool1d": lambda tensor, *args: not (tensor.requires_grad and torch.is_grad_enabled()),
}
"""Each with a predicate of the arguments that selects the affected calls, or None for all calls."""
_BACKWARD_NODES = re.compile(
    r"(Prod|Cumprod|MaskedSelect|Aminmax|Atan2|Ormqr|BinaryCrossEntropy\w*)Backward\d"
    r"|Linalg(Det|Eig|HouseholderProduct|MatrixExp)Backward0"
    r"|(MaskedFill|Max|Min)Backward1|(Median|Nanmedian)Backward0"
)


@cache
def install_bypass() -> None:
    for name, predicate in _COMPOSITE_OPS.items():
        dispatcher.intercept_above_modes(name, partial(_run_composite_op, predicate))
    internals.wrap_backward(_run_backward)


def _get_recorder() -> BypassRecorder | None:
    """None if the script has a mode of its own, which selects the same formulas without the recorder."""
    mode = internals.get_only_mode()
    return mode if isinstance(mode, BypassRecorder) else None


def _run_composite_op(
    predicate: Callable[..., bool] | None,
    operator: internals.Operator,
    proceed: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    recorder = _get_recorder()
    if (
        recorder is None
        or any(type(tensor) not in PLAIN for tensor in tensors_in([*args, *kwargs.values()]))
        or (predicate and not predicate(*args, **kwargs))
    ):
        return proceed()
    internals.pop_mode(recorder)
    try:
        with internals.without_function_modes():
            result = operator(*args, **kwargs)
        recorder.record_bypassed(internals.name_of(operator), args, [result])
    finally:
        internals.push_mode(recorder)
    return result


@internals.untraced
def _add_bypass_hooks(roots: Sequence[Any], recorder: BypassRecorder, hooks: ExitStack) -> None:
    """The engine restores the mode stack after each node, also if the node raises an exception."""

    def suspend_recorder(output_gradients: Any) -> None:
        internals.pop_mode(recorder)

    def resume_recorder(input_gradients: Sequence[Any], output_gradients: Sequence[Any]) -> None:
        node = internals.running_backward_node()
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", node.name().rstrip("01")).lower()
        arguments = [*output_gradients, *internals.get_saved_tensors(node)]
        recorder.record_bypassed(name, arguments, input_gradients)
        internals.push_mode(recorder)

    for node in _walk_graph(roots):
        if _BACKWARD_NODES.fullmatch(type(node).__name__):
            hooks.enter_context(node.register_prehook(suspend_recorder))
            hooks.enter_context(node.register_hook(resume_recorder))


def _run_backward(original: Callable[..., Any], roots: Sequence[Any], /, *args: Any, **kwargs: Any) -> Any:
    with ExitStack() as hooks:
        if recorder := _get_recorder():
            _add_bypass_hooks(roots, recorder, hooks)
        return original(roots, *args, **kwargs)


def _walk_graph(roots: Sequence[Any]) -> Iterator[Any]:
    """Each root is a tensor or a `GradientEdge`."""
    with internals.without_function_modes():
        pending: list[Any] = [root.grad_fn if isinstance(root, Tensor) else root.node for root in roots]
    visited: set[Any] = {None}
    while pending:
        if (node := pending.pop()) not in visited:
            visited.add(node)
            pending += (successor for successor, _ in node.next_functions)
            yield node
