"""Launches a Triton kernel again without looking it up, which takes longer than many kernels do."""

from collections.abc import Callable
from functools import partial
from typing import Any


def launcher(kernel: Any, grid: tuple[int, ...], *fixed: Any, **options: Any) -> Callable[..., None]:
    """Takes the kernel's first arguments, on whose values it must not be specialised. For one device."""
    launch = partial(kernel[grid], **options)

    def run(*varying: Any) -> None:
        nonlocal launch
        if compiled := launch(*varying, *fixed):
            launch = compiled[(*grid, 1, 1)]

    return run
