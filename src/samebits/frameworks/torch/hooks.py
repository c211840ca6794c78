"""Reads the private attributes in which PyTorch keeps forward hooks."""

from torch.nn.modules import module as module_internals

# Weight norm, lazy layers and `torch.compile` install hooks or a `forward`, and keep no values.
_INTERNAL_MODULES = ("torch.nn.utils.", "torch.nn.modules.", "torch._dynamo.", "samebits.")


def has_forward_hooks(module: module_internals.Module) -> bool:
    """Whether a hook, or a `forward` that was replaced on the instance, sees the module's values."""
    hooks = [
        *module._forward_hooks.values(),
        *module._forward_pre_hooks.values(),
        *module_internals._global_forward_hooks.values(),
        *module_internals._global_forward_pre_hooks.values(),
        *filter(None, [vars(module).get("forward")]),
    ]
    return any(not _get_defining_module(hook).startswith(_INTERNAL_MODULES) for hook in hooks)


def _get_defining_module(hook: object) -> str:
    """`functools.wraps` copies `__module__`, but not `__globals__`."""
    return str(getattr(hook, "__globals__", {}).get("__name__", type(hook).__module__))
