"""Compiles kernels when they are first needed, and keeps them in Numba's cache."""

import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import xxhash
from numba.core.registry import cpu_target

_REPORT_SECONDS = 5


class _Progress:
    def __init__(self) -> None:
        self._kernels, self._seconds, self._next_report = 0, 0.0, 0.0

    def compiled(self, seconds: float) -> None:
        self._kernels += 1
        self._seconds += seconds
        if self._seconds >= self._next_report:
            done = (
                f" ({self._kernels} in {self._seconds:.0f} s)" if self._next_report else ", once for this CPU"
            )
            print(f"samebits: compiling portable kernels{done}", file=sys.stderr, flush=True)
            self._next_report = self._seconds + _REPORT_SECONDS


_progress = _Progress()
_loaded: list[Any] = []  # Callers hold only addresses.


@cache
def target() -> tuple[str, str, str]:
    """The triple, the CPU's name and its features, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can set."""
    described: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
    return described


@cache
def _compiler_digest() -> bytes:
    """Numba looks only at the kernel's own file to tell whether its cache is stale."""
    files = [
        *sorted(Path(__file__).parent.glob("*.py")),
        Path(__file__).parents[1] / "arithmetic/__init__.py",
    ]
    return xxhash.xxh3_64_digest(b"".join(map(Path.read_bytes, files)) + repr(target()).encode())


def compiled(template: Callable[..., None], signature: Any, variant: str = "", **bound: object) -> int:
    """The address of `template` as a C function, with the globals `bound`. `variant` tells those apart."""
    function = FunctionType(template.__code__, template.__globals__ | bound)
    # A name of its own gives each kernel its own index file, which processes can then write side by side.
    digest = xxhash.xxh3_128_hexdigest(_compiler_digest() + variant.encode())
    function.__qualname__ = f"{template.__name__}_{digest}"
    began = time.perf_counter()
    try:
        kernel = numba.cfunc(signature, cache=True, error_model="numpy")(function)
    except (OSError, RuntimeError):  # Nowhere to keep it: a read-only home, or a full disk.
        kernel = numba.cfunc(signature, error_model="numpy")(function)
    if not kernel.cache_hits:
        _progress.compiled(time.perf_counter() - began)
    _loaded.append(kernel)
    return int(kernel.address)
