"""PyTorch's global flags: which setting stands for which, and how to read and set them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch

_C: Any = torch._C


class Flag(NamedTuple):
    setting: str
    setter: str
    getter: str | None
    """None for another way to set the same thing, which only has to be blocked."""
    value: Callable[[str], Any] = lambda setting: setting == "on"


def _is(choice: str) -> Callable[[str], bool]:
    return lambda setting: setting == choice


_FLAGS = (
    Flag("cudnn", "_set_cudnn_enabled", "_get_cudnn_enabled"),
    Flag("cudnn_benchmark", "_set_cudnn_benchmark", "_get_cudnn_benchmark"),
    Flag("deterministic", "_set_deterministic_algorithms", "_get_deterministic_algorithms"),
    Flag("deterministic", "_set_cudnn_deterministic", "_get_cudnn_deterministic"),
    # Filling with NaN costs time, and turns a script that reads such memory from unsteady to broken.
    Flag(
        "deterministic",
        "_set_deterministic_fill_uninitialized_memory",
        "_get_deterministic_fill_uninitialized_memory",
        lambda setting: False,
    ),
    # Only the old pair of flags has the same effect in every version.
    Flag("tf32", "_set_cublas_allow_tf32", "_get_cublas_allow_tf32"),
    Flag("tf32", "_set_cudnn_allow_tf32", "_get_cudnn_allow_tf32"),
    Flag(
        "tf32",
        "_set_float32_matmul_precision",
        None,
        lambda setting: "high" if setting == "on" else "highest",
    ),
    Flag("tf32", "_set_fp32_precision_setter", None, lambda setting: "tf32" if setting == "on" else "ieee"),
    Flag("onednn", "_set_mkldnn_enabled", "_get_mkldnn_enabled"),
    Flag("attention", "_set_sdp_use_math", "_get_math_sdp_enabled", lambda setting: True),
    Flag("attention", "_set_sdp_use_flash", "_get_flash_sdp_enabled", _is("flash")),
    Flag("attention", "_set_sdp_use_mem_efficient", "_get_mem_efficient_sdp_enabled", _is("efficient")),
    Flag("attention", "_set_sdp_use_cudnn", "_get_cudnn_sdp_enabled", _is("cudnn")),
    # By PyTorch's numbers: cuDNN, flash, efficient, math, overrideable. Math must come after the chosen one.
    Flag("attention", "_set_sdp_priority_order", "_get_sdp_priority_order", lambda setting: [3, 1, 2, 0, 4]),
    Flag("threads", "set_num_threads", "get_num_threads", int),
    # No setting holds these, and a script may still choose them.
    *(
        Flag("reductions", f"_set_{name}", f"_get_{name}")
        for name in (
            "cublas_allow_fp16_reduced_precision_reduction",
            "cublas_allow_bf16_reduced_precision_reduction",
            "cublas_allow_fp16_accumulation",
            "math_sdp_allow_fp16_bf16_reduction",
        )
    ),
    Flag("blas", "_set_blas_preferred_backend", None),
    Flag("flush_denormal", "set_flush_denormal", None),
)
AVAILABLE = [flag for flag in _FLAGS if hasattr(_C, flag.setter)]
SETTERS = {flag.setter: getattr(_C, flag.setter) for flag in AVAILABLE}
"""As they were before any was guarded."""
_PRECISIONS = [
    ("generic", "all"),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")),
]
_HAS_PRECISIONS = hasattr(_C, "_get_fp32_precision_getter")


def read(flag: Flag) -> Any:
    """None for a flag that cannot be read. The old TF32 getters refuse once the new setter was used."""
    with suppress(RuntimeError):
        return flag.getter and getattr(_C, flag.getter)()
    return None


def raw_values() -> dict[str, Any]:
    """By the name of each flag's setter."""
    return {flag.setter: value for flag in AVAILABLE if isinstance(value := read(flag), int)}


def current() -> dict[str, str]:
    """The flags as a report shows them."""
    values = raw_values()

    def switch(setter: str) -> str:
        return "on" if values.get(setter) else "off"

    kernels = {"flash": "flash", "efficient": "mem_efficient", "cudnn": "cudnn", "math": "math"}
    shown = {
        "threads": str(values["set_num_threads"]),
        "deterministic": switch("_set_deterministic_algorithms"),
        "onednn": switch("_set_mkldnn_enabled"),
        "cudnn": switch("_set_cudnn_enabled"),
        "cudnn_benchmark": switch("_set_cudnn_benchmark"),
        "cudnn_deterministic": switch("_set_cudnn_deterministic"),
        "attention": ", ".join(name for name, own in kernels.items() if values.get(f"_set_sdp_use_{own}")),
    }
    if _C._get_deterministic_algorithms_warn_only():
        shown["deterministic"] = "warn only"
    if not _HAS_PRECISIONS:
        allowed = {"matmul": "_set_cublas_allow_tf32", "conv": "_set_cudnn_allow_tf32"}
        return shown | {f"GPU {op} precision": "tf32" if values[s] else "ieee" for op, s in allowed.items()}
    return shown | {
        f"{'GPU' if backend == 'cuda' else 'CPU'} {op} precision": _C._get_fp32_precision_getter(
            backend, op
        ).replace("none", "ieee")
        for backend, op in _PRECISIONS
        if op != "all"
    }


@contextmanager
def holding(settings: Mapping[str, str]) -> Iterator[None]:
    """Sets flags for a moment, without guarding them."""
    with ExitStack() as restore:
        if "tf32" in settings and _HAS_PRECISIONS:
            for key in reversed(_PRECISIONS):
                precision = _C._get_fp32_precision_getter(*key)
                restore.callback(partial(SETTERS["_set_fp32_precision_setter"], *key), precision)
            with suppress(RuntimeError):
                restore.callback(SETTERS["_set_float32_matmul_precision"], _C._get_float32_matmul_precision())
        if "deterministic" in settings:
            mode, warn_only = _C._get_deterministic_algorithms(), _C._get_deterministic_algorithms_warn_only()
            restore.callback(SETTERS["_set_deterministic_algorithms"], mode, warn_only=warn_only)
        for flag in AVAILABLE:
            if flag.setting in settings and flag.getter:
                if (before := read(flag)) is not None:
                    restore.callback(SETTERS[flag.setter], before)
                SETTERS[flag.setter](flag.value(settings[flag.setting]))
        yield
