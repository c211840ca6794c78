"""The `device` setting: sends what a script hard-codes for a GPU to the chosen device.

Functions are patched one by one, because a function mode would turn off the fast path of attention layers.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from samebits.frameworks.torch import internals
from samebits.probe.patches import patch

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_TENSOR_FACTORIES = ("new_empty", "new_full", "new_ones", "new_tensor", "new_zeros")
LEGACY_TYPES = ("Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


def redirect(probe: "Probe", setting: str) -> None:
    if setting != "cpu" and not torch.cuda.device_count():
        probe.notify(f"device={setting}, but this PyTorch ({torch.__version__}) sees no such GPU")
        os._exit(2)  # An exception would only fail `import torch`, which scripts may catch.
    if setting == "cuda":
        return
    target = "cpu" if setting == "cpu" else "cuda:0"  # It is the only one left visible.

    def moved(device: Any) -> Any:
        is_index = isinstance(device, int) and not isinstance(device, bool)
        if not (is_index or (isinstance(device, str | torch.device) and str(device).startswith("cuda"))):
            return device
        if target == "cpu" and not internals.is_compiling():
            probe.notify(f"device=cpu overrides the GPU that {probe.sites.here()} asks for", topic="device")
        return target

    def by_keyword(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = moved(kwargs["device"])
        if target == "cpu":
            kwargs.pop("pin_memory", None)
        return original(*args, **kwargs)

    def by_position(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return by_keyword(original, *map(moved, args[:1]), *args[1:], **kwargs)

    patch_factories(by_keyword)
    patch(torch, "set_default_device")(by_position)

    @patch(torch.Tensor, "to")
    def to(original: Callable[..., Any], tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return by_keyword(original, tensor, *map(moved, args[:1]), *args[1:], **kwargs)

    @patch(torch.Tensor, "cuda")
    def cuda(
        original: Any, tensor: torch.Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any
    ) -> Any:
        return tensor.to("cuda", non_blocking=non_blocking, **kwargs)

    def restore(storage: Any, location: str) -> Any:
        return (
            torch.serialization.default_restore_location(storage, target)
            if location.startswith("cuda") and location != target
            else None
        )

    torch.serialization.register_package(0, lambda storage: None, restore)

    if target == "cpu":
        for name in ("set_device", "synchronize"):
            patch(torch.cuda, name)(lambda original, device=None: None)
        patch(torch.Tensor, "pin_memory")(lambda original, tensor, device=None: tensor)
        for kind in LEGACY_TYPES:
            setattr(torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor"))
    else:
        for name in ("set_device", "synchronize"):
            patch(torch.cuda, name)(by_position)
    build_generators(lambda real, device: real(moved(device)))


def patch_factories(replacement: Callable[..., Any]) -> None:
    """Patches each function and method that makes a tensor and takes a `device`."""
    for name in internals.device_factories():
        patch(torch, name)(replacement)
        internals.keep_scriptable(name)
    for name in _TENSOR_FACTORIES:
        patch(torch.Tensor, name)(replacement)


def build_generators(build: Callable[[Any, Any], torch.Generator]) -> None:
    """Makes `torch.Generator(device)` call `build` with the real class and the device."""
    real = torch.Generator
    torch.Generator = stand_in(  # type: ignore[misc, assignment]
        "Generator", "torch", lambda device="cpu": build(real, device), lambda value: isinstance(value, real)
    )


def stand_in(name: str, module: str, build: Callable[..., Any], recognises: Callable[[Any], bool]) -> type:
    """A class that builds, and recognises, instances of another."""

    class StandIn(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return build(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return recognises(instance)

    return StandIn(name, (), {"__module__": module})
