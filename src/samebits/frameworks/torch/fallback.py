"""Runs an op on the CPU where PyTorch has no deterministic kernel for it and would raise."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from wrapt import register_post_import_hook

from samebits.frameworks.torch import dispatcher, internals
from samebits.frameworks.torch.internals import Operator
from samebits.recording.events import Site

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

# Which of these lack a kernel differs by version, so each is simply tried. A forward op that is listed only
# for its backward's sake supplies the line for the notice.
_ON_ANY_DEVICE = r"aten::(put_|max_unpool[23]d)"
_ON_A_GPU = (
    r"aten::(put_|max_unpool[23]d|nll_loss2d_forward|histc|bincount|kthvalue|(nan)?median|cumsum_?"
    r"|(scatter|index)_reduce_?"
    r"|_?(avg_pool3d|(adaptive_avg|adaptive_max|fractional_max)_pool[23]d|max_pool3d_with_indices"
    r"|upsample_(linear1d|bilinear2d|bicubic2d|trilinear3d|lanczos2d)(_aa)?|(reflection|replication)_pad[123]d"
    r"|grid_sampler_[23]d|cudnn_grid_sampler|ctc_loss|embedding_bag(_dense)?)(_backward)?)"
)
_IN_TORCHVISION = r"torchvision::_?((ps_)?roi_(align|pool)|deform_conv2d)(_backward)?"
_REFUSAL = "does not have a deterministic implementation"
_HALVES = (torch.float16, torch.bfloat16)


def _family(operator: Operator) -> str:
    """What an op shares with its backward."""
    name = internals.name_of(operator).replace("::_", "::").replace("cudnn_grid_sampler", "grid_sampler_2d")
    return name.strip("_").removesuffix("_backward").removesuffix("_dense")


def install(
    probe: "Probe", set_deterministic: Callable[[bool], None], set_threads: Callable[[int], None]
) -> None:
    # The backward pass of a GPU runs in a thread that has none of the user's frames.
    forward_lines: dict[str, Site | None] = {}
    announced: set[str] = set()

    def serially(proceed: Callable[[], Any]) -> Any:
        threads = torch.get_num_threads()
        set_deterministic(False)
        set_threads(1)
        try:
            return proceed()
        finally:
            set_threads(threads)
            set_deterministic(True)

    def kernel(operator: Operator, proceed: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        if probe.settings.get("deterministic") != "on":
            return proceed()
        family = _family(operator)
        if family not in announced and internals.running_backward_node() is None:
            forward_lines[family] = probe.sites.here()
        if internals.name_of(operator) == "cudnn_grid_sampler_backward":  # It races, and does not say so.
            images, grid, gradient = args
            return torch.ops.aten.grid_sampler_2d_backward(gradient, images, grid, 0, 0, True, [True, True])
        try:
            return proceed()
        except RuntimeError as error:
            if _REFUSAL not in str(error):
                raise
        device = next(argument.device for argument in args if isinstance(argument, torch.Tensor))
        first = family not in announced
        if first and device.type == "cuda":
            torch.cuda.synchronize(device)  # Or the work queued before would count as this op's.
        announced.add(family)  # Before the op comes through here again, on the CPU.
        began = time.perf_counter()
        result = serially(proceed) if device.type == "cpu" else on_host(operator, args, kwargs, device)
        if first:
            probe.notify(
                f"{internals.name_of(operator)} at {forward_lines.get(family) or 'an unknown line'} has no "
                f"deterministic kernel, so it runs on {'one thread' if device.type == 'cpu' else 'the CPU'}. "
                f"That took {1000 * (time.perf_counter() - began):.3g} ms for its first call.",
                topic=f"fallback {family}",
            )
        return result

    def cover(pattern: str) -> None:
        for operator in dispatcher.operators(pattern):
            dispatcher.intercept(operator, kernel)

    cover(_ON_A_GPU if torch.backends.cuda.is_built() else _ON_ANY_DEVICE)
    if torch.backends.cuda.is_built():
        register_post_import_hook(lambda module: cover(_IN_TORCHVISION), "torchvision")


def on_host(operator: Operator, args: Any, kwargs: Any, device: torch.device) -> Any:
    # Many CPU kernels lack half precision. Rounding once at the end is also what the GPU's would do.
    half = next((a.dtype for a in args if isinstance(a, torch.Tensor) and a.dtype in _HALVES), None)

    def to_host(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().to("cpu", torch.float32 if tensor.dtype in _HALVES else tensor.dtype)

    def to_device(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in written:
            return written[id(tensor)].resize_(tensor.shape).copy_(tensor)
        return tensor.to(device, half if half and tensor.dtype is torch.float32 else tensor.dtype)

    names = internals.arguments_of(operator)
    given = internals.by_name(operator, args, kwargs)
    copies = internals.tree_map_only(torch.Tensor, to_host, given)
    written: dict[int, torch.Tensor] = {
        id(copies[name]): given[name] for name, is_written in names if is_written and name in given
    }
    result = operator(*list(copies.values())[: len(args)], **{name: copies[name] for name in kwargs})
    return internals.tree_map_only(torch.Tensor, to_device, result)
