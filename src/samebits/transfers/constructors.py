"""`torch.tensor(data, device=)` fills a host tensor and uploads it, but hides that from modes."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from samebits.frameworks.torch import internals
from samebits.probe.patches import patch
from samebits.transfers.modes import as_device


def _default_device() -> torch.device | None:
    """`torch.get_default_device` would build a tensor to find out."""
    modes = reversed(_get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, DeviceContext)), None)


def build_on_host_first() -> None:
    def build(original: Any, /, data: Any, dtype: Any = None, device: Any = None, **options: Any) -> Any:
        given = data.device if isinstance(data, Tensor) else None
        target = as_device(next(d for d in (device, _default_device(), given, "cpu") if d is not None))
        pin = options.pop("pin_memory", False)
        if not (target.type == "cuda" or (given and given.type == "cuda") or pin):
            return original(data, dtype=dtype, device=device, **options)
        learns = options.pop("requires_grad", False)
        with internals.without_function_modes():
            built = original(data, dtype=dtype, device=None if given else "cpu", **options)
        built = built.pin_memory() if pin else built.to(target)
        return built.requires_grad_() if learns else built

    for name in {"tensor", "as_tensor", "asarray"}.intersection(internals.device_factories()):
        patch(torch, name)(build)
        internals.keep_scriptable(name)

    def build_sparse(original: Any, /, *args: Any, device: Any = None, **options: Any) -> Any:
        if device is None or as_device(device).type != "cuda":
            return original(*args, device=device, **options)
        parts = [torch.as_tensor(part, device=device) for part in args[:2]]
        return original(*parts, *args[2:], **options)

    patch(torch, "sparse_coo_tensor")(build_sparse)
    internals.keep_scriptable("sparse_coo_tensor")

    @patch(Tensor, "new_tensor")
    def new_tensor(original: Any, like: Tensor, /, data: Any, dtype: Any = None, **options: Any) -> Any:
        options["device"] = like.device if options.get("device") is None else options["device"]
        options.pop("layout", None)
        return torch.tensor(data, dtype=dtype or like.dtype, **options)
