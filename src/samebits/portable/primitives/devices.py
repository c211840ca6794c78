"""Finds a device's kernels, and tests them before their first use. A device is a GPU's index, or CPU."""

import importlib
import threading
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from samebits.errors import UnportableError
from samebits.portable.internals import device_of, empty_strided_on_cpu

CPU = -1
_tested: set[int] = set()
_testing = threading.RLock()


def package_for(device: int) -> str:
    return "cpu" if device == CPU else "cuda"


def is_on_cpu(tensor: Tensor) -> bool:
    return package_for(device_of(tensor)) == "cpu"


def kernels(device: int, family: str) -> ModuleType:
    try:
        module = importlib.import_module(f"samebits.portable.{package_for(device)}.{family}")
    except ImportError as error:
        needed = "Numba on a CPU (pip install numba)" if device == CPU else "Triton on a GPU"
        raise UnportableError(f"portable mode needs {needed}: {error}") from None
    with _testing:
        if device not in _tested:
            from samebits.portable import selftest

            _tested.add(device)  # The test's own kernels come through here too.
            try:
                selftest.run(device)
            except BaseException:
                _tested.remove(device)
                raise
    return module


def on(device: int, run: Callable[..., None]) -> Callable[..., None]:
    """Triton launches on the current GPU."""

    def run_there(*args: Any) -> None:
        if torch.cuda.current_device() == device:
            return run(*args)
        with torch.cuda.device(device):
            return run(*args)

    return run if device == CPU else run_there


def allocator(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype, device: int
) -> Callable[[], Tensor]:
    if device == CPU:
        return partial(empty_strided_on_cpu, shape, strides, dtype)
    return partial(torch.empty_strided, shape, strides, dtype=dtype, device=as_torch(device))


def as_torch(device: int) -> torch.device:
    return torch.device("cpu") if device == CPU else torch.device("cuda", device)


def shared_device(first: Tensor, *others: Tensor | None) -> int:
    device = device_of(first)
    for other in others:
        if other is not None and device_of(other) != device:
            raise mixed(device, device_of(other))
    return device


def mixed(*devices: int) -> RuntimeError:
    found = " and ".join(str(as_torch(device)) for device in devices)
    return RuntimeError(f"Expected all tensors to be on the same device, but found {found}")
