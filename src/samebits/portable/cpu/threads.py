"""Runs a kernel on PyTorch's own OpenMP threads.

A pool of our own would fight with those for the cores, and Numba's is not safe across a fork. A kernel takes
one argument, its job: words of 64 bits, of which the first counts the pieces of work that have been claimed,
and the second says how many threads came for them.
"""

import ctypes
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

HEADER_WORDS = 2
_header = struct.Struct(f"{HEADER_WORDS}q").pack
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
# A library's handle also finds the symbols of those that it depends on.
_gomp_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if _gomp_parallel:
    _gomp_parallel.argtypes = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint, ctypes.c_uint
    _gomp_parallel.restype = None
_is_forked = False


def _note_fork() -> None:
    global _is_forked
    _is_forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count())


def available() -> int:
    """OpenMP's threads do not survive a fork."""
    return 1 if _is_forked else torch.get_num_threads()


class Kernel:
    def __init__(self, address: int) -> None:
        self._address, self._enter = address, _Entry(address)

    def run(self, arguments: bytes, in_parallel: bool) -> None:
        threads = available() if in_parallel else 1
        job = _header(0, threads) + arguments  # A new object that nobody else sees, so it may be written to.
        if threads == 1:
            self._enter(job)
        elif _gomp_parallel:
            _gomp_parallel(self._address, job, threads, 0)
        else:
            list(_pool().map(self._enter, [job] * threads))
