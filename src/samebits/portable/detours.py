"""Closes the ways around the portable ops, and pins PyTorch's Python code where versions differ."""

from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
from wrapt import register_post_import_hook

from samebits.portable import internals
from samebits.portable.ops import optimizers, sampling

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


def close(probe: "Probe", undo: ExitStack, cover_new_ops: Callable[[], None]) -> None:
    is_on = True

    @undo.callback
    def switch_off() -> None:
        nonlocal is_on
        is_on = False

    def swap(owner: Any, name: str, replacement: Any) -> None:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, replacement)

    for module, name, optimizer, plain in list(internals.optimizer_paths()):
        swap(module, name, optimizers.in_one_way(optimizer, plain))
    for detour in internals.deterministic_detours():
        swap(*detour)
    swap(*internals.TRUNCATED_NORMAL, sampling.truncated_normal)

    # The fast path is one fused op, and is taken or not depending on the batch's padding.
    undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
    torch.backends.mha.set_fastpath_enabled(False)
    undo.enter_context(internals.without_fusers())

    def keep_subnormals(on: bool) -> bool:
        if on:
            probe.notify(
                f"portable mode overrides the flushing of subnormals that {probe.sites.here()} asks for"
            )
        return False

    torch.set_flush_denormal(False)
    swap(torch, "set_flush_denormal", keep_subnormals)

    def stay_eager(dynamo: ModuleType) -> None:
        if is_on:
            undo.enter_context(torch.compiler.set_stance("force_eager"))

    register_post_import_hook(stay_eager, "torch._dynamo")

    original = internals.OP_NAMESPACE.__getattr__

    def look_up(namespace: Any, name: str) -> Any:
        """A library's op is looked up by name before its first call."""
        found = original(namespace, name)
        if namespace.name not in ("aten", "prims", "samebits"):
            cover_new_ops()
        return found

    swap(internals.OP_NAMESPACE, "__getattr__", look_up)
