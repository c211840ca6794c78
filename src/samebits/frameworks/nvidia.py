"""The versions of NVIDIA's libraries that this process has really loaded, which need not be the wheel's.

Asking a library for its version starts neither the driver nor a device.
"""

import ctypes
import os
import re
from collections.abc import Callable
from contextlib import suppress

import psutil


def _through_pointer(function: Callable[..., int], *before: int) -> int:
    value = ctypes.c_int()
    function(*before, ctypes.byref(value))
    return value.value


def dotted(number: int, major: int) -> str:
    """For versions written as `major` times the first number, plus 100 times the second, plus the third."""
    return f"{number // major}.{number % major // 100}.{number % 100}"


def _cudnn(library: ctypes.CDLL) -> str:
    number = library.cudnnGetVersion()
    return dotted(number, 10_000 if number >= 90_000 else 1000)


_VERSIONS: dict[str, tuple[str, Callable[[ctypes.CDLL], str]]] = {
    "libcudart": (
        "CUDA",
        lambda lib: "{}.{}".format(*divmod(_through_pointer(lib.cudaRuntimeGetVersion) // 10, 100)),
    ),
    "libcudnn": ("cuDNN", _cudnn),
    "libcublas": (
        "cuBLAS",
        lambda lib: ".".join(str(_through_pointer(lib.cublasGetProperty, i)) for i in range(3)),
    ),
    "libnccl": ("NCCL", lambda lib: dotted(_through_pointer(lib.ncclGetVersion), 10_000)),
}


def loaded_versions() -> dict[str, str]:
    """Two versions under one name mean that two copies are loaded."""
    found: dict[str, set[str]] = {}
    process = psutil.Process()
    for mapped in process.memory_maps() if hasattr(process, "memory_maps") else ():
        stem = re.fullmatch(r"([a-z]+)(-[0-9a-f]+)?\.so[.0-9]*", os.path.basename(mapped.path))
        if stem and stem[1] in _VERSIONS:
            name, version = _VERSIONS[stem[1]]
            with suppress(OSError, AttributeError):  # Deleted since, or a stub.
                found.setdefault(f"{name} loaded", set()).add(version(ctypes.CDLL(mapped.path)))
    return {name: " and ".join(sorted(versions)) for name, versions in sorted(found.items()) if versions}
