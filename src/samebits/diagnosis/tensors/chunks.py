"""Takes two tensors in chunks that fit a core's cache, so that mapped files are never held whole."""

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from samebits.diagnosis.tensors.arrays import Array
from samebits.recording.hardware import usable_cores

_CHUNK = 1 << 17
_CHUNKS_PER_TASK = 64
_THREADS = min(4, usable_cores())
_T = TypeVar("_T")
_R = TypeVar("_R")


def chunks_of(a: Array, b: Array) -> Iterator[tuple[Array, Array]]:
    """Views of the same elements of both, in the order in which A is stored."""
    if not a.stored.size:
        return
    axes = sorted(range(a.stored.ndim), key=lambda axis: -a.stored.strides[axis])
    x, y = a.stored.transpose(axes), b.stored.transpose(axes)
    if x.flags.c_contiguous and y.flags.c_contiguous:
        x, y = x.reshape(-1), y.reshape(-1)
    axis = next(axis for axis in range(x.ndim) if math.prod(x.shape[axis + 1 :]) <= _CHUNK)
    rows = _CHUNK // math.prod(x.shape[axis + 1 :])
    for outer in np.ndindex(x.shape[:axis]):
        for start in range(0, x.shape[axis], rows):
            index = (*outer, slice(start, start + rows))
            yield Array(a.dtype, x[index]), Array(b.dtype, y[index])


def _flat(chunk: Array) -> Array:
    flat = chunk.stored.ravel()
    usable = flat.flags.aligned and flat.dtype.isnative
    return Array(chunk.dtype, flat if usable else flat.astype(flat.dtype.newbyteorder("=")))


def map_chunks(chunks: list[tuple[Array, Array]], function: Callable[[Array, Array], _R]) -> list[_R]:
    def task(start: int) -> list[_R]:
        with np.errstate(all="ignore"):
            results = [function(_flat(x), _flat(y)) for x, y in chunks[start : start + _CHUNKS_PER_TASK]]
        for side in chunks[start]:
            release_pages(side.stored)
        return results

    if len(chunks) > 1:
        # Once glibc has freed a block this large, it stops returning each chunk's temporaries to the system.
        np.empty(1 << 24, np.uint8)
    return [result for part in in_threads(task, range(0, len(chunks), _CHUNKS_PER_TASK)) for result in part]


def release_pages(view: Any) -> None:
    """Hands back the pages of a mapped file, which would otherwise add up as the process's memory."""
    while isinstance(view, np.ndarray):
        view = view.base
    if isinstance(view, mmap.mmap) and memoryview(view).readonly and hasattr(mmap, "MADV_DONTNEED"):
        view.madvise(mmap.MADV_DONTNEED)


def in_threads(function: Callable[[_T], _R], items: Sequence[_T]) -> list[_R]:
    """For work that NumPy or Pillow do without the GIL."""
    if len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(function, items))
